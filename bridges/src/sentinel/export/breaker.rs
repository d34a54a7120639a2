//! Breakers as Java's degrade rules and Go's circuit breakers: one of those for each threshold.

use floodwall_guard::Rule;
use floodwall_guard::rule::Breaker;
use serde_json::json;

use super::{Converted, Dialect, Format, Obstacle, int, millis, require, seconds};
use crate::sentinel::ratio::just_below;

/// Java's `grade` and Go's `strategy`.
const SLOW_RATIO: u8 = 0;
const ERROR_RATIO: u8 = 1;
const ERROR_COUNT: u8 = 2;

pub fn convert(dialect: Dialect, rule: &Rule, breaker: &Breaker) -> Result<Converted, Obstacle> {
    require(breaker.force.is_none(), "it is held closed, and so refuses nothing")?;
    require(rule.caller().or(rule.via()).is_none(), "Sentinel's breakers know no caller or entry resource")?;
    let thresholds =
        [(SLOW_RATIO, breaker.slow_ratio), (ERROR_RATIO, breaker.error_ratio), (ERROR_COUNT, breaker.error_count)];
    let slow_ms = millis(breaker.slow_after.as_ref().map(|after| after.get()).unwrap_or_default())?;
    let mut rules = Vec::new();
    for (measure, threshold) in thresholds.into_iter().filter_map(|(measure, threshold)| Some((measure, threshold?.0)))
    {
        let min_calls = if measure == ERROR_COUNT && breaker.min_calls.is_none() { 1 } else { breaker.min_calls() };
        let mut converted = match (dialect, measure) {
            (Dialect::Java, SLOW_RATIO) => {
                // Of Java's thresholds, only this one at 1 opens on being reached.
                let ratio = if threshold == 1.0 { threshold } else { just_below(threshold) };
                json!({"grade": measure, "count": slow_ms, "slowRatioThreshold": ratio})
            }
            (Dialect::Java, ERROR_RATIO) => json!({"grade": measure, "count": just_below(threshold)}),
            (Dialect::Java, _) => json!({"grade": measure, "count": threshold - 1.0}),
            (Dialect::Go, _) => json!({
                "strategy": measure,
                "threshold": threshold,
                "maxAllowedRtMs": slow_ms,
                "retryTimeoutMs": millis(breaker.open_for())?,
                // 0 is a single probe, while 1 lets every call through until one has come back.
                "probeNum": if breaker.probes() > 1 { breaker.probes() } else { 0 },
            }),
        };
        if dialect == Dialect::Java {
            converted["timeWindow"] = seconds(breaker.open_for()).into();
        }
        converted["resource"] = rule.resource().into();
        converted["minRequestAmount"] = int(min_calls.max(1) as f64)?.into();
        converted["statIntervalMs"] = millis(breaker.window())?.into();
        rules.push(converted);
    }
    require(!rules.is_empty(), "Sentinel does not count failures in a row")?;
    let java = dialect == Dialect::Java;
    Ok(Converted::new(if java { Format::JavaDegrade } else { Format::GoBreaker }, rules)
        .note_if(true, "Sentinel's window is fixed, and starts each period empty")
        .note_if(breaker.consecutive_failures.is_some(), "Sentinel does not count failures in a row")
        .note_if(java && breaker.probes() > 1, "Sentinel closes after one good probe")
        .note_if(java && breaker.open_for().subsec_nanos() > 0, "Sentinel stays open until the next whole second"))
}
