//! Puts rules, their state and statistics together behind one handle.

mod calling;
mod gate;
mod lane;
mod passage;
mod permit;
mod quota;
mod rulebook;
mod stripe;

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use gate::Check;
use parking_lot::Mutex;
pub use permit::Permit;
pub use quota::Quota;
use rulebook::Rulebook;
use stripe::Stripes;

use crate::fleet::Member;
use crate::stats::{Backlog, Second, Stats};
use crate::{BreakerState, Clock, Load, Rule, Sensor};

/// Applies rules to calls, and counts what happens. Clones are the same guard.
#[derive(Clone)]
pub struct Guard(Arc<Shared>);

struct Shared {
    stripes: Stripes,
    /// Held through a load, so that loads take turns. Calls never take it.
    rules: Mutex<Arc<Rulebook>>,
    backlog: Arc<Backlog>,
    /// The first second that no drain has covered.
    undrained: AtomicU64,
    clock: Clock,
    sensor: Sensor,
    member: Option<Member>,
}

impl Guard {
    /// A guard with no rules, which passes and counts every call.
    pub fn new() -> Self {
        Self::with(Clock::system(), Sensor::system())
    }

    /// A guard on a clock and a sensor of your choosing, as for a test.
    pub fn with(clock: Clock, sensor: Sensor) -> Self {
        Self::build(clock, sensor, None)
    }

    /// A guard whose fleet-wide rules are counted through `member`, which serves no other guard.
    #[doc(hidden)]
    pub fn in_fleet(member: &Member) -> Self {
        Self::build(member.clock().clone(), Sensor::system(), Some(member.clone()))
    }

    fn build(clock: Clock, sensor: Sensor, member: Option<Member>) -> Self {
        let backlog = Arc::new(Backlog::new(clock.unix_origin()));
        let stripes = Stripes::new(&clock, &backlog);
        let undrained = backlog.second_of(clock.now()).into();
        Self(Arc::new(Shared { stripes, rules: Mutex::default(), backlog, undrained, clock, sensor, member }))
    }

    /// Replaces all rules. Each call sees either the old ones or the new, never a mix.
    ///
    /// A rule that keeps its name, kind and resource keeps its counters, calls in flight and breaker state.
    ///
    /// ```
    /// let guard = floodwall_guard::Guard::new();
    /// let quota = |limit| format!(r#"{{"kind": "rate", "resource": "sms", "limit": {limit}, "per": "1d"}}"#).parse();
    ///
    /// guard.load([("quota", quota(1)?)]);
    /// assert!(guard.try_enter("sms").is_ok());
    /// guard.load([("quota", quota(2)?)]);
    /// assert!(guard.try_enter("sms").is_ok());
    /// assert!(guard.try_enter("sms").is_err());
    /// # Ok::<(), floodwall_guard::InvalidRule>(())
    /// ```
    pub fn load(&self, rules: impl IntoIterator<Item = (impl AsRef<str>, Rule)>) {
        let rules = rules.into_iter().map(|(name, rule)| (name.as_ref().into(), rule)).collect();
        let mut current = self.0.rules.lock();
        *current = Arc::new(current.successor(rules, &self.0));
        self.0.stripes.switch_to(&current);
    }

    /// Takes the statistics of the seconds that have ended since the last drain, oldest first.
    ///
    /// A resource appears for each second in which it had calls, and in the latest if a breaker on it is not closed.
    ///
    /// ```
    /// use floodwall_guard::{Clock, Guard, Sensor};
    ///
    /// let clock = Clock::manual();
    /// let guard = Guard::with(clock.clone(), Sensor::system());
    /// drop(guard.try_enter("search"));
    /// clock.advance(std::time::Duration::from_secs(1));
    ///
    /// let seconds = guard.drain();
    /// assert_eq!((seconds[0].resource.as_str(), seconds[0].stats.passed), ("search", 1));
    /// assert!(guard.drain().is_empty());
    /// ```
    pub fn drain(&self) -> Vec<Second> {
        self.take_seconds(false)
    }

    /// [`Guard::drain`], with what the current second has so far, for a process that is stopping.
    ///
    /// ```
    /// let guard = floodwall_guard::Guard::new();
    /// drop(guard.try_enter("search"));
    /// assert_eq!(guard.drain_all()[0].stats.passed, 1);
    /// assert!(guard.drain_all().is_empty());
    /// ```
    pub fn drain_all(&self) -> Vec<Second> {
        self.take_seconds(true)
    }

    fn take_seconds(&self, unfinished: bool) -> Vec<Second> {
        let Shared { stripes, backlog, undrained, clock, .. } = &*self.0;
        let now = clock.now();
        let current = backlog.second_of(now);
        stripes.flush(now, unfinished);
        let mut seconds = backlog.take_before(if unfinished { u64::MAX } else { current });

        // Each second gets its breakers once, or a fleet's sum would count this process twice.
        let fresh = undrained.fetch_max(current, Relaxed)..current;
        let rules = self.rules();
        let mut breakers = HashMap::<&str, Vec<_>>::new();
        for gate in rules.gates.values().filter(|_| !fresh.is_empty()) {
            let Check::Breaker(breaker) = &gate.check else { continue };
            let state = breaker.state(now);
            breakers.entry(gate.rule.resource()).or_default().push((&gate.name, state));
            if state != BreakerState::Closed {
                seconds.entry((current - 1, gate.rule.resource().into())).or_default();
            }
        }

        let shift = clock.wall_shift();
        let finish = |((time, resource), mut stats): ((u64, Arc<str>), Stats)| {
            for (rule, state) in breakers.get(&*resource).filter(|_| fresh.contains(&time)).into_iter().flatten() {
                stats.count_breaker(rule, *state);
            }
            Second { time: time.saturating_add_signed(shift), resource: resource.to_string(), stats }
        };
        seconds.into_iter().map(finish).collect()
    }

    /// Where the breaker rule of this name stands.
    ///
    /// ```
    /// use floodwall_guard::{BreakerState, Guard};
    ///
    /// let guard = Guard::new();
    /// guard.load([("db-breaker", r#"{"kind": "breaker", "resource": "db", "error_ratio": 0.5}"#.parse()?)]);
    /// assert_eq!(guard.breaker_state("db-breaker"), Some(BreakerState::Closed));
    /// # Ok::<(), floodwall_guard::InvalidRule>(())
    /// ```
    pub fn breaker_state(&self, rule: &str) -> Option<BreakerState> {
        match &self.rules().gates.get(rule)?.check {
            Check::Breaker(breaker) => Some(breaker.state(self.0.clock.now())),
            _ => None,
        }
    }

    /// The smoothed CPU and memory use that an overload rule sees. None without such a rule.
    pub fn system_load(&self) -> Option<Load> {
        self.rules().gates.values().find_map(|gate| match &gate.check {
            Check::Overload(shedder) => Some(shedder.load(self.0.clock.now())),
            _ => None,
        })
    }

    fn rules(&self) -> Arc<Rulebook> {
        self.0.rules.lock().clone()
    }
}

impl Default for Guard {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Guard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Guard").field("rules", &self.rules().gates.len()).finish_non_exhaustive()
    }
}
