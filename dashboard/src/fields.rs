//! The values in a query or a submitted form. An empty one counts as left out.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use floodwall_access::Reason;
use floodwall_model::Problem;
use serde::de::DeserializeOwned;

/// More than the longest form has; the rest are ignored.
const MOST_FIELDS: usize = 100;

#[derive(Clone, Default)]
pub(crate) struct Fields(Arc<BTreeMap<String, String>>);

impl Fields {
    pub fn parse(query: Option<&str>, body: &[u8]) -> Self {
        let pairs = form_urlencoded::parse(query.unwrap_or_default().as_bytes()).chain(form_urlencoded::parse(body));
        Self::from_pairs(pairs.take(MOST_FIELDS).map(|(name, value)| (name.into_owned(), value.into_owned())))
    }

    pub fn from_pairs(pairs: impl Iterator<Item = (String, String)>) -> Self {
        // The last of a name counts, even if it is empty, so that a form can clear what its URL has.
        let mut all = BTreeMap::new();
        all.extend(pairs);
        all.retain(|_, value: &mut String| !value.is_empty());
        Self(Arc::new(all))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }

    pub fn text(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    pub fn optional<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>, Problem> {
        let Some(value) = self.0.get(name) else { return Ok(None) };
        // The library reads numbers, flags and enums out of text, but only as part of a whole form.
        let alone = form_urlencoded::Serializer::new(String::new()).append_pair(name, value).finish();
        let mut read: Vec<(String, T)> =
            serde_urlencoded::from_str(&alone).map_err(|why| Problem::invalid(name, why))?;
        Ok(read.pop().map(|(_, value)| value))
    }

    pub fn required<T: DeserializeOwned>(&self, name: &str) -> Result<T, Problem> {
        self.optional(name)?.ok_or_else(|| Problem::invalid(name, "is required"))
    }

    pub fn duration(&self, name: &str) -> Result<Option<Duration>, Problem> {
        let wrong = |why| Problem::invalid(name, why);
        self.0.get(name).map(|text| floodwall_model::duration::parse(text).map_err(wrong)).transpose()
    }

    pub fn reason(&self) -> Result<Option<Reason>, Problem> {
        self.optional("reason")
    }
}
