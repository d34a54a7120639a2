//! The eviction guard of one namespace. It does no I/O, and reads no clock.
//!
//! Suspects are held when they, with those evicted in the last minute and not replaced, are at least two and
//! more than half of their service or of the namespace.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use floodwall_model::{Revision, ServiceName};
use tokio::time::Instant;

use super::census::{Census, Suspect};
use crate::HoldScope;

pub(super) const HOLD_LASTS: Duration = Duration::from_secs(15 * 60);
const LOSS_COUNTS_FOR: Duration = Duration::from_secs(60);
/// How much later than its TTL the store may end a lease.
const EXPIRY_LAG: Duration = Duration::from_secs(1);

/// When a server or the store last came back. Clients need time to find their way again.
#[derive(Clone, Copy, Debug)]
pub(super) struct Comeback {
    pub(super) at: Instant,
    /// An instance that has registered since has found its way.
    pub(super) revision: Revision,
}

#[derive(Debug)]
pub(super) enum Decision {
    Evict(Vec<Suspect>, Cause),
    Hold(HoldScope),
    Lift,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cause {
    /// Few enough are silent. These count as losses.
    Silent,
    /// New instances have taken the place of held ones.
    Replaced,
    HoldRanOut,
}

/// An eviction that no new instance has made up for.
struct Loss {
    at: Instant,
    created: Revision,
    /// A process that crashes is often back, under a new ID, well before it is missed.
    replaceable_from: Instant,
}

struct Holding {
    since: Instant,
    last_justified: Instant,
}

#[derive(Default)]
struct Memory {
    losses: VecDeque<Loss>,
    last_loss: Option<Instant>,
    /// The arrivals up to here have each replaced an instance, or were too early to.
    credited: Revision,
    holding: Option<Holding>,
    /// Whether this guard asked for the hold, and so knows the losses behind it.
    asked: bool,
}

#[derive(Default)]
pub(super) struct EvictionGuard {
    services: HashMap<ServiceName, Memory>,
    holds_namespace: bool,
}

pub(crate) fn too_many(missing: usize, of: usize) -> bool {
    missing >= 2 && missing * 2 > of
}

impl EvictionGuard {
    /// The services that must be in the next census even if they have no suspect and no hold.
    pub(super) fn remembered(&self) -> impl Iterator<Item = &ServiceName> {
        self.services.keys()
    }

    /// If arrivals in `service` matter now, the revision after which they do.
    pub(super) fn wants_arrivals(&self, service: &ServiceName) -> Option<Revision> {
        let memory = self.services.get(service)?;
        (memory.holding.is_some() || !memory.losses.is_empty()).then_some(memory.credited)
    }

    /// Notes that `evicted` went for [`Cause::Silent`], or may have.
    pub(super) fn lost(&mut self, service: &ServiceName, evicted: &[Suspect], now: Instant) {
        let memory = self.services.entry(service.clone()).or_default();
        memory.last_loss = Some(now);
        memory.losses.extend(evicted.iter().map(|suspect| Loss {
            at: now,
            created: suspect.created,
            replaceable_from: suspect.since.checked_sub(suspect.ttl + EXPIRY_LAG).unwrap_or(suspect.since),
        }));
    }

