//! A loaded rule with its state, and what it says to one call.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;

use super::Shared;
use crate::breaker::Breaker;
use crate::bulkhead::{Bulkhead, Place};
use crate::clock::nanos;
use crate::counters::Counters;
use crate::fleet::{Allowance, Decision, Pending};
use crate::overload::Shedder;
use crate::rate::{Demand, Denied, Limiter};
use crate::rule::{Concurrency, Counting, Kind};
use crate::{Call, Reason, Refusal, Rule};

/// The retry hint where nothing says when there will be room.
pub(super) const RETRY_SOON: Duration = Duration::from_secs(1);
const FULL: Verdict = Verdict::Refuse(Reason::Bulkhead, Some(RETRY_SOON));

pub(super) struct Gate {
    pub name: Arc<str>,
    pub rule: Rule,
    pub check: Check,
    apart: Apart,
}

pub(super) enum Check {
    Access {
        listed: HashSet<String>,
        allowing: bool,
        anonymous: bool,
    },
    Breaker(Breaker),
    Overload(Shedder),
    Rate(Box<Limiter>),
    Concurrency(Box<Bulkheads>),
    /// A rate or concurrency rule that is counted elsewhere.
    Fleet(Arc<Allowance>),
    Timeout(u64),
}

pub(super) struct Bulkheads {
    rule: Concurrency,
    counters: Counters<Bulkhead>,
}

/// What a limit counts apart.
enum Apart {
    Nothing,
    Keys,
    Callers { except: HashSet<String> },
}

/// What a gate does with one resource's calls.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    /// Counts and judges them.
    Own,
    /// Judges them by its related resource's count.
    Yielding,
    /// Counts them, as the related resource.
    Related,
}

pub(super) enum Verdict {
    Pass,
    /// Pass after this long.
    Paced(Duration),
    /// Pass when the place just taken is inside, if that is within this long.
    Queued(Duration),
    /// The rule's owner is being asked.
    Asking(Pending),
    Refuse(Reason, Option<Duration>),
}

/// What a call has from its gates, and must settle.
#[derive(Default)]
pub(super) struct Holds {
    /// A step's index, and a breaker's ticket or a limiter's receipt. An enum here costs a fifth of a whole call,
    /// in stalls as it is copied.
    pub tokens: SmallVec<[(usize, u64); 3]>,
    pub places: SmallVec<[Place; 1]>,
}

impl Holds {
    fn take(&mut self, place: Place, rule: &Concurrency) -> Verdict {
        let verdict = if place.is_queued() { Verdict::Queued(rule.max_wait()) } else { Verdict::Pass };
        self.places.push(place);
        verdict
    }
}

impl Gate {
    /// Takes over the state of `old`, the rule of the same name, if that was of the same kind and resource.
    pub fn new(name: Arc<str>, rule: Rule, old: Option<&Self>, guard: &Shared) -> Self {
        let Shared { clock, sensor, member, .. } = guard;
        let old = old.filter(|old| old.rule.resource() == rule.resource()).map(|old| &old.check);
        let check = match (rule.kind(), old) {
            _ if let Some(member) = member.as_ref().filter(|member| member.shares_count_of(&rule)) => {
                let old = if let Some(Check::Fleet(old)) = old { Some(old) } else { None };
                Check::Fleet(Allowance::new(member, &name, &rule, old))
            }
            (Kind::Access(access), _) => Check::Access {
                listed: access.listed().iter().cloned().collect(),
                allowing: access.allow.is_some(),
                anonymous: access.allows_anonymous(),
            },
            (Kind::Breaker(new), Some(Check::Breaker(old))) => Check::Breaker(Breaker::new(new, Some(old))),
            (Kind::Breaker(new), _) => Check::Breaker(Breaker::new(new, None)),
            (Kind::Overload(new), Some(Check::Overload(old))) => Check::Overload(old.changed_to(new)),
            (Kind::Overload(new), _) => Check::Overload(Shedder::new(new, sensor.clone(), clock.now())),
            (Kind::Rate(new), Some(Check::Rate(old))) => Check::Rate(old.changed_to(new).into()),
            (Kind::Rate(new), _) => Check::Rate(Limiter::new(new, clock.clone()).into()),
            (Kind::Concurrency(new), old) => {
                let old = if let Some(Check::Concurrency(old)) = old { Some(&old.counters) } else { None };
                let make = |limit, old: Option<&Bulkhead>| bulkhead(&rule, new, limit, old);
                let counters = Counters::new(&new.counting, new.limit.0, old, clock.now(), make);
                Check::Concurrency(Bulkheads { rule: new.clone(), counters }.into())
            }
            (Kind::Timeout(timeout), _) => Check::Timeout(nanos(timeout.after.get())),
        };
        Self { name, apart: rule.kind().counting().map_or(Apart::Nothing, Apart::of), rule, check }
    }

    /// Gates that use nothing up come first, and a call waits for its turn before it takes up a place.
    pub fn rank(&self) -> u8 {
        match self.rule.kind() {
            Kind::Access(_) => 0,
            Kind::Breaker(_) => 1,
            Kind::Overload(_) => 2,
            Kind::Rate(_) => 3,
            Kind::Concurrency(_) => 4,
            Kind::Timeout(_) => 5,
        }
    }

    pub fn refusal(&self, reason: Reason, retry_after: Option<Duration>) -> Refusal {
        Refusal { reason, rule: self.name.clone(), retry_after }
    }

