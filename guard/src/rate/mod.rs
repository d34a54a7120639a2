//! The rate algorithms on their own, for counting outside a [`Guard`](crate::Guard).

mod batches;
mod bucket;
mod meter;
mod window;

use std::sync::Arc;
use std::time::Duration;

pub(crate) use batches::Size;
pub use batches::Usage;
pub(crate) use meter::Meter;

use crate::counters::Counters;
use crate::fleet::KeyAccount;
use crate::rule::Rate;
use crate::{Clock, Priority};

/// A request for permits.
#[derive(Clone, Copy, Debug)]
pub struct Demand<'a> {
    /// The key, or the caller, for a rule that counts each apart. Demands without one share a count.
    pub key: Option<&'a str>,
    /// How many permits.
    pub cost: u64,
    /// How much of the limit is open to it.
    pub priority: Priority,
    /// Whether a leaky bucket may answer with a later turn.
    pub may_wait: bool,
}

impl Demand<'_> {
    /// `cost` permits now, with no key, at normal priority.
    #[inline]
    pub fn of(cost: u64) -> Self {
        Self { key: None, cost, priority: Priority::Normal, may_wait: false }
    }
}

/// Permits that were taken.
#[derive(Debug)]
pub struct Grant {
    pub(crate) wait: u64,
    /// What the algorithm needs in order to undo it.
    pub(crate) receipt: u64,
}

impl Grant {
    /// How long to wait before using them: zero but for a leaky bucket.
    #[inline]
    pub fn wait(&self) -> Duration {
        Duration::from_nanos(self.wait)
    }
}

/// Why permits were not given.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Denied {
    /// They will be there after this long, unless others take them.
    #[error("the limit is used up for {0:?}")]
    RetryAfter(Duration),
    /// The cost is above all that the limit ever holds.
    #[error("the cost can never fit in the limit")]
    NeverFits,
}

/// One rate rule's counters. A token or leaky bucket without keys takes no lock.
///
/// ```
/// use floodwall_guard::rate::{Demand, Denied, Limiter};
/// use floodwall_guard::{Clock, Rule, rule::Kind};
/// use std::time::Duration;
///
/// let rule: Rule = r#"{"kind": "rate", "resource": "mail", "limit": 10}"#.parse()?;
/// let Kind::Rate(rate) = rule.kind() else { unreachable!() };
/// let limiter = Limiter::new(rate, Clock::manual());
///
/// assert!(limiter.take(Demand::of(10)).is_ok());
/// assert_eq!(limiter.take(Demand::of(1)).unwrap_err(), Denied::RetryAfter(Duration::from_millis(100)));
/// # Ok::<(), floodwall_guard::InvalidRule>(())
/// ```
pub struct Limiter {
    meters: Counters<Meter>,
    rate: Rate,
    clock: Clock,
    /// When every count was empty, for a limiter that has taken over from one that it knows nothing of.
    emptied_at: Option<u64>,
}

impl Limiter {
    /// A limiter with nothing used.
    pub fn new(rate: &Rate, clock: Clock) -> Self {
        Self::build(rate, clock, None, None)
    }

    /// This new limiter, with its keys counting against `account`.
    pub(crate) fn charged_to(mut self, account: Option<&Arc<KeyAccount>>) -> Self {
        self.meters.charge_to(account);
        self
    }

    pub(crate) fn drop_idle_keys(&self) {
        self.meters.drop_idle_keys(self.clock.now());
    }

    /// A limiter for an edited rule, in which what this one has used stays used.
    pub(crate) fn changed_to(&self, rate: &Rate) -> Self {
        // Under a long period, a takeover of hours ago would still leave every new key short.
        Self::build(rate, self.clock.clone(), Some(&self.meters), self.emptied_at.filter(|_| !rate.is_quota()))
    }

    /// Takes all the permits asked for, or none.
    #[inline]
    pub fn take(&self, demand: Demand) -> Result<Grant, Denied> {
        self.take_at(demand, self.clock.now())
    }

    /// Undoes a [`Limiter::take`] of `demand` whose permits went unused.
    pub fn give_back(&self, demand: Demand, grant: Grant) {
        self.with(demand.key, self.clock.now(), |meter| meter.give_back(demand.cost, grant.receipt));
    }

    /// Counts permits that were used elsewhere, whether or not they fit.
    pub(crate) fn charge(&self, key: Option<&str>, permits: f64) {
        let now = self.clock.now();
        self.with(key, now, |meter| meter.charge(permits, now));
    }

    #[inline]
    pub(crate) fn take_at(&self, demand: Demand, now: u64) -> Result<Grant, Denied> {
        self.with(demand.key, now, |meter| meter.take(&demand, now))
    }

    /// The permits in use under the busiest key, or under none if that is more.
    pub(crate) fn most_used(&self, now: u64) -> f64 {
        let mut most = self.meters.shared.used(now);
        self.meters.each_busy_key(now, |_, meter| most = most.max(meter.used(now)));
        most
    }

    /// Whether `demand` would be granted.
    pub(crate) fn peek(&self, demand: Demand, now: u64) -> Result<(), Denied> {
        self.with(demand.key, now, |meter| meter.peek(&demand, now))
    }

    #[inline]
    pub(crate) fn with<T>(&self, key: Option<&str>, now: u64, act: impl FnOnce(&Meter) -> T) -> T {
        self.meters.with(key, now, || self.new_meter(), act)
    }

    fn new_meter(&self) -> Meter {
        Meter::new(&self.rate, self.rate.limit.0, &self.clock).emptied(self.emptied_at)
    }

    fn build(rate: &Rate, clock: Clock, old: Option<&Counters<Meter>>, emptied_at: Option<u64>) -> Self {
        let now = clock.now();
        let meters = Counters::new(&rate.counting, rate.limit.0, old, now, |limit, old| {
            let meter = Meter::new(rate, limit, &clock).emptied(emptied_at.filter(|_| old.is_none()));
            old.inspect(|old| meter.inherit(old, now));
            meter
        });
        Self { meters, rate: rate.clone(), clock, emptied_at }
    }
}
