//! Limits as Java's flow, param-flow and gateway rules.

use floodwall_guard::rule::Counting;
use serde_json::{Value, json};
use xxhash_rust::xxh3::xxh3_64;

use super::limit::{AS_WINDOW, FIRST_ARGUMENT, KeyType, Limit, SECOND, Shape};
use super::{Converted, Format, Obstacle, millis, require};

pub fn convert(name: &str, limit: &Limit) -> Result<Converted, Obstacle> {
    let per_key = limit.counts_by(Counting::is_per_key);
    let saves_up = matches!(limit.shape, Shape::Bucket { burst } if burst > limit.count.max(1.0));
    let only_a_rate = limit.max_wait().is_some() || limit.warm_up.is_some();
    if limit.is_fleet() {
        clustered(name, limit, if per_key { param_flow(limit)? } else { flow(limit)? })
    } else if per_key {
        param_flow(limit)
    } else if only_a_rate || (limit.per == SECOND && !(saves_up && limit.is_plain())) {
        flow(limit)
    } else {
        gateway(limit)
    }
}

fn flow(limit: &Limit) -> Result<Converted, Obstacle> {
    let (count, max_wait) = (limit.per_second(), limit.max_wait());
    let others = limit.counts_by(Counting::is_per_caller);
    let caller = limit.rule.caller();
    require(!matches!(caller, Some("default" | "other")), "that caller's name is a keyword in Sentinel")?;
    let least = if limit.warm_up.is_some() { 3.0 } else { 1.0 };
    require(count == 0.0 || count >= least || max_wait.is_some(), "at so low a rate Sentinel would pass no call")?;
    let (strategy, reference) = match (limit.related(), limit.rule.via()) {
        (None, None) => (0, None),
        (related, None) => (1, related),
        (None, via) => (2, via),
        _ => return Err("a rule of Sentinel's has a related resource or an entry resource, not both"),
    };
    let mut rule = json!({
        "resource": limit.rule.resource(),
        "limitApp": caller.unwrap_or(if others { "other" } else { "default" }),
        "grade": grade(limit),
        "count": count,
        "strategy": strategy,
        "controlBehavior": u8::from(limit.warm_up.is_some()) + 2 * u8::from(max_wait.is_some()),
    });
    if let Some(reference) = reference {
        rule["refResource"] = reference.into();
    }
    if let Some(warm_up) = limit.warm_up {
        rule["warmUpPeriodSec"] = warm_up.seconds.into();
    }
    if let Some(max_wait) = max_wait {
        // Sentinel drops a rule that waits for 0 ms.
        rule["maxQueueingTimeMs"] = millis(max_wait)?.max(1).into();
    }
    let chain_of_one = strategy == 2 && (others || caller.is_some()) && max_wait.is_none();
    Ok(Converted::new(Format::JavaFlow, [rule])
        .note_if(limit.differs_from_window(), AS_WINDOW)
        .note_if(limit.warm_up.is_some_and(|it| it.cold_factor != 3.0), "Sentinel uses its process's cold factor, 3")
        .note_if(others && max_wait.is_some(), "Sentinel has the callers share one queue")
        .note_if(chain_of_one, "Sentinel counts every caller's calls in the chain against it"))
}

fn param_flow(limit: &Limit) -> Result<Converted, Obstacle> {
    let (count, seconds, burst) = limit.as_bucket()?;
    let mut items = Vec::new();
    for (key, key_type, count) in limit.key_limits()? {
        let classes: &[&str] = match key_type {
            KeyType::Text => &["java.lang.String"],
            KeyType::Integer(integer) if i32::try_from(integer).is_ok() => &["int", "long"],
            KeyType::Integer(_) => &["long"],
            KeyType::Boolean => &["boolean"],
            KeyType::Decimal => &["double", "float"],
        };
        items.extend(classes.iter().map(|class| json!({"object": key, "classType": class, "count": count})));
    }
    let rule = json!({
        "resource": limit.rule.resource(),
        "paramIdx": 0,
        "grade": grade(limit),
        "count": count,
        "durationInSec": seconds,
        "burstCount": burst,
        "controlBehavior": if limit.max_wait().is_some() { 2 } else { 0 },
        "maxQueueingTimeMs": millis(limit.max_wait().unwrap_or_default())?,
        "paramFlowItemList": items,
    });
    let notes = limit.bucket_note().filter(|_| !limit.is_fleet()).into_iter().chain([FIRST_ARGUMENT]).collect();
    Ok(Converted { format: Format::JavaParamFlow, rules: vec![rule], notes })
}

/// Only a gateway rule has a period other than a second, or a burst.
fn gateway(limit: &Limit) -> Result<Converted, Obstacle> {
    require(limit.is_plain(), "with a caller, or an entry or related resource, Sentinel counts only by the second")?;
    let (count, seconds, burst) = limit.as_bucket()?;
    let rule = json!({
        "resource": limit.rule.resource(),
        "resourceMode": 0,
        "grade": 1,
        "count": count,
        "intervalSec": seconds,
        "burst": burst,
    });
    let only = "only Sentinel's gateway adapters have such a period or burst, and they take the resource as a route ID";
    let notes = limit.bucket_note().into_iter().chain([only]).collect();
    Ok(Converted { format: Format::JavaGateway, rules: vec![rule], notes })
}

fn clustered(name: &str, limit: &Limit, mut local: Converted) -> Result<Converted, Obstacle> {
    let plain = limit.is_plain() && limit.max_wait().is_none();
    require(plain, "Sentinel's token server knows no caller, entry or related resource, pacing or warm-up")?;
    let per_key = local.format == Format::JavaParamFlow;
    let per_second = limit.per == SECOND && limit.shape != Shape::InFlight;
    require(!per_key || per_second, "for keys, Sentinel's token server counts only calls a second")?;
    let window_ms = millis(limit.per)?;
    let config: Value = json!({
        // Above 0, and small enough for JavaScript.
        "flowId": (xxh3_64(name.as_bytes()) >> 12) + 1,
        "thresholdType": 1,
        "fallbackToLocalWhenFail": true,
        "windowIntervalMs": window_ms,
        "sampleCount": if window_ms % 10 == 0 { 10 } else { 1 },
    });
    for rule in &mut local.rules {
        (rule["clusterMode"], rule["clusterConfig"]) = (true.into(), config.clone());
    }
    local.notes.push("it needs a Sentinel token server, which counts apart from Floodwall; with none, each process allows the whole limit");
    Ok(local.note_if(per_key && limit.differs_from_window(), AS_WINDOW))
}

fn grade(limit: &Limit) -> u8 {
    u8::from(limit.shape != Shape::InFlight)
}
