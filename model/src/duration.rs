//! Durations as people write them, such as `1m30s`. The module also serves as `#[serde(with)]`.

use std::time::Duration;

pub use humantime_serde::serialize;
use serde::de::Error;
use serde::{Deserialize, Deserializer};

/// Reads a duration.
pub fn parse(text: &str) -> Result<Duration, String> {
    // humantime panics when fractions carry its sum past the longest duration, so it gets one term at a time.
    let same_term = |last: &u8, next: &u8| last.is_ascii_digit() || *last == b'.' || !next.is_ascii_digit();
    let add = |sum: Duration, term| sum.checked_add(humantime::parse_duration(str::from_utf8(term).ok()?).ok()?);
    let whole = text.trim().as_bytes();
    let sum = whole.chunk_by(same_term).try_fold(Duration::ZERO, add).filter(|_| !whole.is_empty());
    sum.ok_or_else(|| {
        format!("must be a duration, such as 500ms, 30s or 1h30m, not \"{:.40}\"", text.escape_debug().to_string())
    })
}

/// A field that holds a duration, or may.
pub trait Field: Sized {
    /// Reads it from text.
    fn read<'de, D: Deserializer<'de>>(input: D) -> Result<Self, D::Error>;
}

impl Field for Duration {
    fn read<'de, D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let text = String::deserialize(input).map_err(|_| Error::custom("must be a duration, such as \"30s\""))?;
        parse(&text).map_err(Error::custom)
    }
}

impl Field for Option<Duration> {
    fn read<'de, D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(transparent)]
        struct Given(#[serde(deserialize_with = "deserialize")] Duration);
        Ok(Option::deserialize(input)?.map(|Given(duration)| duration))
    }
}

/// Reads a [`Field`].
pub fn deserialize<'de, D: Deserializer<'de>, T: Field>(input: D) -> Result<T, D::Error> {
    T::read(input)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn terms_add_up() {
        for (text, millis) in [("0", 0), (" 1m30s ", 90_000), ("1.5h", 5_400_000), ("1 s 2000µs", 1002)] {
            assert_eq!(parse(text), Ok(Duration::from_millis(millis)), "{text}");
        }
    }

    #[test]
    fn what_is_no_duration_or_too_long_for_one_is_refused() {
        for text in ["", "5", "soon", "-1s", "1s2", "18446744073709551615s 1000ms"] {
            assert!(parse(text).unwrap_err().starts_with("must be a duration"), "{text}");
        }
    }
}
