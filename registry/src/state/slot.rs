//! One instance in memory. There may be a million, so every byte counts.

use floodwall_model::{Instance, InstanceId, InstanceState, Revision};
use floodwall_store::LeaseId;
use tokio::time::Instant;

use crate::stored::{Record, Settings};
use crate::{Check, CheckStatus, Listed, Verdict};

/// An instance's liveness key.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Alive {
    pub(crate) lease: LeaseId,
    pub(crate) status: CheckStatus,
    pub(crate) written: Revision,
}

pub(crate) struct Slot {
    pub(crate) record: Record,
    pub(crate) alive: Option<Alive>,
    /// With the revision of its key.
    pub(crate) verdict: Option<Box<(Verdict, Revision)>>,
    /// The revision of the record's key, which guards every write that rests on it.
    pub(crate) written: Revision,
    /// The revision at which the ID appeared, and when this server saw that.
    pub(crate) created: Revision,
    pub(crate) created_at: Instant,
    /// The last revision that changed what it shows.
    pub(crate) changed: Revision,
}

// The allocator's next size is 224.
const _: () = assert!(size_of::<Slot>() <= 192);

impl Slot {
    pub(super) fn new(record: Record, written: Revision, now: Instant) -> Self {
        Self { record, alive: None, verdict: None, written, created: written, created_at: now, changed: written }
    }

    pub(crate) fn verdict(&self) -> Option<&Verdict> {
        self.verdict.as_deref().map(|(verdict, _)| verdict)
    }

    fn is_silent(&self) -> bool {
        self.record.ttl_ms.is_some() && self.alive.is_none()
    }

    /// What its checks last said, whether or not it has gone silent since.
    fn reported(&self) -> CheckStatus {
        let probed = match (&self.record.probe, self.verdict()) {
            (None, _) => CheckStatus::Passing,
            (Some(_), None) => CheckStatus::Critical,
            (Some(_), Some(verdict)) => verdict.status,
        };
        self.alive.map_or(probed, |alive| alive.status.max(probed))
    }

    fn status(&self) -> CheckStatus {
        if self.is_silent() { CheckStatus::Critical } else { self.reported() }
    }

    pub(crate) fn is_suspect(&self) -> bool {
        self.status() == CheckStatus::Critical
    }

    /// Whether it is on its way to eviction. One that fails its probe but still sends heartbeats would only
    /// register again, so it stays.
    pub(super) fn is_lapsing(&self) -> bool {
        if self.record.durable.is_some() { self.is_suspect() } else { self.is_silent() }
    }

    pub(super) fn instance(&self, id: &InstanceId, settings: Settings) -> Instance {
        let Record { address, weight, zone, metadata, .. } = &self.record;
        Instance {
            id: id.clone(),
            address: address.clone(),
            state: if self.is_suspect() { InstanceState::Suspect } else { InstanceState::Up },
            weight: settings.weight.unwrap_or(*weight),
            zone: zone.clone(),
            metadata: metadata.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect(),
            tags: self.record.tags().iter().map(|tag| tag.to_string()).collect(),
            isolated: settings.isolated,
            failing: self.reported() == CheckStatus::Critical,
        }
    }

    /// `is_held` says whether the eviction guard holds the service's suspects, or is about to.
    pub(super) fn listed(&self, id: &InstanceId, settings: Settings, is_held: bool) -> Listed {
        let Record { probe, durable, ttl_ms, weight, .. } = &self.record;
        let check = (probe.is_some() || (durable.is_some() && ttl_ms.is_some())).then(|| Check {
            status: self.status(),
            id: durable.as_ref().and_then(|durable| durable.check_id.clone()),
            note: self.verdict().and_then(|verdict| verdict.note.clone()),
        });
        // A durable one is held only after its time as critical, and may never have passed at all.
        let presumed_alive =
            is_held && durable.is_none() && self.is_silent() && self.reported() == CheckStatus::Passing;
        let registered_weight = settings.weight.and(Some(*weight));
        Listed { instance: self.instance(id, settings), registered_weight, check, presumed_alive }
    }
}
