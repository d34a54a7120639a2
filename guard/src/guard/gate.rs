//! A loaded rule with its state, and what it says to one call.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use crate::breaker::{Breaker, Ticket};
use crate::bulkhead::{Bulkhead, Place};
use crate::clock::nanos;
use crate::counters::Counters;
use crate::overload::Shedder;
use crate::rate::{Demand, Denied, Grant, Limiter};
use crate::rule::{Concurrency, Counting, Kind};
use crate::{Call, Clock, Reason, Refusal, Rule, Sensor};

/// The retry hint where nothing says when there will be room.
pub(super) const RETRY_SOON: Duration = Duration::from_secs(1);

pub(super) struct Gate {
    pub name: Arc<str>,
    pub rule: Rule,
    pub check: Check,
    apart: Apart,
}

pub(super) enum Check {
    Access { listed: HashSet<String>, allowing: bool, anonymous: bool },
    Breaker(Breaker),
    Overload(Shedder),
    Rate(Box<Limiter>),
    Concurrency(Box<(Concurrency, Counters<Bulkhead>)>),
    Timeout(u64),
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
    Hold(Hold),
    Granted(Grant),
    Refuse(Reason, Option<Duration>),
}

/// What a call has from a gate, and must settle.
pub(super) enum Hold {
    Breaker(Ticket),
    Overload,
    Place(Place),
    Timeout,
}

impl Gate {
    /// Takes over the state of `old`, the rule of the same name, if that was of the same kind and resource.
    pub fn new(name: Arc<str>, rule: Rule, old: Option<&Self>, clock: &Clock, sensor: &Sensor) -> Self {
        let old = old.filter(|old| old.rule.resource() == rule.resource()).map(|old| &old.check);
        let check = match (rule.kind(), old) {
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
                let old = if let Some(Check::Concurrency(old)) = old { Some(&old.1) } else { None };
                let make = |limit, old: Option<&Bulkhead>| bulkhead(&rule, new, limit, old);
                let bulkheads = Counters::new(&new.counting, new.limit.0, old, clock.now(), make);
                Check::Concurrency((new.clone(), bulkheads).into())
            }
            (Kind::Timeout(timeout), _) => Check::Timeout(nanos(timeout.after.get())),
        };
        Self { name, apart: rule.kind().counting().map_or(Apart::Nothing, Apart::of), rule, check }
    }

    /// Gates that use nothing up come first, and a call waits for its turn before it takes up a place.
    pub fn rank(&self) -> u8 {
        match self.check {
            Check::Access { .. } => 0,
            Check::Breaker(_) => 1,
            Check::Overload(_) => 2,
            Check::Rate(_) => 3,
            Check::Concurrency(_) => 4,
            Check::Timeout(_) => 5,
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

    #[inline]
    pub fn judge(&self, role: Role, call: &Call, may_wait: bool, now: u64) -> Verdict {
        if role == Role::Related {
            return self.count_related(call);
        }
        let Some(demand) = self.demand(call, may_wait) else { return Verdict::Pass };
        match &self.check {
            Check::Access { listed, allowing, anonymous } => {
                let allowed = call.caller.map_or(*anonymous, |caller| listed.contains(caller) == *allowing);
                if allowed { Verdict::Pass } else { Verdict::Refuse(Reason::Access, None) }
            }
            Check::Breaker(breaker) => match breaker.admit(now) {
                Ok(ticket) => Verdict::Hold(Hold::Breaker(ticket)),
                Err(wait) => Verdict::Refuse(Reason::Breaker, Some(wait)),
            },
            Check::Overload(shedder) if shedder.admit(call.priority, now) => Verdict::Hold(Hold::Overload),
            Check::Overload(_) => Verdict::Refuse(Reason::Overload, Some(RETRY_SOON)),
            Check::Rate(limiter) if role == Role::Yielding => {
                limiter.peek(Demand { cost: 1, ..demand }, now).map_or_else(Verdict::from, |()| Verdict::Pass)
            }
            Check::Rate(limiter) => limiter.take_at(demand, now).map_or_else(Verdict::from, Verdict::Granted),
            Check::Concurrency(limit) => self.enter_bulkhead(role, &limit.0, &limit.1, demand, now),
            Check::Timeout(_) => Verdict::Hold(Hold::Timeout),
        }
    }

    fn enter_bulkhead(
        &self,
        role: Role,
        rule: &Concurrency,
        all: &Counters<Bulkhead>,
        demand: Demand,
        now: u64,
    ) -> Verdict {
        let queue = if demand.may_wait && !self.rule.is_shadow() { rule.queue() } else { 0 };
        let make = || bulkhead(&self.rule, rule, rule.limit.0, None);
        let verdict = all.with(demand.key, now, make, |bulkhead| match role {
            Role::Yielding => bulkhead.has_room(demand.priority).then_some(Verdict::Pass),
            _ => bulkhead.enter(demand.priority, queue).map(|place| Verdict::Hold(Hold::Place(place))),
        });
        verdict.unwrap_or(Verdict::Refuse(Reason::Bulkhead, Some(RETRY_SOON)))
    }

    fn count_related(&self, call: &Call) -> Verdict {
        match &self.check {
            Check::Rate(limiter) => limiter.charge(None, call.cost as f64),
            Check::Concurrency(limit) => return Verdict::Hold(Hold::Place(limit.1.shared.force())),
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
