//! Token and leaky buckets, as one generic cell rate algorithm (GCRA).
//!
//! A permit has a price in time, and the state is the instant at which all that was taken is paid
//! off. The distance from now to then is the debt. A token bucket lets the debt reach the price of a
//! burst; a leaky bucket has each call wait out the debt before it. Each atomic stands alone and
//! publishes nothing else, so relaxed ordering is enough.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use super::{Demand, Denied, Grant, Size};
use crate::Priority;
use crate::clock::{MILLISECOND, nanos};
use crate::rule::{Algorithm, Rate};

/// Ticks in a nanosecond: fine enough for millions of permits a second, and good for decades in 64 bits.
const TICKS: u64 = 16;
/// Timers cannot time a shorter wait, so a leaky bucket lets a call go this much before its turn.
const SLACK: u64 = MILLISECOND * TICKS;

pub(crate) struct Bucket {
    paid_at: AtomicU64,
    /// Ticks for a permit, when warm.
    interval: f64,
    /// The same, rounded, which spares most calls all floating point.
    unit_price: u64,
    /// The debt that each priority may run up.
    room: [u64; 3],
    max_cost: u64,
    paced: bool,
    warmth: Option<Box<Warmth>>,
}

/// Raises the price of permits until there has been traffic.
///
/// Each permit pushes `warm_until` on by twice its price while time eats it away, so full load warms
/// a bucket in one period, idleness cools it in one, and it settles at twice the traffic it sees.
struct Warmth {
    warm_until: AtomicU64,
    period: u64,
    cold_share: f64,
}

impl Warmth {
    /// From 0, cold, to 1. Debt still unpaid earns nothing yet, or one burst could warm a bucket at once.
    fn level(&self, now: u64, debt: u64) -> f64 {
        let earned = self.warm_until.load(Relaxed).saturating_sub(now).saturating_sub(debt.saturating_mul(2));
        (earned as f64 / self.period as f64).min(1.0)
    }

    fn earn(&self, price: u64, now: u64, debt: u64) {
        let most = (now + self.period).saturating_add(debt.saturating_mul(2));
        self.warm_until
            .update(Relaxed, Relaxed, |until| until.max(now).saturating_add(price.saturating_mul(2)).min(most));
    }
}

impl Bucket {
    pub fn new(rate: &Rate, limit: f64) -> Self {
        let ticks = |duration| nanos(duration).saturating_mul(TICKS);
        let interval = ticks(rate.per()) as f64 / limit;
        let paced = rate.algorithm() == Algorithm::LeakyBucket;
        let burst = rate.burst_at(limit);
        let depth = if paced { ticks(rate.max_wait()).max(SLACK) as f64 } else { burst * interval };
        let warmth = rate.warm_up.as_ref().map(|period| {
            Box::new(Warmth { warm_until: 0.into(), period: ticks(period.get()), cold_share: 1.0 / rate.cold_factor() })
        });
        Self {
            paid_at: 0.into(),
            interval,
            unit_price: (interval as u64).max(1),
            room: rate.counting.shares().map(|share| (depth * share).ceil() as u64),
            max_cost: burst as u64,
            paced,
            warmth,
        }
    }

    #[inline]
    pub fn take(&self, demand: &Demand, now: u64) -> Result<Grant, Denied> {
        let now = now * TICKS;
        let mut paid_at = self.paid_at.load(Relaxed);
        loop {
            let debt = paid_at.saturating_sub(now);
            let price = self.quote(demand, now, debt)?;
            let next = paid_at.max(now).saturating_add(price);
            match self.paid_at.compare_exchange_weak(paid_at, next, Relaxed, Relaxed) {
                Ok(_) => {
                    if let Some(warmth) = &self.warmth {
                        warmth.earn(price, now, next - now);
                    }
                    return Ok(self.grant(price, debt));
                }
                Err(moved) => paid_at = moved,
            }
        }
    }

    pub fn peek(&self, demand: &Demand, now: u64) -> Result<(), Denied> {
        self.quote(demand, now * TICKS, self.debt(now)).map(drop)
    }

    pub fn give_back(&self, price: u64) {
        self.paid_at.update(Relaxed, Relaxed, |paid_at| paid_at.saturating_sub(price));
        if let Some(warmth) = &self.warmth {
            warmth.warm_until.update(Relaxed, Relaxed, |until| until.saturating_sub(price.saturating_mul(2)));
        }
    }

    /// Adds debt, up to an empty bucket.
    pub fn charge(&self, permits: f64, now: u64) {
        let now = now * TICKS;
        let deepest = now.saturating_add(self.room[2].saturating_add(if self.paced { self.unit_price } else { 0 }));
        let price = (permits * self.interval) as u64;
        let before = self.paid_at.update(Relaxed, Relaxed, |at| at.max(now).saturating_add(price).min(deepest.max(at)));
        if let Some(warmth) = &self.warmth {
            warmth.earn(price, now, before.max(now).saturating_add(price).min(deepest) - now);
        }
    }

