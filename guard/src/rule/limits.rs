//! Rate and concurrency rules, and what they count.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::fields::{Fields, ensure};
use super::values::{
    DAY, HOUR, MILLISECOND, amount_or, check_amount, check_count, check_names, check_ratio, check_span, span_or,
};
use super::{Amount, InvalidRule, Span, WHOLE_PROCESS};

const MAX_RATE: f64 = 1e12;
const MAX_IN_FLIGHT: f64 = 1e9;
const MAX_PERIOD: Duration = Duration::from_hours(366 * 24);
const DEFAULT_MAX_WAIT: Duration = Duration::from_millis(500);

/// How a rate is measured.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum Algorithm {
    /// Refills evenly, and saves unused permits up to `burst`.
    #[default]
    TokenBucket,
    /// Spaces calls evenly, making each wait for its turn.
    LeakyBucket,
    /// Starts a new count at each multiple of `per`.
    FixedWindow,
    /// Never passes more than the limit in any stretch of `per`.
    SlidingWindow,
}

/// A limit on calls over time.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema), schema(as = RateRule))]
#[non_exhaustive]
pub struct Rate {
    /// Permits in each `per`. 0 refuses everything.
    pub limit: Amount,
    /// The period; 1s by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub per: Option<Span>,
    /// A token bucket by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub algorithm: Option<Algorithm>,
    /// The size of a token bucket; the limit by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub burst: Option<Amount>,
    /// How long a leaky bucket may make a call wait; 500ms by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_wait: Option<Span>,
    /// How long a cold bucket takes, under full load, to reach the limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warm_up: Option<Span>,
    /// A cold bucket passes the limit divided by this; 3 by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cold_factor: Option<Amount>,
    /// What is counted.
    #[serde(flatten)]
    pub counting: Counting,
}

impl Rate {
    /// The period.
    pub fn per(&self) -> Duration {
        span_or(&self.per, Duration::from_secs(1))
    }

    /// The algorithm.
    pub fn algorithm(&self) -> Algorithm {
        self.algorithm.unwrap_or_default()
    }

    /// The most that can be taken at once under `limit`, which is the rule's or one key's.
    ///
    /// A key with a limit of its own gets a burst in proportion.
    pub fn burst_at(&self, limit: f64) -> f64 {
        match self.burst {
            Some(Amount(burst)) if self.limit.0 > 0.0 => (burst * (limit / self.limit.0)).max(1.0),
            _ => limit.max(1.0),
        }
    }

    /// The longest wait for a turn: zero but for a leaky bucket.
    pub fn max_wait(&self) -> Duration {
        let paced = self.algorithm() == Algorithm::LeakyBucket;
        if paced { span_or(&self.max_wait, DEFAULT_MAX_WAIT) } else { Duration::ZERO }
    }

    /// Whether it remembers a minute or more, so that a fleet must not lose its counts.
    pub fn is_quota(&self) -> bool {
        let bursts = if self.limit.0 > 0.0 { (self.burst_at(self.limit.0) / self.limit.0).max(1.0) } else { 1.0 };
        self.per().as_secs_f64() * bursts >= 60.0
    }

    /// How many times slower a cold bucket is.
    pub fn cold_factor(&self) -> f64 {
        amount_or(self.cold_factor, 3.0)
    }

    pub(super) fn read(fields: &mut Fields) -> Self {
        Self {
            limit: fields.required("limit"),
            per: fields.optional("per"),
            algorithm: fields.optional("algorithm"),
            burst: fields.optional("burst"),
            max_wait: fields.optional("max_wait"),
            warm_up: fields.optional("warm_up"),
            cold_factor: fields.optional("cold_factor"),
            counting: Counting::read(fields),
        }
    }

    pub(super) fn validate(&self) -> Result<(), InvalidRule> {
        check_span("per", self.per.as_ref(), MILLISECOND..=MAX_PERIOD)?;
        check_amount("burst", self.burst, 1.0..=MAX_RATE)?;
        check_span("max_wait", self.max_wait.as_ref(), Duration::ZERO..=HOUR)?;
        check_span("warm_up", self.warm_up.as_ref(), MILLISECOND..=DAY)?;
        check_amount("cold_factor", self.cold_factor, 1.0..=100.0)?;

        let [token, leaky] = [Algorithm::TokenBucket, Algorithm::LeakyBucket].map(|it| it == self.algorithm());
        ensure(token || self.burst.is_none(), "burst", "applies only to token_bucket")?;
        ensure(leaky || self.max_wait.is_none(), "max_wait", "applies only to leaky_bucket")?;
        ensure(token || leaky || self.warm_up.is_none(), "warm_up", "applies only to token_bucket and leaky_bucket")?;
        ensure(self.warm_up.is_some() || self.cold_factor.is_none(), "cold_factor", "needs `warm_up`")?;
        ensure(!leaky || self.counting.related.is_none(), "related", "cannot be paced: choose another algorithm")?;

        self.counting.validate(self.limit, |field, limit| {
            check_amount(field, Some(limit), 0.0..=MAX_RATE)?;
            if limit.0 == 0.0 {
                return Ok(());
            }
            let whole_call = token || leaky || limit.0 >= 1.0;
            ensure(whole_call, field, format_args!("a window of {limit} never fits a call: lengthen `per` instead"))?;
            let refill = self.per().as_secs_f64() * self.burst_at(limit.0) / limit.0;
            let in_reach = refill <= 10.0 * MAX_PERIOD.as_secs_f64();
            ensure(in_reach, field, format_args!("at {limit}, the bucket would take over 10 years to fill"))
        })
    }
}

