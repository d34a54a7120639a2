//! Runs the eviction guard on the leader, and writes what it decides.

use std::collections::{BTreeSet, HashMap};
use std::convert::Infallible;
use std::time::Duration;

use floodwall_access::{Act, Caller};
use floodwall_model::{Namespace, Revision, clock};
use floodwall_store::{Error, Guard, Health, Op, Outcome, Txn};
use futures_util::{StreamExt, stream};
use tokio::time::{Instant, sleep};

use super::census::{Census, Suspect};
use super::guard::{Cause, Comeback, Decision, EvictionGuard};
use crate::lifecycle::removal;
use crate::state::{Service, Space};
use crate::{Hold, Registry, ServicePath};

const TICK: Duration = Duration::from_millis(200);
/// A tick this late means that the server was frozen, and heard no heartbeats meanwhile.
const FROZEN_AFTER: Duration = Duration::from_secs(5);
/// Each takes three guards and three writes. Two are left for the leader's guard, a hold and an audit entry.
pub(super) const EVICTIONS_PER_WRITE: usize = (Txn::MAX_PARTS - 2) / 3;
const SERVICES_AT_ONCE: usize = 64;

/// An unbroken time as leader.
struct Term {
    leadership: Guard,
    health: Health,
    last_joined: Revision,
    comeback: Comeback,
    guards: HashMap<Namespace, EvictionGuard>,
}

pub(crate) async fn keep(registry: &Registry) -> Infallible {
    let (mut term, mut just_started) = (None::<Term>, true);
    loop {
        let (now, health, last_joined) = (Instant::now(), registry.mirror.health(), registry.servers.last_joined());
        term = registry.servers.leadership().map(|leadership| {
            let unbroken = term.take().filter(|term| (&term.leadership, term.health) == (&leadership, health));
            unbroken.unwrap_or_else(|| {
                let revision = if just_started { last_joined } else { registry.mirror.revision() };
                Term {
                    leadership,
                    health,
                    last_joined,
                    comeback: Comeback { at: now, revision },
                    guards: HashMap::new(),
                }
            })
        });
        just_started = false;
        if let Some(term) = &mut term {
            if last_joined > term.last_joined {
                term.last_joined = last_joined;
                term.comeback = Comeback { at: now, revision: last_joined };
            }
            term.step(registry, now).await;
        }
        let paused = Instant::now();
        sleep(TICK).await;
        if let Some(term) = term.as_mut().filter(|_| paused.elapsed() > FROZEN_AFTER) {
            term.comeback = Comeback { at: Instant::now(), revision: registry.mirror.revision() };
        }
    }
}

impl Term {
    async fn step(&mut self, registry: &Registry, now: Instant) {
        let (decisions, leadership) = (self.decide(registry, now), &self.leadership);
        let writes = decisions.into_iter().map(|(service, decision)| async move {
            let mut lost = Vec::new();
            if let Err(cause) = carry_out(registry, leadership, &service, decision, &mut lost).await {
                tracing::warn!(%cause, service = service.name.as_str(), "cannot write the eviction guard's decision");
            }
            (service, lost)
        });
        let done: Vec<_> = stream::iter(writes).buffer_unordered(SERVICES_AT_ONCE).collect().await;
        for (service, lost) in done.into_iter().filter(|(_, lost)| !lost.is_empty()) {
            self.guards.entry(service.namespace).or_default().lost(&service.name, &lost, now);
        }
    }

    fn decide(&mut self, registry: &Registry, now: Instant) -> Vec<(ServicePath, Decision)> {
        let state = registry.catalog.state.read();
        self.guards.retain(|namespace, _| state.spaces.contains_key(namespace));
        let mut decisions = Vec::new();
        for (namespace, space) in &state.spaces {
            let guard = self.guards.entry(namespace.clone()).or_default();
            let size = space.services.values().map(|service| service.slots.len()).sum();
            for (name, decision) in guard.decide(troubled(space, guard), size, self.comeback, now) {
                decisions.push((ServicePath { namespace: namespace.clone(), name }, decision));
            }
        }
        decisions
    }
}

fn troubled(space: &Space, guard: &EvictionGuard) -> Vec<Census> {
    let now_troubled = space.services.iter().filter(|(_, it)| it.hold.is_some() || !it.lapsing.is_empty());
    let names: BTreeSet<_> = now_troubled.map(|(name, _)| name).chain(guard.remembered()).collect();
    let forgotten = Service::default();
    let census = |name| Census::of(name, space.services.get(name).unwrap_or(&forgotten), guard.wants_arrivals(name));
    names.into_iter().map(census).collect()
}

async fn carry_out(
    registry: &Registry,
    leadership: &Guard,
    service: &ServicePath,
    decision: Decision,
    lost: &mut Vec<Suspect>,
) -> Result<(), Error> {
    let (namespace, name) = (service.namespace.as_str(), service.name.as_str());
    let change_hold = async |action, op| {
        let act = Act::new(action, Some(&service.namespace), name);
        registry.audit.commit(&Caller::system(), [act], Txn::new([leadership.clone()], [op])).await
    };
    match decision {
        Decision::Hold(scope) => {
            let hold = Op::put_json(service.hold_key(), &Hold { since: clock::now(), scope }, None);
            if let Outcome::Written(_) = change_hold("service.hold", hold).await? {
                tracing::warn!(namespace, service = name, ?scope, "most instances are silent; evictions are held");
            }
        }
        Decision::Lift => drop(change_hold("service.hold_end", Op::Delete(service.hold_key())).await?),
        Decision::Evict(suspects, cause) => {
            for suspects in suspects.chunks(EVICTIONS_PER_WRITE) {
                let mut txn = eviction(service, suspects);
                txn.guards.push(leadership.clone());
                let outcome = registry.mirror.commit(txn).await;
                if cause == Cause::Silent && !matches!(outcome, Ok(Outcome::Refused(_))) {
                    lost.extend_from_slice(suspects);
                }
                if let Outcome::Written(_) = outcome? {
                    registry.metrics.evictions.inc_by(suspects.len() as u64);
                    let ids: Vec<_> = suspects.iter().map(|suspect| suspect.id.as_str()).collect();
                    tracing::info!(namespace, service = name, ?ids, ?cause, "evicted");
                }
            }
        }
    }
    Ok(())
}

/// Removes `suspects`, unless one of them has registered again or shown any other sign of life.
pub(super) fn eviction(service: &ServicePath, suspects: &[Suspect]) -> Txn {
    let mut txn = Txn::default();
    for Suspect { id, written, signs: [alive, verdict], .. } in suspects {
        let path = service.clone().instance(id.clone());
        txn.guards.extend([
            Guard::Modified(path.record_key(), *written),
            Guard::Modified(path.alive_key(), *alive),
            Guard::Modified(path.verdict_key(), *verdict),
        ]);
        txn.ops.extend(removal(&path));
    }
    txn
}
