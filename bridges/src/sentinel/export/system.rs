//! Overload rules, and limits on all inbound calls, as system rules.

use floodwall_guard::rule::{Counting, Overload};
use serde_json::json;

use super::limit::{AS_WINDOW, Limit, SECOND, Shape};
use super::{Converted, Dialect, Format, Obstacle, int, require};

pub fn overload(dialect: Dialect, overload: &Overload) -> Result<Converted, Obstacle> {
    let cpu = overload.cpu();
    require(cpu < 1.0, "Sentinel does not shed load by memory")?;
    let converted = match dialect {
        Dialect::Java => Converted::new(Format::JavaSystem, [json!({"highestCpuUsage": cpu})])
            .note_if(true, "above the threshold Sentinel refuses every inbound call, not only the excess"),
        Dialect::Go => Converted::new(Format::GoSystem, [json!({"metricType": 4, "triggerCount": cpu, "strategy": 1})]),
    };
    Ok(converted
        .note_if(overload.memory() < 1.0, "Sentinel watches only the CPU, not memory")
        .note_if(overload.cool_down() != SECOND, "Sentinel has no cool-down, and samples the CPU each second"))
}

pub fn limit(dialect: Dialect, limit: &Limit) -> Result<Converted, Obstacle> {
    let plain = limit.is_plain() && !limit.is_fleet() && !limit.counts_by(Counting::is_per_key);
    let per_second = limit.per == SECOND && limit.max_wait().is_none() && (limit.count == 0.0 || limit.count >= 1.0);
    require(
        plain && per_second,
        "over all inbound calls, Sentinel limits only a process's calls a second or in flight",
    )?;
    let (count, in_flight) = (limit.count.floor(), limit.shape == Shape::InFlight);
    let (format, rule) = match dialect {
        // Sentinel lets one more in than `maxThread`.
        Dialect::Java if in_flight && count > 0.0 => (Format::JavaSystem, json!({"maxThread": int(count)? - 1})),
        Dialect::Java => (Format::JavaSystem, json!({"qps": count})),
        Dialect::Go => (
            Format::GoSystem,
            json!({"metricType": if in_flight { 2 } else { 3 }, "triggerCount": count, "strategy": -1}),
        ),
    };
    Ok(Converted::new(format, [rule]).note_if(limit.differs_from_window(), AS_WINDOW))
}
