//! Which calls go to a service's canary instances.

use std::collections::HashSet;

use floodwall_model::Instance;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::Error;

/// Sets this hash apart from the one that chooses an instance.
const SEED: u64 = 0x6361_6e61_7279;

/// Sends a share of calls, or chosen keys, to the instances with given metadata. Those get no other calls,
/// unless they are all that is fit.
#[derive(Clone, Debug)]
#[must_use]
pub struct Canary {
    metadata: Vec<(String, String)>,
    share: f64,
    keys: HashSet<Vec<u8>>,
}

impl Canary {
    /// The instances whose metadata has `value` under `key`. They get no calls until a share or keys are set.
    pub fn new(key: impl Into<String>, value: impl Into<String>) -> Self {
        Self { metadata: Vec::new(), share: 0.0, keys: HashSet::new() }.and(key, value)
    }

    /// Narrows the instances to those that have this entry too.
    pub fn and(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.metadata.push((key.into(), value.into()));
        self
    }

    /// The share of calls, from 0 to 1. Calls with one key all go the same way, and stay there as it grows.
    pub fn share(self, share: f64) -> Self {
        Self { share, ..self }
    }

    /// Keys whose calls go to the canary whatever the share.
    pub fn keys(mut self, keys: impl IntoIterator<Item: AsRef<[u8]>>) -> Self {
        self.keys.extend(keys.into_iter().map(|key| key.as_ref().to_vec()));
        self
    }

    pub(super) fn check(&self) -> Result<(), Error> {
        if (0.0..=1.0).contains(&self.share) {
            return Ok(());
        }
        Err(Error::invalid("canary.share", format!("is {}, and must be from 0 to 1", self.share)))
    }

    pub(super) fn includes(&self, instance: &Instance) -> bool {
        self.metadata.iter().all(|(key, value)| instance.metadata.get(key.as_str()).is_some_and(|has| has == value))
    }

    pub(super) fn takes(&self, key: Option<&[u8]>) -> bool {
        let Some(key) = key else { return fastrand::f64() < self.share };
        f64::from(xxh3_64_with_seed(key, SEED) as u32) < self.share * 2_f64.powi(32) || self.keys.contains(key)
    }
}
