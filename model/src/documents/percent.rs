//! Stable percentages: a key that is within 10% today is within 10% and 20% tomorrow, in every process.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize, Serializer};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

/// From 0 to 100, in steps of 0.01.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema), schema(value_type = f64))]
#[serde(try_from = "f64")]
pub struct Percent(u16);

impl Percent {
    /// 0%.
    pub const NONE: Self = Self(0);
    /// 100%.
    pub const ALL: Self = Self(10_000);

    /// How many of the 10,000 buckets it covers.
    #[inline]
    pub const fn buckets(self) -> u16 {
        self.0
    }

    fn number(self) -> f64 {
        f64::from(self.0) / 100.0
    }
}

impl TryFrom<f64> for Percent {
    type Error = String;

    fn try_from(number: f64) -> Result<Self, String> {
        let nearest = Self((number * 100.0).round() as u16);
        if nearest <= Self::ALL && (nearest.number() - number).abs() < 1e-9 {
            Ok(nearest)
        } else {
            Err(format!("must be from 0 to 100 in steps of 0.01, not {number}"))
        }
    }
}

impl FromStr for Percent {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.trim_end_matches('%').parse::<f64>().map_err(|_| format!("{text:?} is not a number"))?.try_into()
    }
}

impl Serialize for Percent {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        if self.0.is_multiple_of(100) {
            output.serialize_u16(self.0 / 100)
        } else {
            output.serialize_f64(self.number())
        }
    }
}

impl fmt::Display for Percent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.number().fmt(f)
    }
}

/// Spreads keys over 10,000 buckets. Each document does so differently, so that the same keys are not always first.
#[derive(Clone, Copy, Debug)]
pub struct Buckets(u64);

impl Buckets {
    /// The buckets of the document named `name`.
    pub fn of(name: &str) -> Self {
        Self(xxh3_64(name.as_bytes()))
    }

    /// The bucket of `key`. It is within a [`Percent`] that covers more buckets than this.
    #[inline]
    pub fn place(self, key: &[u8]) -> u16 {
        (xxh3_64_with_seed(key, self.0) % u64::from(Percent::ALL.0)) as u16
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_percentage_prints_as_it_was_written() {
        for text in ["0", "0.01", "0.29", "12.5", "100"] {
            assert_eq!(serde_json::to_string(&text.parse::<Percent>().unwrap()).unwrap(), text);
        }
        for text in ["-1", "100.01", "0.001", "NaN", "inf", "ten"] {
            assert!(text.parse::<Percent>().is_err(), "{text}");
        }
    }

    #[test]
    fn keys_spread_evenly_and_differently_for_each_document() {
        let within = |name, key: u32| Buckets::of(name).place(key.to_string().as_bytes()) < 1000;
        assert!((9_600..10_400).contains(&(0..100_000).filter(|key| within("a", *key)).count()));
        assert!((850..1150).contains(&(0..100_000).filter(|key| within("a", *key) && within("b", *key)).count()));
    }
}