    pub fn used(&self, now: u64) -> f64 {
        self.debt(now) as f64 / self.interval
    }

    pub fn is_idle(&self, now: u64) -> bool {
        self.debt(now) == 0 && self.warmth.as_ref().is_none_or(|warmth| warmth.level(now * TICKS, 0) == 0.0)
    }

    pub fn inherit(&self, old: &Self, now: u64) {
        self.charge(old.used(now), now);
        if let (Some(warmth), Some(old_warmth)) = (&self.warmth, &old.warmth) {
            let earned = old_warmth.level(now * TICKS, old.debt(now)) * warmth.period as f64;
            warmth.warm_until.fetch_add(earned as u64, Relaxed);
        }
    }

    #[inline]
    fn grant(&self, price: u64, debt: u64) -> Grant {
        Grant { wait: if self.paced && debt > SLACK { debt / TICKS } else { 0 }, receipt: price }
    }

    fn debt(&self, now: u64) -> u64 {
        self.paid_at.load(Relaxed).saturating_sub(now * TICKS)
    }

    fn price(&self, permits: f64, now: u64, debt: u64) -> u64 {
        let share = |warmth: &Warmth| warmth.cold_share + (1.0 - warmth.cold_share) * warmth.level(now, debt);
        (permits * self.interval / self.warmth.as_deref().map_or(1.0, share)) as u64
    }

    /// The price of `demand`, if it may be taken on top of `debt`. With no debt, any cost that ever fits may.
    #[inline]
    fn quote(&self, demand: &Demand, now: u64, debt: u64) -> Result<u64, Denied> {
        if demand.cost > self.max_cost {
            return Err(Denied::NeverFits);
        }
        let plain = demand.cost == 1 && self.warmth.is_none();
        let price = if plain { self.unit_price } else { self.price(demand.cost as f64, now, debt) };
        let room = self.room[demand.priority as usize];
        let tolerated = match self.paced {
            false => room.saturating_sub(price),
            true if demand.may_wait => room,
            true => room.min(SLACK),
        };
        if debt <= tolerated {
            Ok(price)
        } else {
            Err(Denied::RetryAfter(Duration::from_nanos((debt - tolerated).div_ceil(TICKS))))
        }
    }
}

/// Counting in batches, for a fleet.
impl Bucket {
    pub fn size(&self, now: u64) -> Size {
        let interval = self.price(1.0, now * TICKS, self.debt(now)).max(1) as f64 / TICKS as f64;
        let spacing = if self.paced { interval as u64 } else { 0 };
        Size { capacity: self.room[2] as f64 / self.interval, largest: self.max_cost, interval, spacing, ends: None }
    }

    /// The permits within reach if the bucket is at least `ahead` deep.
    pub fn available(&self, priority: Priority, ahead: u64, now: u64) -> u64 {
        let deepened = ((ahead * TICKS) as f64 / self.room[2] as f64).max(1.0);
        let (room, debt) = ((self.room[priority as usize] as f64 * deepened) as u64, self.debt(now));
        let price = self.price(1.0, now * TICKS, debt).max(1);
        room.checked_sub(debt).map_or(0, |left| left / price + u64::from(self.paced))
    }

    /// Adds debt, even past an empty bucket.
    pub fn spend(&self, permits: f64, now: u64) -> Grant {
        let (debt, now) = (self.debt(now), now * TICKS);
        let price = self.price(permits, now, debt);
        self.paid_at.update(Relaxed, Relaxed, |at| at.max(now).saturating_add(price));
        self.warmth.iter().for_each(|warmth| warmth.earn(price, now, debt.saturating_add(price)));
        self.grant(price, debt)
    }

    pub fn refund(&self, permits: f64) {
        self.give_back((permits * self.interval) as u64);
    }

    pub fn set_used(&self, permits: f64, now: u64) {
        self.paid_at.store((now * TICKS).saturating_add((permits * self.interval) as u64), Relaxed);
    }

    /// The instant at which it is full again.
    pub fn full_at(&self) -> u64 {
        self.paid_at.load(Relaxed) / TICKS
    }

    /// Makes it full again at `instant`, or when an empty one would be if that is sooner.
    pub fn set_full_at(&self, instant: u64, now: u64) {
        let latest = (now * TICKS).saturating_add(self.room[2]).saturating_add(self.unit_price);
        self.paid_at.store(instant.saturating_mul(TICKS).min(latest), Relaxed);
    }

    pub fn empty_at(&self, instant: u64) {
        self.paid_at.store((instant * TICKS).saturating_add(if self.paced { 0 } else { self.room[2] }), Relaxed);
    }
}