    /// `size` counts all instances of the namespace.
    pub(super) fn decide(
        &mut self,
        mut troubled: Vec<Census>,
        mut size: usize,
        comeback: Comeback,
        now: Instant,
    ) -> Vec<(ServiceName, Decision)> {
        let is_due = |suspect: &Suspect| {
            now >= suspect.grace_ends() && (suspect.written > comeback.revision || now >= comeback.at + 2 * suspect.ttl)
        };
        let (mut decisions, mut missing) = (Vec::new(), 0);
        for census in &mut troubled {
            let memory = self.services.entry(census.service.clone()).or_default();
            memory.follow(census, self.holds_namespace, now);
            let retired = memory.credit_arrivals(census, is_due);
            size = size + memory.losses.len() - retired.len();
            missing += memory.losses.len() + census.suspects.len();
            if !retired.is_empty() {
                decisions.push((census.service.clone(), Decision::Evict(retired, Cause::Replaced)));
            }
        }
        let namespace_wide = too_many(missing, size);
        self.holds_namespace = namespace_wide && troubled.iter().any(|census| !census.suspects.is_empty());
        for census in troubled {
            let Some(memory) = self.services.get_mut(&census.service) else { continue };
            let lost = memory.losses.len();
            let scope = if too_many(census.suspects.len() + lost, census.size + lost) {
                Some(HoldScope::Service)
            } else {
                namespace_wide.then_some(HoldScope::Namespace)
            };
            let decision = memory.decide(&census.suspects, scope, is_due, now);
            let recent = memory.last_loss.is_some_and(|at| now < at + LOSS_COUNTS_FOR);
            if census.suspects.is_empty() && lost == 0 && !recent {
                self.services.remove(&census.service);
            }
            decisions.extend(decision.map(|decision| (census.service, decision)));
        }
        decisions
    }
}

impl Memory {
    /// Takes in whether a hold is stored, and forgets the losses that no longer count.
    fn follow(&mut self, census: &Census, namespace_held: bool, now: Instant) {
        match (census.held, &self.holding) {
            (true, None) => self.holding = Some(Holding { since: now, last_justified: now }),
            // An operator has released it, and so vouched for all that is gone.
            (false, Some(_)) => *self = Self { credited: self.credited, ..Self::default() },
            _ => {}
        }
        // Otherwise the last of a fleet would come to look like a lone failure a minute into its hold.
        if !census.held && !namespace_held {
            self.losses.retain(|loss| now < loss.at + LOSS_COUNTS_FOR);
        }
    }

    /// Lets each arrival replace one held suspect or one loss. Takes those suspects out of `census`.
    fn credit_arrivals(&mut self, census: &mut Census, is_due: impl Fn(&Suspect) -> bool) -> Vec<Suspect> {
        let (held, others): (Vec<_>, _) = census.suspects.drain(..).partition(|it| census.held && is_due(it));
        let (mut held, mut retired) = (VecDeque::from(held), Vec::new());
        for arrival in &census.arrivals {
            if arrival.revision <= self.credited {
                continue;
            }
            let replaces = |loss: &mut Loss| loss.created < arrival.revision && loss.replaceable_from <= arrival.at;
            if let Some(suspect) = held.pop_front_if(|suspect| arrival.up && suspect.since < arrival.at) {
                retired.push(suspect);
            } else if self.losses.pop_front_if(replaces).is_none() {
                continue;
            }
            self.credited = arrival.revision;
        }
        census.suspects = held.into_iter().chain(others).collect();
        census.size -= retired.len();
        retired
    }

    fn decide(
        &mut self,
        suspects: &[Suspect],
        scope: Option<HoldScope>,
        is_due: impl Fn(&Suspect) -> bool,
        now: Instant,
    ) -> Option<Decision> {
        let mut due = suspects.iter().filter(|suspect| is_due(suspect)).peekable();
        let Some(holding) = &mut self.holding else {
            due.peek()?;
            self.asked = scope.is_some();
            return Some(scope.map_or_else(|| Decision::Evict(due.cloned().collect(), Cause::Silent), Decision::Hold));
        };
        if scope.is_some() || !self.asked {
            holding.last_justified = now;
        }
        // A fleet comes back one heartbeat at a time, so the last ones are given two TTLs more.
        if suspects.iter().all(|suspect| now >= holding.last_justified + 2 * suspect.ttl) {
            (self.holding, self.asked) = (None, false);
            return Some(Decision::Lift);
        }
        let overdue: Vec<_> =
            due.filter(|it| now >= it.grace_ends().max(holding.since) + HOLD_LASTS).cloned().collect();
        (!overdue.is_empty()).then_some(Decision::Evict(overdue, Cause::HoldRanOut))
    }
}