    /// What `call` asks of this gate, or None if the rule is not about it.
    #[inline]
    pub fn demand<'a>(&self, call: &Call<'a>, may_wait: bool) -> Option<Demand<'a>> {
        let matches = |wanted: Option<&str>, given| wanted.is_none() || wanted == given;
        if !matches(self.rule.caller(), call.caller) || !matches(self.rule.via(), call.via) {
            return None;
        }
        let key = match &self.apart {
            Apart::Nothing => None,
            Apart::Keys => Some(call.key?),
            Apart::Callers { except } => Some(call.caller.filter(|caller| !except.contains(*caller))?),
        };
        Some(Demand { key, cost: call.cost, priority: call.priority, may_wait })
    }

    /// Judges a call at its step number `step`, and adds what it is given to `holds`.
    #[inline]
    pub fn judge(&self, step: usize, role: Role, call: &Call, may_wait: bool, now: u64, holds: &mut Holds) -> Verdict {
        if role == Role::Related {
            return self.count_related(call, now, holds);
        }
        let Some(demand) = self.demand(call, may_wait) else { return Verdict::Pass };
        let token = match &self.check {
            Check::Access { listed, allowing, anonymous } => {
                let allowed = call.caller.map_or(*anonymous, |caller| listed.contains(caller) == *allowing);
                return if allowed { Verdict::Pass } else { Verdict::Refuse(Reason::Access, None) };
            }
            Check::Breaker(breaker) => match breaker.admit(now) {
                Ok(ticket) => ticket.0,
                Err(wait) => return Verdict::Refuse(Reason::Breaker, Some(wait)),
            },
            Check::Overload(shedder) if shedder.admit(call.priority, now) => 0,
            Check::Overload(_) => return Verdict::Refuse(Reason::Overload, Some(RETRY_SOON)),
            Check::Rate(limiter) if role == Role::Yielding || demand.cost == 0 => {
                return limiter.peek(Demand { cost: 1, ..demand }, now).map_or_else(Verdict::from, |()| Verdict::Pass);
            }
            Check::Rate(limiter) => match limiter.take_at(demand, now) {
                Ok(grant) if grant.wait > 0 && !self.rule.is_shadow() => return Verdict::Paced(grant.wait()),
                Ok(grant) => grant.receipt,
                Err(denied) => return denied.into(),
            },
            Check::Concurrency(limit) => return self.enter_bulkhead(role, limit, demand, now, holds),
            Check::Fleet(allowance) => {
                let demand = Demand { may_wait: may_wait && !self.rule.is_shadow(), ..demand };
                return self.accept(step, allowance.decide(demand, now), holds);
            }
            Check::Timeout(_) => 0,
        };
        holds.tokens.push((step, token));
        Verdict::Pass
    }

    /// Adds what a fleet-wide rule has given a call to its `holds`.
    pub fn accept(&self, step: usize, decision: Decision, holds: &mut Holds) -> Verdict {
        match (decision, self.rule.kind()) {
            (Decision::Permit(grant), _) if grant.wait > 0 && !self.rule.is_shadow() => Verdict::Paced(grant.wait()),
            (Decision::Permit(grant), _) => {
                holds.tokens.push((step, grant.receipt));
                Verdict::Pass
            }
            (Decision::Place(place), Kind::Concurrency(rule)) => holds.take(place, rule),
            (Decision::Later(pending), _) => Verdict::Asking(pending),
            (Decision::Denied(denied), Kind::Rate(_)) => denied.into(),
            (Decision::Denied(_) | Decision::Place(_), _) => FULL,
        }
    }

    fn enter_bulkhead(&self, role: Role, limit: &Bulkheads, demand: Demand, now: u64, holds: &mut Holds) -> Verdict {
        let Bulkheads { rule, counters } = limit;
        if role == Role::Yielding {
            return if counters.shared.has_room(demand.priority) { Verdict::Pass } else { FULL };
        }
        let queue = if demand.may_wait && !self.rule.is_shadow() { rule.queue() } else { 0 };
        let make = || bulkhead(&self.rule, rule, rule.limit.0, None);
        counters
            .with(demand.key, now, make, |it| it.enter(demand.priority, queue))
            .map_or(FULL, |place| holds.take(place, rule))
    }

    fn count_related(&self, call: &Call, now: u64, holds: &mut Holds) -> Verdict {
        match &self.check {
            Check::Fleet(allowance) => holds.places.extend(allowance.count_related(call.cost, now)),
            Check::Rate(limiter) => limiter.charge(None, call.cost as f64),
            Check::Concurrency(limit) => holds.places.push(limit.counters.shared.force()),
            _ => {}
        }
        Verdict::Pass
    }
}

/// A shadow rule may make no call wait, so its queue counts as more places.
fn bulkhead(rule: &Rule, concurrency: &Concurrency, limit: f64, old: Option<&Bulkhead>) -> Bulkhead {
    let queue = if rule.is_shadow() && limit > 0.0 { concurrency.queue() } else { 0 };
    Bulkhead::new(limit + queue as f64, concurrency.counting.shares(), old)
}

impl Apart {
    fn of(counting: &Counting) -> Self {
        if counting.is_per_caller() {
            Self::Callers { except: counting.except_callers.iter().flatten().cloned().collect() }
        } else if counting.is_per_key() {
            Self::Keys
        } else {
            Self::Nothing
        }
    }
}

impl From<Denied> for Verdict {
    fn from(denied: Denied) -> Self {
        match denied {
            Denied::RetryAfter(wait) => Self::Refuse(Reason::Limit, Some(wait)),
            Denied::NeverFits => Self::Refuse(Reason::TooCostly, None),
        }
    }
}
