//! What is left of the rate rules that apply to a call.

use std::sync::Arc;
use std::time::Duration;

use super::Guard;
use super::gate::{Check, Role};
use crate::Call;
use crate::rule::Kind;

/// One rate rule's count, as for a `RateLimit` header.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Quota {
    /// The rule's name.
    pub rule: Arc<str>,
    /// Its limit, or that of the call's key.
    pub limit: f64,
    /// Its period.
    pub per: Duration,
    /// The permits that such a call could take now.
    pub remaining: u64,
    /// When all permits will be back.
    pub reset_in: Duration,
}

impl Guard {
    /// The counts that `call` would take from, but for shadow rules. A fleet-wide one is as last heard.
    ///
    /// ```
    /// let guard = floodwall_guard::Guard::new();
    /// guard.load([("sms", r#"{"kind": "rate", "resource": "sms", "limit": 5, "per": "1d"}"#.parse()?)]);
    /// drop(guard.try_enter("sms"));
    /// assert_eq!(guard.quotas("sms")[0].remaining, 4);
    /// # Ok::<(), floodwall_guard::InvalidRule>(())
    /// ```
    pub fn quotas<'a>(&self, call: impl Into<Call<'a>>) -> Vec<Quota> {
        let (call, now) = (call.into(), self.0.clock.now());
        let lane = self.0.stripes.lane(call.resource);
        let steps = lane.steps.iter().filter(|step| step.role == Role::Own && (call.inbound || !step.inbound_only));
        let quotas = steps.map(|step| &step.gate).filter(|gate| !gate.rule.is_shadow()).filter_map(|gate| {
            let (Kind::Rate(rate), Some(demand)) = (gate.rule.kind(), gate.demand(&call, false)) else { return None };
            let (remaining, reset_in) = match &gate.check {
                Check::Rate(limiter) => limiter.left(demand, now),
                Check::Fleet(allowance) => allowance.left(demand, now)?,
                _ => return None,
            };
            let limit = rate.counting.limit_for(demand.key, rate.limit);
            Some(Quota { rule: gate.name.clone(), limit, per: rate.per(), remaining, reset_in })
        });
        quotas.collect()
    }
}
