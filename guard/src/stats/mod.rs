//! What happened to each resource in each second, in a form that adds up over seconds and processes.

mod histogram;
mod ledger;

use std::collections::BTreeMap;
use std::ops::AddAssign;

pub use histogram::Histogram;
pub(crate) use ledger::{Backlog, Ledger};
use serde::{Deserialize, Serialize};

use crate::BreakerState;
use crate::rule::MAX_NAME_BYTES;

/// Stands for the resources, callers or rules that there was no room to name.
pub const OTHER: &str = "(other)";

/// How many names each map of a [`Stats`] holds, besides [`OTHER`].
#[doc(hidden)]
pub const MAX_NAMES: usize = 100;

/// One resource's second.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Second {
    /// When it began, in seconds since the Unix epoch.
    pub time: u64,
    /// The resource.
    pub resource: String,
    /// What happened.
    pub stats: Stats,
}

/// Counts of calls. A call is passed or refused in the second that it begins, and the rest in the second that it ends.
///
/// ```
/// use floodwall_guard::stats::Stats;
///
/// let mut fleet = Stats { passed: 3, ..Stats::default() };
/// fleet.merge(&Stats { passed: 4, refused: [("limit".into(), 2)].into(), ..Stats::default() });
/// assert_eq!((fleet.passed, fleet.total_refused()), (7, 2));
/// ```
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Stats {
    /// Calls let in.
    pub passed: u64,
    /// Calls refused, by rule. A switch appears as `switch:NAME`.
    pub refused: BTreeMap<String, u64>,
    /// Calls that a shadow rule would have stopped, by rule.
    pub shadowed: BTreeMap<String, u64>,
    /// Calls that failed, not counting timeouts.
    pub errors: u64,
    /// Calls that ran out of time.
    pub timeouts: u64,
    /// Calls in flight as the second ended. Its sum over several seconds means nothing.
    pub in_flight: u64,
    /// How long the calls that ended took.
    pub latency: Histogram,
    /// The calls that named their caller.
    pub callers: BTreeMap<String, CallerCounts>,
    /// The resource's breakers, by rule, as they stood when the second was drained.
    pub breakers: BTreeMap<String, BreakerCounts>,
}

/// One caller's calls.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CallerCounts {
    /// Let in.
    pub passed: u64,
    /// Refused.
    pub refused: u64,
}

/// In how many processes a breaker is in each state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct BreakerCounts {
    /// Passing calls.
    pub closed: u64,
    /// Refusing calls.
    pub open: u64,
    /// Probing.
    pub half_open: u64,
}

impl Stats {
    /// Adds `other`. Sums saturate and maps stay bounded, so `other` need not be trusted.
    pub fn merge(&mut self, other: &Self) {
        add(&mut self.passed, other.passed);
        add(&mut self.errors, other.errors);
        add(&mut self.timeouts, other.timeouts);
        add(&mut self.in_flight, other.in_flight);
        self.latency.merge(&other.latency);
        merge_named(&mut self.refused, &other.refused, add);
        merge_named(&mut self.shadowed, &other.shadowed, add);
        merge_named(&mut self.callers, &other.callers, AddAssign::add_assign);
        merge_named(&mut self.breakers, &other.breakers, AddAssign::add_assign);
    }

    /// Calls refused by any rule.
    pub fn total_refused(&self) -> u64 {
        self.refused.values().fold(0, |total, refused| total.saturating_add(*refused))
    }

    #[inline]
    pub(crate) fn count_pass(&mut self, caller: Option<&str>) {
        self.passed += 1;
        self.in_flight += 1;
        if let Some(caller) = caller {
            update_named(&mut self.callers, caller, |counts| counts.passed += 1);
        }
    }

    pub(crate) fn count_refusal(&mut self, rule: &str, caller: Option<&str>) {
        update_named(&mut self.refused, rule, |refused| *refused += 1);
        if let Some(caller) = caller {
            update_named(&mut self.callers, caller, |counts| counts.refused += 1);
        }
    }

    pub(crate) fn count_shadowed(&mut self, rule: &str) {
        update_named(&mut self.shadowed, rule, |shadowed| *shadowed += 1);
    }

    pub(crate) fn count_breaker(&mut self, rule: &str, state: BreakerState) {
        update_named(&mut self.breakers, rule, |counts| match state {
            BreakerState::Closed => counts.closed += 1,
            BreakerState::Open => counts.open += 1,
            BreakerState::HalfOpen => counts.half_open += 1,
        });
    }
}

impl AddAssign for CallerCounts {
    fn add_assign(&mut self, other: Self) {
        add(&mut self.passed, other.passed);
        add(&mut self.refused, other.refused);
    }
}

impl AddAssign for BreakerCounts {
    fn add_assign(&mut self, other: Self) {
        add(&mut self.closed, other.closed);
        add(&mut self.open, other.open);
        add(&mut self.half_open, other.half_open);
    }
}

fn add(sum: &mut u64, more: u64) {
    *sum = sum.saturating_add(more);
}

fn merge_named<V: Copy + Default>(into: &mut BTreeMap<String, V>, from: &BTreeMap<String, V>, add: fn(&mut V, V)) {
    for (name, more) in from {
        update_named(into, name, |sum| add(sum, *more));
    }
}

fn update_named<V: Default>(map: &mut BTreeMap<String, V>, name: &str, update: impl FnOnce(&mut V)) {
    if let Some(value) = map.get_mut(name) {
        update(value);
    } else if name == OTHER || (map.len() < MAX_NAMES && name.len() <= MAX_NAME_BYTES) {
        update(map.entry(name.to_owned()).or_default());
    } else {
        update_named(map, OTHER, update);
    }
}
