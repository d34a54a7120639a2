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
/// Servers store it, so its JSON is fixed: `{"key": "a", "full_at": 17}` or `{"lapses": [[17, 3]]}`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    /// None for the count that has no key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    /// When a bucket is full again.
    #[serde(skip_serializing_if = "Option::is_none")]
    full_at: Option<u64>,
    /// When a window's permits lapse, and how many.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    lapses: Vec<(u64, u64)>,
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
        let unix = |instant: u64| instant.saturating_add(self.clock.unix_origin()) / MILLISECOND;
        let mut add = |key: Option<&str>, meter: &Meter| {
            let (full_at, lapses) = match meter {
                Meter::Bucket(bucket) => (Some(unix(bucket.full_at())), Vec::new()),
                Meter::Window(window) => (None, window.lapses(now).into_iter().map(|(at, n)| (unix(at), n)).collect()),
            };
            usage.push(Usage { key: key.map(str::to_owned), full_at, lapses });
        };
        if !self.meters.shared.is_idle(now) {
            add(None, &self.meters.shared);
        }
        self.meters.each_busy_key(now, |key, meter| add(Some(key), meter));
        usage
    }

    /// Sets a key's count to what [`Limiter::usage`] gave, in this process or another, less what has lapsed since.
    pub fn restore(&self, usage: &Usage) {
        let now = self.clock.now();
        let instant = |unix: u64| unix.saturating_mul(MILLISECOND).saturating_sub(self.clock.unix_origin());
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
