//! An instance of a service, as callers see it.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Address, InstanceId, Name, Problem};

const MOST_METADATA: usize = 64;
const MOST_TAGS: usize = 256;
/// Of an instance's metadata, and again of its tags.
const MOST_TEXT_BYTES: usize = 16 * 1024;

/// Whether the registry believes an instance to be alive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum InstanceState {
    /// It is.
    Up,
    /// Its heartbeats have stopped, or its health check fails. Callers prefer the others.
    Suspect,
}

/// One instance of a service.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Instance {
    /// Names it within its service.
    pub id: InstanceId,
    /// Where it listens.
    pub address: Address,
    /// Whether it is believed to be alive.
    pub state: InstanceState,
    /// Its share of the calls, an operator's override included. 0 means none.
    pub weight: u32,
    /// Where it runs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub zone: Option<Name>,
    /// What it says about itself, such as its version.
    #[serde(default)]
    pub metadata: BTreeMap<String, String>,
    /// Free text, kept as it was given.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tags: Vec<String>,
    /// An operator has taken it out of service. Only a filter with `include_isolated` shows it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub isolated: bool,
    /// It is suspect because its health check says so, not because it has gone silent.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub failing: bool,
}

impl Instance {
    /// The weight of an instance that states none.
    pub const DEFAULT_WEIGHT: u32 = 1;
    /// The highest weight.
    pub const MAX_WEIGHT: u32 = 1_000_000;
    /// The longest TTL.
    pub const MAX_TTL: Duration = Duration::from_secs(24 * 3600);

    /// An instance that is up, with the default weight and nothing else.
    pub fn new(id: InstanceId, address: Address) -> Self {
        Self {
            id,
            address,
            state: InstanceState::Up,
            weight: Self::DEFAULT_WEIGHT,
            zone: None,
            metadata: BTreeMap::new(),
            tags: Vec::new(),
            isolated: false,
            failing: false,
        }
    }

    /// Holds a weight to its limit.
    pub fn check_weight(weight: u32) -> Result<(), Problem> {
        if weight > Self::MAX_WEIGHT {
            return Err(Problem::invalid("weight", format!("is {weight}, and may be at most {}", Self::MAX_WEIGHT)));
        }
        Ok(())
    }

    /// Holds metadata to 64 entries of 16 KiB in all.
    pub fn check_metadata(metadata: &BTreeMap<String, String>) -> Result<(), Problem> {
        if metadata.contains_key("") {
            return Err(Problem::invalid("metadata", "a key must not be empty"));
        }
        let bytes = metadata.iter().map(|(key, value)| key.len() + value.len()).sum();
        check_texts("metadata", metadata.len(), MOST_METADATA, bytes)
    }

    /// Holds tags to 256 of 16 KiB in all.
    pub fn check_tags(tags: &[String]) -> Result<(), Problem> {
        check_texts("tags", tags.len(), MOST_TAGS, tags.iter().map(String::len).sum())
    }
}

fn check_texts(field: &str, count: usize, most: usize, bytes: usize) -> Result<(), Problem> {
    if count > most {
        Err(Problem::invalid(field, format!("has {count} entries, and may have at most {most}")))
    } else if bytes > MOST_TEXT_BYTES {
        Err(Problem::invalid(field, format!("has {bytes} bytes, and may have at most {MOST_TEXT_BYTES}")))
    } else {
        Ok(())
    }
}

/// Which instances to show. All parts must match; the default shows all that are not isolated.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct InstanceFilter {
    /// Only those in this zone.
    pub zone: Option<Name>,
    /// Only those with all of these entries.
    pub metadata: BTreeMap<String, String>,
    /// Also those that an operator has isolated.
    pub include_isolated: bool,
}

impl InstanceFilter {
    /// Refuses a filter that is larger than any instance could match.
    pub fn check(&self) -> Result<(), Problem> {
        Instance::check_metadata(&self.metadata)
    }

    /// Whether `instance` is shown.
    pub fn matches(&self, instance: &Instance) -> bool {
        (self.include_isolated || !instance.isolated)
            && (self.zone.is_none() || self.zone == instance.zone)
            && self.metadata.iter().all(|(key, value)| instance.metadata.get(key) == Some(value))
    }
}
