//! What an instance says when it registers, and the limits on that.

use std::collections::BTreeMap;
use std::time::Duration;

use compact_str::CompactString;
use floodwall_model::{Address, Instance, Name, Problem, Revision};
use humantime::format_duration;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::stored::{Record, Tags};
use crate::{CheckStatus, Probe};

const USUAL_TTL: Duration = Duration::from_secs(10);
const SHORTEST_TTL: Duration = Duration::from_secs(1);
const DAY: Duration = Duration::from_secs(24 * 3600);

/// An instance's description of itself.
#[derive(Clone, Debug, Deserialize, utoipa::ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Registration {
    /// Where it listens.
    pub address: Address,
    /// How long it stays up without a heartbeat, at most 24 h. The default is 10 s; under 1 s is raised.
    #[serde(default, with = "floodwall_model::duration")]
    #[schema(value_type = Option<String>, example = "10s")]
    pub ttl: Option<Duration>,
    /// Its share of the calls; 1 by default.
    pub weight: Option<u32>,
    /// Where it runs.
    pub zone: Option<Name>,
    /// Up to 64 entries, of 16 KiB in all.
    #[serde(default, deserialize_with = "empty_if_null")]
    pub metadata: BTreeMap<String, String>,
    /// Up to 256 texts, of 16 KiB in all. They are kept as they are.
    #[serde(default, deserialize_with = "empty_if_null")]
    pub tags: Vec<String>,
    /// A health check for the servers to run. The instance is suspect until that first passes.
    pub check: Option<Probe>,
}

/// Go and Java write a map or list that was never filled as null.
fn empty_if_null<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(input: D) -> Result<T, D::Error> {
    Option::deserialize(input).map(Option::unwrap_or_default)
}

/// The answer to a registration.
#[derive(Debug, Serialize, utoipa::ToSchema)]
pub struct Registered {
    /// The TTL granted, which may be above the one asked for.
    #[serde(serialize_with = "in_one_unit")]
    #[schema(value_type = String, example = "10s")]
    pub ttl: Option<Duration>,
    /// Tells this registration from later ones of the same ID.
    #[schema(value_type = String)]
    pub session: CompactString,
    /// From this revision on, the instance is listed.
    pub revision: Revision,
}

/// Scripts time their heartbeats by it, and few can parse `1m 30s` or `1day`.
fn in_one_unit<S: Serializer>(ttl: &Option<Duration>, output: S) -> Result<S::Ok, S::Error> {
    match ttl {
        Some(ttl) if ttl.subsec_millis() == 0 => output.collect_str(&format_args!("{}s", ttl.as_secs())),
        Some(ttl) => output.collect_str(&format_args!("{}ms", ttl.as_millis())),
        None => output.serialize_none(),
    }
}

/// A registration by a client that will never register again by itself.
#[derive(Clone, Debug)]
pub struct DurableRegistration {
    /// With no `ttl`, it needs no heartbeats. With no `check` either, it is up until it is deregistered.
    pub instance: Registration,
    /// How it is kept.
    pub durable: Durable,
    /// The status that its checks start with. By default that is critical, but an instance that is
    /// registered again with the same checks keeps what it has.
    pub status: Option<CheckStatus>,
}

/// How a durable registration is kept.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Durable {
    /// How long it stays listed while it is critical.
    #[serde(with = "floodwall_model::duration")]
    pub deregister_after: Duration,
    /// A name by which its check can be found.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub check_id: Option<Name>,
}

impl Default for Durable {
    /// Listed for three days of being critical, which covers a weekend.
    fn default() -> Self {
        Self { deregister_after: 3 * DAY, check_id: None }
    }
}

impl Registration {
    /// An instance at `address`, with nothing else said.
    pub fn new(address: Address) -> Self {
        Self { address, ttl: None, weight: None, zone: None, metadata: BTreeMap::new(), tags: Vec::new(), check: None }
    }

    pub(crate) fn into_record(self, session: CompactString, durable: Option<Durable>) -> Result<Record, Problem> {
        let Self { address, ttl, weight, zone, metadata, tags, check } = self;
        let weight = weight.unwrap_or(Instance::DEFAULT_WEIGHT);
        Instance::check_weight(weight)?;
        Instance::check_metadata(&metadata)?;
        Instance::check_tags(&tags)?;
        if let Some(probe) = &check {
            probe.check(&address)?;
        }
        if let Some(durable) = &durable {
            check_duration("deregister_after", durable.deregister_after, SHORTEST_TTL, 365 * DAY)?;
        }
        let ttl = ttl.or(durable.is_none().then_some(USUAL_TTL));
        let mut record = Record {
            address,
            session,
            ttl_ms: None,
            weight,
            zone,
            metadata: metadata.into_iter().map(|(key, value)| (key.into(), value.into())).collect(),
            tags: (!tags.is_empty()).then(|| Box::new(Tags(tags.into_iter().map(CompactString::from).collect()))),
            probe: check.map(Box::new),
            durable: durable.map(Box::new),
        };
        if let Some(ttl) = ttl {
            check_duration("ttl", ttl, Duration::from_millis(1), Instance::MAX_TTL)?;
            record.set_ttl(ttl.max(SHORTEST_TTL));
        }
        Ok(record)
    }
}

pub(crate) fn check_duration(field: &str, value: Duration, least: Duration, most: Duration) -> Result<(), Problem> {
    if (least..=most).contains(&value) {
        return Ok(());
    }
    let [value, least, most] = [value, least, most].map(format_duration);
    Err(Problem::invalid(field, format!("is {value}, and must be from {least} to {most}")))
}
