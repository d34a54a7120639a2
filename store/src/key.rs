//! Keys: paths whose parts may hold any text.

use std::borrow::Cow;
use std::fmt::{self, Write};

use percent_encoding::percent_decode_str;

/// A path in the store, such as `registry/records/default/shop/a`. It is relative to the store's own prefix.
///
/// `/` and `%` inside a part are escaped, so no name can reach into another's place.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key(String);

impl Key {
    /// A fixed path, such as `registry/records`. The empty one is above all others.
    pub fn new(path: &'static str) -> Self {
        Self(path.to_owned())
    }

    pub(crate) fn from_stored(path: String) -> Self {
        Self(path)
    }

    /// This path with one more part.
    #[must_use]
    pub fn join(mut self, part: &str) -> Self {
        self.0.reserve(part.len() + 1);
        self.0.push('/');
        if part.bytes().any(|byte| matches!(byte, b'/' | b'%')) {
            self.0.push_str(&part.replace('%', "%25").replace('/', "%2F"));
        } else {
            self.0.push_str(part);
        }
        self
    }

    /// This path with a number as one more part, padded so that keys sort as their numbers do.
    #[must_use]
    pub fn join_number(mut self, number: u64) -> Self {
        write!(self.0, "/{number:020}").expect("writing to a string cannot fail");
        self
    }

    /// The parts, as they were given.
    pub fn parts(&self) -> impl DoubleEndedIterator<Item = Cow<'_, str>> {
        self.0.split('/').map(|part| percent_decode_str(part).decode_utf8_lossy())
    }

    /// The `N` parts below `parent`, if this key lies exactly that far below it.
    pub fn below<const N: usize>(&self, parent: &str) -> Option<[Cow<'_, str>; N]> {
        let mut parts = self.0.strip_prefix(parent)?.strip_prefix('/')?.split('/');
        let mut found = [const { Cow::Borrowed("") }; N];
        for part in &mut found {
            *part = percent_decode_str(parts.next()?).decode_utf8_lossy();
        }
        parts.next().is_none().then_some(found)
    }

    /// The first part, which says what room the key belongs to.
    pub fn root(&self) -> &str {
        self.0.split_once('/').map_or(&self.0, |(root, _)| root)
    }

    /// The path that keys of the same kind share: the first two parts, less the last one.
    pub(crate) fn kind(&self) -> Self {
        let end = self.0.match_indices('/').take(2).last().map_or(0, |(at, _)| at);
        Self(self.0[..end].to_owned())
    }

    /// The path as it is stored.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_part_cannot_reach_into_another() {
        let key = Key::new("a/b").join("x/y").join("100%2F结");
        assert_ne!(Key::new("a/b").join("x/y"), Key::new("a/b").join("x").join("y"));
        assert_eq!(key.below("a/b"), Some(["x/y".into(), "100%2F结".into()]));
        assert_eq!(key.below::<1>("a/b"), None);
        assert_eq!(key.below::<3>("a/b"), None);
        assert_eq!(key.root(), "a");
    }

    #[test]
    fn numbered_keys_sort_as_numbers() {
        assert!(Key::new("a").join_number(9) < Key::new("a").join_number(10));
    }
}
