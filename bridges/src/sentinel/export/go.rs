//! Limits as Go's flow, isolation and hotspot rules.

use floodwall_guard::rule::Counting;
use serde_json::json;

use super::limit::{AS_WINDOW, FIRST_ARGUMENT, KeyType, Limit, Shape};
use super::{Converted, Format, Obstacle, int, millis, require};
use crate::sentinel::format::go_window_is_fixed;

pub fn convert(limit: &Limit) -> Result<Converted, Obstacle> {
    require(!limit.is_fleet(), "Sentinel for Go has no fleet-wide limits")?;
    require(!limit.is_narrowed(), "Sentinel for Go knows no callers or entry resources")?;
    if limit.counts_by(Counting::is_per_key) {
        hotspot(limit)
    } else if limit.shape == Shape::InFlight && limit.count > 0.0 {
        require(limit.related().is_none(), "Sentinel for Go cannot watch another resource's calls in flight")?;
        let rule = json!({"resource": limit.rule.resource(), "metricType": 0, "threshold": int(limit.count)?});
        Ok(Converted::new(Format::GoIsolation, [rule]))
    } else {
        // Also for no calls in flight at all, which an isolation rule cannot say.
        flow(limit)
    }
}

fn flow(limit: &Limit) -> Result<Converted, Obstacle> {
    let (mut threshold, mut interval_ms) = (limit.count, millis(limit.per)?);
    if threshold > 0.0 && threshold < 1.0 {
        // A threshold below 1 passes nothing.
        (threshold, interval_ms) = (1.0, int((f64::from(interval_ms) / threshold).round())?);
    }
    let mut rule = json!({
        "resource": limit.rule.resource(),
        "threshold": threshold,
        "statIntervalInMs": interval_ms,
        "tokenCalculateStrategy": u8::from(limit.warm_up.is_some()),
        "controlBehavior": u8::from(limit.max_wait().is_some()),
        "maxQueueingTimeMs": millis(limit.max_wait().unwrap_or_default())?,
        "relationStrategy": u8::from(limit.related().is_some()),
        "refResource": limit.related().unwrap_or_default(),
    });
    if let Some(warm_up) = limit.warm_up {
        let factor = warm_up.cold_factor;
        require(factor.fract() == 0.0 && factor > 1.0, "Sentinel's cold factor is a whole number above 1")?;
        require(threshold >= factor, "at so low a rate Sentinel would never warm up")?;
        (rule["warmUpPeriodSec"], rule["warmUpColdFactor"]) = (warm_up.seconds.into(), int(factor)?.into());
    }
    let fixed = go_window_is_fixed(interval_ms as u64);
    let counted = limit.max_wait().is_none() && limit.shape != Shape::InFlight;
    Ok(Converted::new(Format::GoFlow, [rule])
        .note_if(counted && !fixed && limit.differs_from_window(), AS_WINDOW)
        .note_if(counted && fixed && limit.shape != Shape::Fixed, "Sentinel counts this period in a fixed window"))
}

fn hotspot(limit: &Limit) -> Result<Converted, Obstacle> {
    let (threshold, seconds, burst) = limit.as_bucket()?;
    let item = |(key, key_type, threshold)| {
        let kind = match key_type {
            KeyType::Integer(_) => 0,
            KeyType::Text => 1,
            KeyType::Boolean => 2,
            KeyType::Decimal => 3,
        };
        json!({"valKind": kind, "valStr": key, "threshold": threshold})
    };
    let rule = json!({
        "resource": limit.rule.resource(),
        "metricType": u8::from(limit.shape != Shape::InFlight),
        "paramIndex": 0,
        "threshold": threshold,
        "durationInSec": seconds,
        "burstCount": burst,
        "controlBehavior": u8::from(limit.max_wait().is_some()),
        "maxQueueingTimeMs": millis(limit.max_wait().unwrap_or_default())?,
        "specificItems": Vec::from_iter(limit.key_limits()?.into_iter().map(item)),
    });
    let notes = limit.bucket_note().into_iter().chain([FIRST_ARGUMENT]).collect();
    Ok(Converted { format: Format::GoHotspot, rules: vec![rule], notes })
}