/// A limit on calls in flight: a bulkhead.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema), schema(as = ConcurrencyRule))]
#[non_exhaustive]
pub struct Concurrency {
    /// Calls at once. 0 refuses everything.
    pub limit: Amount,
    /// How many more may wait for a place; none by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queue: Option<Amount>,
    /// How long they may wait; 500ms by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_wait: Option<Span>,
    /// What is counted.
    #[serde(flatten)]
    pub counting: Counting,
}

impl Concurrency {
    /// How many calls may wait.
    pub fn queue(&self) -> usize {
        amount_or(self.queue, 0.0) as usize
    }

    /// The longest wait in the queue.
    pub fn max_wait(&self) -> Duration {
        span_or(&self.max_wait, DEFAULT_MAX_WAIT)
    }

    pub(super) fn read(fields: &mut Fields) -> Self {
        Self {
            limit: fields.required("limit"),
            queue: fields.optional("queue"),
            max_wait: fields.optional("max_wait"),
            counting: Counting::read(fields),
        }
    }

    pub(super) fn validate(&self) -> Result<(), InvalidRule> {
        check_count("queue", self.queue, 0.0..=100_000.0)?;
        check_span("max_wait", self.max_wait.as_ref(), MILLISECOND..=HOUR)?;
        ensure(self.queue() > 0 || self.max_wait.is_none(), "max_wait", "needs a `queue` to wait in")?;
        ensure(self.queue() == 0 || self.counting.related.is_none(), "queue", "cannot be combined with `related`")?;
        self.counting.validate(self.limit, |field, limit| check_count(field, Some(limit), 0.0..=MAX_IN_FLIGHT))
    }
}

/// The fields that rate and concurrency rules share.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Counting {
    /// Counts each key apart. A call with no key is not limited.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub per_key: Option<bool>,
    /// Keys with a limit of their own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key_limits: Option<BTreeMap<String, Amount>>,
    /// Counts each caller apart. A call that names no caller is not limited.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub per_caller: Option<bool>,
    /// Callers that `per_caller` leaves alone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub except_callers: Option<Vec<String>>,
    /// How many busy keys or callers are counted apart, 100,000 by default. The rest share one count.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_keys: Option<Amount>,
    /// Counts this other resource's calls, and refuses the rule's own while those are at the limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub related: Option<String>,
    /// How much of the limit may be in use for a low-priority call to pass; 0.8 of the normal share by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub low_priority_share: Option<Amount>,
    /// The same for a normal call, 1 by default. The rest is kept for high-priority calls.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub normal_priority_share: Option<Amount>,
}

impl Counting {
    /// Whether each key is counted apart.
    pub fn is_per_key(&self) -> bool {
        self.per_key == Some(true)
    }

    /// Whether each caller is counted apart.
    pub fn is_per_caller(&self) -> bool {
        self.per_caller == Some(true)
    }

    /// How many keys or callers are counted apart.
    pub fn max_keys(&self) -> usize {
        amount_or(self.max_keys, 100_000.0) as usize
    }

    /// The limit for `key`, where `limit` is the rule's.
    pub(crate) fn limit_for(&self, key: Option<&str>, limit: Amount) -> f64 {
        key.and_then(|key| self.key_limits.as_ref()?.get(key)).unwrap_or(&limit).0
    }

    /// The shares of the limit open to low, normal and high priority.
    pub fn shares(&self) -> [f64; 3] {
        let normal = amount_or(self.normal_priority_share, 1.0);
        [amount_or(self.low_priority_share, 0.8 * normal), normal, 1.0]
    }

    fn read(fields: &mut Fields) -> Self {
        Self {
            per_key: fields.optional("per_key"),
            key_limits: fields.optional("key_limits"),
            per_caller: fields.optional("per_caller"),
            except_callers: fields.optional("except_callers"),
            max_keys: fields.optional("max_keys"),
            related: fields.optional("related"),
            low_priority_share: fields.optional("low_priority_share"),
            normal_priority_share: fields.optional("normal_priority_share"),
        }
    }

    fn validate(
        &self,
        limit: Amount,
        check_limit: impl Fn(&str, Amount) -> Result<(), InvalidRule>,
    ) -> Result<(), InvalidRule> {
        check_limit("limit", limit)?;
        check_names("key_limits", self.key_limits.iter().flat_map(BTreeMap::keys))?;
        for (key, limit) in self.key_limits.iter().flatten() {
            check_limit(&format!("key_limits.{key}"), *limit)?;
        }
        check_names("except_callers", self.except_callers.iter().flatten())?;
        check_names("related", &self.related)?;
        check_count("max_keys", self.max_keys, 1.0..=1e7)?;
        check_ratio("low_priority_share", self.low_priority_share)?;
        check_ratio("normal_priority_share", self.normal_priority_share)?;

        let (per_key, per_caller, [low, normal, _]) = (self.is_per_key(), self.is_per_caller(), self.shares());
        ensure(!(per_key && per_caller), "per_caller", "cannot be combined with `per_key`")?;
        ensure(per_key || self.key_limits.is_none(), "key_limits", "needs `\"per_key\": true`")?;
        ensure(per_caller || self.except_callers.is_none(), "except_callers", "needs `\"per_caller\": true`")?;
        ensure(per_key || per_caller || self.max_keys.is_none(), "max_keys", "needs `per_key` or `per_caller`")?;
        ensure(!(per_key || per_caller) || self.related.is_none(), "related", "cannot be counted per key or caller")?;
        ensure(self.related.as_deref() != Some(WHOLE_PROCESS), "related", "must be one resource, not \"*\"")?;
        ensure(low <= normal, "low_priority_share", "must not be above `normal_priority_share`")
    }
}
