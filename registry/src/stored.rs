//! The values that the registry stores, all as JSON.

use std::num::NonZeroU32;
use std::time::Duration;

use chrono::{DateTime, Utc};
use compact_str::CompactString;
use floodwall_model::{Address, Name};
use serde::{Deserialize, Deserializer, Serialize};
use utoipa::ToSchema;

use crate::{Durable, InstancePath, Probe, Protocol};

const BYTES_PER_INSTANCE: usize = 320;
/// What an instance's settings take of a quota.
pub(crate) const BYTES_OF_SETTINGS: u64 = 256;

/// What an instance registered. It has no lease. The mirror keeps it as it is, hence the lean types.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Record {
    pub(crate) address: Address,
    pub(crate) session: CompactString,
    /// As granted. Absent if it sends no heartbeats.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) ttl_ms: Option<NonZeroU32>,
    pub(crate) weight: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) zone: Option<Name>,
    #[serde(default, skip_serializing_if = "<[_]>::is_empty")]
    pub(crate) metadata: Box<[(CompactString, CompactString)]>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) tags: Option<Box<Tags>>,
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "stored_probe")]
    pub(crate) probe: Option<Box<Probe>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) durable: Option<Box<Durable>>,
}

/// A [`Probe`] as the store has it. Unlike one in a request, it may have fields that a later release has added.
#[derive(Deserialize)]
#[serde(remote = "Probe")]
struct StoredProbe {
    protocol: Protocol,
    port: Option<u16>,
    #[serde(default)]
    path: String,
    #[serde(with = "floodwall_model::duration")]
    interval: Duration,
    #[serde(with = "floodwall_model::duration")]
    timeout: Duration,
}

fn stored_probe<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Box<Probe>>, D::Error> {
    StoredProbe::deserialize(input).map(|probe| Some(Box::new(probe)))
}

/// Few instances have any, so a record spends only a thin pointer on them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Tags(pub(crate) Box<[CompactString]>);

impl Record {
    pub(crate) fn tags(&self) -> &[CompactString] {
        self.tags.as_ref().map_or(&[], |tags| &tags.0)
    }

    /// What it takes of its namespace's quota: its stored form, and about what its keys and indexes take beside that.
    pub(crate) fn bytes(&self, path: &InstancePath) -> u64 {
        let stored = serde_json::to_vec(self).expect("a record serialises without error").len();
        let texts = 2 * self.metadata.len() + self.tags().len();
        (BYTES_PER_INSTANCE
            + stored
            + 2 * (path.service.name.len() + path.id.len())
            + texts * size_of::<CompactString>()) as u64
    }

    pub(crate) fn ttl(&self) -> Option<Duration> {
        self.ttl_ms.map(|millis| Duration::from_millis(millis.get().into()))
    }

    pub(crate) fn set_ttl(&mut self, ttl: Duration) {
        self.ttl_ms = NonZeroU32::new(ttl.as_millis().try_into().unwrap_or(u32::MAX));
    }
}

/// What a health check says. An instance's liveness key holds one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum CheckStatus {
    /// All is well.
    Passing,
    /// It still counts as up.
    Warning,
    /// It counts as suspect.
    Critical,
}

/// The outcome of a probe. It is stored only when it changes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Verdict {
    /// How the instance is.
    pub status: CheckStatus,
    /// Why it is not passing, in Floodwall's own words. It never holds text that the instance sent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

impl Verdict {
    /// The probe passed.
    pub const PASSING: Self = Self { status: CheckStatus::Passing, note: None };

    /// The probe failed.
    pub fn critical(note: impl Into<String>) -> Self {
        Self { status: CheckStatus::Critical, note: Some(note.into()) }
    }
}

/// An operator's settings for an instance. They are stored apart from its record, which they outlive.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Settings {
    pub(crate) isolated: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) weight: Option<u32>,
    /// When the instance was first seen to be gone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) gone_since: Option<DateTime<Utc>>,
}

/// The eviction guard's hold on a service's suspects.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Hold {
    /// When it began.
    pub since: DateTime<Utc>,
    /// Where more than half of the instances had gone silent.
    pub scope: HoldScope,
}

/// Where more than half of the instances went silent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum HoldScope {
    /// In the service.
    Service,
    /// In its namespace as a whole.
    Namespace,
}
