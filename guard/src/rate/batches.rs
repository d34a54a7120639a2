//! What a fleet needs of a count beyond single calls: batches, debts from elsewhere, and a form to store.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Demand, Grant, Limiter, Meter};
use crate::clock::MILLISECOND;
use crate::counters::Counter;
use crate::rule::Rate;
use crate::{Clock, Priority};

/// A count's dimensions. Times are in nanoseconds.
pub(crate) struct Size {
    /// The permits that it holds.
    pub capacity: f64,
    /// The highest cost that ever fits.
    pub largest: u64,
    /// The time in which it earns a permit.
    pub interval: f64,
    /// The time between two calls, if it paces them.
    pub spacing: u64,
    /// The instant at which a fixed window starts over.
    pub ends: Option<u64>,
}

/// What one key has in use. Times are Unix milliseconds, so it stays the same while the key has no calls.
///
/// Stores hold it, so its JSON is fixed: `{"key": "a", "full_at": 17}` or `{"lapses": [[17, 3]]}`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    /// None for the count that has no key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    /// When a bucket is full again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub full_at: Option<u64>,
    /// When a window's permits lapse, and how many, the earliest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub lapses: Vec<(u64, u64)>,
}

impl Usage {
    /// Whether any of it has yet to lapse at `now`.
    pub fn is_in_use(&self, now: u64) -> bool {
        self.left_at(now) != (None, &[])
    }

    /// Whether the two counts are the same from `now` on.
    pub fn is_same_as(&self, other: &Self, now: u64) -> bool {
        self.left_at(now) == other.left_at(now)
    }

    fn left_at(&self, now: u64) -> (Option<u64>, &[(u64, u64)]) {
        (self.full_at.filter(|at| *at > now), &self.lapses[self.lapses.partition_point(|(at, _)| *at <= now)..])
    }
}

impl Limiter {
    /// A limiter in which nothing is left now, under any key.
    pub(crate) fn empty(rate: &Rate, clock: Clock) -> Self {
        let now = clock.now();
        Self::build(rate, clock, None, Some(now))
    }

    /// The permits that `demand` could take, and when all will be back.
    pub(crate) fn left(&self, demand: Demand, now: u64) -> (u64, Duration) {
        self.with(demand.key, now, |meter| {
            let full_at = match meter {
                Meter::Bucket(bucket) => bucket.full_at(),
                Meter::Window(window) => window.lapses(now).last().map_or(now, |(at, _)| *at),
            };
            (meter.available(demand.priority, 0, now), Duration::from_nanos(full_at.saturating_sub(now)))
        })
    }

    /// What each busy key has in use.
    pub fn usage(&self) -> Vec<Usage> {
        let (now, mut usage) = (self.clock.now(), Vec::new());
        if !self.meters.shared.is_idle(now) {
            usage.push(self.describe(None, &self.meters.shared, now));
        }
        self.meters.each_busy_key(now, |key, meter| usage.push(self.describe(Some(key), meter, now)));
        usage
    }

    /// What `keys` have in use, busy or not, and the count that keys without one of their own share.
    pub(crate) fn usage_of<'a>(&self, keys: impl Iterator<Item = &'a str>) -> Vec<Usage> {
        let now = self.clock.now();
        let of_key = |key| {
            let found = self.meters.find(key, |meter| self.describe(Some(key), meter, now));
            found.unwrap_or_else(|| Usage { key: Some(key.into()), ..Usage::default() })
        };
        keys.map(of_key).chain([self.describe(None, &self.meters.shared, now)]).collect()
    }

    fn describe(&self, key: Option<&str>, meter: &Meter, now: u64) -> Usage {
        let unix = |instant: u64| instant.saturating_add(self.clock.unix_origin()) / MILLISECOND;
        let (full_at, lapses) = match meter {
            Meter::Bucket(bucket) => (Some(unix(bucket.full_at())), Vec::new()),
            Meter::Window(window) => (None, window.lapses(now).into_iter().map(|(at, n)| (unix(at), n)).collect()),
        };
        Usage { key: key.map(str::to_owned), full_at, lapses }
    }

    /// Sets a key's count to what [`Limiter::usage`] gave, in this process or another, less what has lapsed since.
    pub fn restore(&self, usage: &Usage) {
        let now = self.clock.now();
        let instant = |unix: u64| unix.saturating_mul(MILLISECOND).saturating_sub(self.clock.unix_origin());
        usage.key.iter().for_each(|key| self.meters.readmit(key, || self.new_meter()));
        self.with(usage.key.as_deref(), now, |meter| match meter {
            Meter::Bucket(bucket) => bucket.set_full_at(instant(usage.full_at.unwrap_or_default()), now),
            Meter::Window(window) => window.set_lapses(usage.lapses.iter().map(|(at, n)| (instant(*at), *n)), now),
        });
    }
}

impl Meter {
    pub(super) fn emptied(self, at: Option<u64>) -> Self {
        match (&self, at) {
            (Self::Bucket(bucket), Some(at)) => bucket.empty_at(at),
            (Self::Window(window), Some(at)) => window.empty_at(at),
            (_, None) => {}
        }
        self
    }

    pub fn size(&self, now: u64) -> Size {
        match self {
            Self::Bucket(bucket) => bucket.size(now),
            Self::Window(window) => window.size(now),
        }
    }

    /// The permits that may be taken now. A bucket counts as holding at least those of the time `ahead`.
    pub fn available(&self, priority: Priority, ahead: u64, now: u64) -> u64 {
        match self {
            Self::Bucket(bucket) => bucket.available(priority, ahead, now),
            Self::Window(window) => window.available(priority, now),
        }
    }

    /// Takes permits, whether or not they fit.
    pub fn spend(&self, permits: f64, now: u64) -> Grant {
        match self {
            Self::Bucket(bucket) => bucket.spend(permits, now),
            Self::Window(window) => window.spend(round_by_chance(permits), now),
        }
    }

    /// Undoes part of the [`Meter::spend`] that gave `receipt`.
    pub fn refund(&self, permits: f64, receipt: u64) {
        match self {
            Self::Bucket(bucket) => bucket.refund(permits),
            Self::Window(window) => window.give_back(permits as u64, receipt),
        }
    }

    /// Undoes a [`Meter::spend`] of just now.
    pub fn refund_latest(&self, permits: f64, now: u64) {
        match self {
            Self::Bucket(bucket) => bucket.refund(permits),
            Self::Window(window) => window.give_back(round_by_chance(permits), window.lapse_of(now)),
        }
    }

    pub fn set_used(&self, permits: f64, now: u64) {
        match self {
            Self::Bucket(bucket) => bucket.set_used(permits, now),
            Self::Window(window) => window.set_used(permits as u64, now),
        }
    }
}

/// Up or down, so that many roundings add up right.
fn round_by_chance(amount: f64) -> u64 {
    amount as u64 + u64::from(fastrand::f64() < amount.fract())
}
