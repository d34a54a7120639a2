//! The entity tags in a conditional request.

use http::{HeaderMap, HeaderName, header};

/// What `If-Match` or `If-None-Match` lists.
#[derive(Clone, Debug)]
pub struct Tags(Vec<String>);

/// A proxy that compresses replies marks tags as weak, and people leave the quotes out.
fn bare(tag: &str) -> &str {
    tag.trim().trim_start_matches("W/").trim_matches('"')
}

impl Tags {
    /// The versions that the caller holds already.
    pub fn held(headers: &HeaderMap) -> Self {
        Self::read(headers, &header::IF_NONE_MATCH)
    }

    pub(crate) fn read(headers: &HeaderMap, name: &HeaderName) -> Self {
        let listed = headers.get_all(name).iter().flat_map(|value| value.to_str().unwrap_or_default().split(','));
        Self(listed.map(|tag| bare(tag).into()).collect())
    }

    /// Whether `tag` is listed, or `*` is.
    pub fn include(&self, tag: &str) -> bool {
        self.0.iter().any(|listed| listed == "*" || listed == bare(tag))
    }

    /// Each tag, without its quotes.
    pub(crate) fn all(&self) -> &[String] {
        &self.0
    }
}
