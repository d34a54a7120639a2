//! What the eviction guard is told about a service.

use std::time::Duration;

use floodwall_model::{InstanceId, Revision, ServiceName};
use tokio::time::Instant;

use crate::state::Service;

/// An instance on its way to eviction.
#[derive(Clone, Debug)]
pub(super) struct Suspect {
    pub(super) id: InstanceId,
    /// The revisions at which its ID appeared, and at which it last registered.
    pub(super) created: Revision,
    pub(super) written: Revision,
    /// The revisions of its liveness and verdict keys, or zero. Any sign of life changes one.
    pub(super) signs: [Revision; 2],
    pub(super) since: Instant,
    /// Its TTL, or else the time between its probes.
    pub(super) ttl: Duration,
    /// For a durable registration, how long it is listed while critical.
    pub(super) deregister_after: Option<Duration>,
}

impl Suspect {
    pub(super) fn grace_ends(&self) -> Instant {
        self.since + self.deregister_after.unwrap_or(self.ttl / 3)
    }
}

/// The registration of an ID that was not listed.
#[derive(Clone, Copy, Debug)]
pub(super) struct Arrival {
    pub(super) revision: Revision,
    pub(super) at: Instant,
    pub(super) up: bool,
}

#[derive(Clone, Debug)]
pub(super) struct Census {
    pub(super) service: ServiceName,
    /// All its instances, suspects included.
    pub(super) size: usize,
    pub(super) held: bool,
    /// The longest silent first.
    pub(super) suspects: Vec<Suspect>,
    /// The earliest first.
    pub(super) arrivals: Vec<Arrival>,
}

impl Census {
    /// Arrivals are looked for only if the guard names a revision to look after.
    pub(super) fn of(name: &ServiceName, service: &Service, arrivals_after: Option<Revision>) -> Self {
        let slots =
            arrivals_after.into_iter().flat_map(|after| service.slots.values().filter(move |it| it.created > after));
        let mut arrivals: Vec<_> =
            slots.map(|slot| Arrival { revision: slot.created, at: slot.created_at, up: !slot.is_suspect() }).collect();
        arrivals.sort_unstable_by_key(|arrival| arrival.revision);
        let held = service.hold.is_some();
        Self { service: name.clone(), size: service.slots.len(), held, suspects: suspects(service), arrivals }
    }
}

pub(super) fn suspects(service: &Service) -> Vec<Suspect> {
    let suspects = service.lapsing.iter().filter_map(|(id, since)| {
        let slot = service.slots.get(id)?;
        Some(Suspect {
            id: id.clone(),
            created: slot.created,
            written: slot.written,
            signs: [slot.alive.map(|alive| alive.written), slot.verdict.as_ref().map(|verdict| verdict.1)]
                .map(Option::unwrap_or_default),
            since: *since,
            ttl: slot.record.ttl().or(slot.record.probe.as_ref().map(|probe| probe.interval))?,
            deregister_after: slot.record.durable.as_ref().map(|durable| durable.deregister_after),
        })
    });
    let mut suspects: Vec<_> = suspects.collect();
    suspects.sort_by_key(|suspect| suspect.since);
    suspects
}
