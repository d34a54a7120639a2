//! A rate or concurrency rule, in the terms that Sentinel's limits have in common.

use std::time::Duration;

use floodwall_guard::Rule;
use floodwall_guard::rule::{Algorithm, Concurrency, Counting, Rate, Scope};

use super::{Obstacle, int, require, seconds};

pub const SECOND: Duration = Duration::from_secs(1);
pub const AS_WINDOW: &str = "Sentinel counts it in a sliding window: the same rate, with no burst saved up";
pub const FIRST_ARGUMENT: &str = "Sentinel takes the call's first argument as its key";

pub struct Limit<'a> {
    pub rule: &'a Rule,
    pub count: f64,
    pub per: Duration,
    pub shape: Shape,
    pub warm_up: Option<WarmUp>,
    /// What is lost in any of Sentinel's documents.
    pub notes: Vec<&'static str>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Shape {
    InFlight,
    Sliding,
    Fixed,
    Bucket { burst: f64 },
    Paced { max_wait: Duration },
}

#[derive(Clone, Copy)]
pub struct WarmUp {
    pub seconds: u64,
    pub cold_factor: f64,
}

/// The types, beside text, that an argument may have and still print as a key.
#[derive(Clone, Copy)]
pub enum KeyType {
    Text,
    Integer(i64),
    Boolean,
    Decimal,
}

impl<'a> Limit<'a> {
    /// Refuses every call, as a breaker that is held open does.
    pub fn closed(rule: &'a Rule) -> Self {
        Self::new(rule, 0.0, Shape::Sliding)
    }

    pub fn of_concurrency(rule: &'a Rule, concurrency: &Concurrency) -> Self {
        let mut limit = Self::new(rule, concurrency.limit.0, Shape::InFlight);
        limit.notes.extend((concurrency.queue() > 0).then_some("Sentinel has no queue, and refuses at once"));
        limit
    }

    pub fn of_rate(rule: &'a Rule, rate: &Rate) -> Self {
        let count = rate.limit.0;
        let shape = match rate.algorithm() {
            Algorithm::TokenBucket => Shape::Bucket { burst: rate.burst_at(count) },
            Algorithm::LeakyBucket => Shape::Paced { max_wait: rate.max_wait() },
            Algorithm::FixedWindow => Shape::Fixed,
            Algorithm::SlidingWindow => Shape::Sliding,
        };
        let mut limit = Self { per: rate.per(), ..Self::new(rule, count, shape) };
        if let Some(period) = &rate.warm_up {
            limit.warm_up = Some(WarmUp { seconds: seconds(period.get()), cold_factor: rate.cold_factor() });
            limit.notes.push("Sentinel warms up along a curve of its own, over whole seconds");
        }
        if count == 0.0 && !limit.counts_by(Counting::is_per_key) {
            // Every way to refuse everything is the same, and this one fits every document.
            return Self::closed(rule);
        }
        limit
    }

    fn new(rule: &'a Rule, count: f64, shape: Shape) -> Self {
        let reserves = rule.kind().counting().is_some_and(|counting| counting.shares()[1] < 1.0);
        let notes = reserves.then_some("Sentinel keeps no part of the limit for high-priority calls");
        Self { rule, count, per: SECOND, shape, warm_up: None, notes: notes.into_iter().collect() }
    }

    pub fn counts_by(&self, what: fn(&Counting) -> bool) -> bool {
        self.rule.kind().counting().is_some_and(what)
    }

    pub fn related(&self) -> Option<&'a str> {
        self.rule.kind().counting()?.related.as_deref()
    }

    pub fn is_fleet(&self) -> bool {
        self.rule.scope() == Scope::Fleet
    }

    /// Whether it looks at who is calling, or on whose behalf.
    pub fn is_narrowed(&self) -> bool {
        self.rule.caller().or(self.rule.via()).is_some() || self.counts_by(Counting::is_per_caller)
    }

    /// Whether it counts all of its own resource's calls, at a rate that does not change.
    pub fn is_plain(&self) -> bool {
        !self.is_narrowed() && self.related().is_none() && self.warm_up.is_none()
    }

    pub fn per_second(&self) -> f64 {
        self.count / self.per.as_secs_f64()
    }

    pub fn max_wait(&self) -> Option<Duration> {
        if let Shape::Paced { max_wait } = self.shape { Some(max_wait) } else { None }
    }

    /// Whether Sentinel's sliding window would count it in another way.
    pub fn differs_from_window(&self) -> bool {
        matches!(self.shape, Shape::Fixed | Shape::Bucket { .. })
    }

    /// The count, the seconds and the extra burst of one of Sentinel's per-key buckets.
    pub fn as_bucket(&self) -> Result<(i32, u64, i32), Obstacle> {
        require(self.is_plain(), "Sentinel's limits for keys know no caller, entry resource or warm-up")?;
        let whole = self.count.fract() == 0.0 && self.per.subsec_nanos() == 0;
        require(whole, "Sentinel needs a whole number of calls in a whole number of seconds for this")?;
        let extra = if let Shape::Bucket { burst } = self.shape { (burst - self.count).max(0.0) } else { 0.0 };
        Ok((int(self.count)?, self.per.as_secs(), if self.count > 0.0 { int(extra)? } else { 0 }))
    }

    /// How such a bucket differs.
    pub fn bucket_note(&self) -> Option<&'static str> {
        match self.shape {
            Shape::InFlight | Shape::Paced { .. } => None,
            Shape::Bucket { burst } if burst < self.count => Some("Sentinel lets a whole period's calls come at once"),
            _ => Some("Sentinel refills it all at once, a whole period after it last did"),
        }
    }

    /// Each key's own limit, once for each type that the key may have: Sentinel tells 7 from "7".
    pub fn key_limits(&self) -> Result<Vec<(&'a str, KeyType, i32)>, Obstacle> {
        let mut items = Vec::new();
        for (key, limit) in self.rule.kind().counting().iter().flat_map(|counting| &counting.key_limits).flatten() {
            require(limit.0.fract() == 0.0, "a key's own limit is a whole number in Sentinel")?;
            let other = match key.parse::<i64>() {
                Ok(integer) => (integer.to_string() == *key).then_some(KeyType::Integer(integer)),
                Err(_) if key.parse::<bool>().is_ok() => Some(KeyType::Boolean),
                Err(_) => (key.contains('.') && key.parse::<f64>().is_ok()).then_some(KeyType::Decimal),
            };
            let limit = int(limit.0)?;
            items.extend([KeyType::Text].into_iter().chain(other).map(|key_type| (key.as_str(), key_type, limit)));
        }
        Ok(items)
    }
}
