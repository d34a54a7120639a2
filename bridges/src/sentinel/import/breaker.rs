//! Java's degrade rules, which open above a threshold, and Go's circuit breakers, which open at it as ours do.

use super::draft::{Draft, Omission, SECOND_MS};
use crate::sentinel::file::Entry;
use crate::sentinel::ratio::just_above;

pub fn java(entry: &Entry) -> Result<Draft, Omission> {
    let open_for = entry.at_least(1, "timeWindow", 0)?.saturating_mul(SECOND_MS);
    let draft =
        breaker(entry.at_least(1, "minRequestAmount", 5)?, entry.at_least(1, "statIntervalMs", 1000)?, open_for);
    let count = entry.amount("count")?.unwrap_or(0.0);
    let above =
        "Sentinel opens above a threshold and a breaker here on reaching it, so the threshold is the next value up";
    Ok(match entry.choice("grade", 2, 0)? {
        0 => {
            let threshold = ratio("slowRatioThreshold", entry.amount("slowRatioThreshold")?.unwrap_or(1.0))?;
            slow(draft, just_above(threshold), count.round() as u64).note_if(threshold < 1.0, above)
        }
        1 if count == 1.0 => return Err(Omission::no_effect("no error ratio is above 1, so it never opens")),
        1 => draft.with("error_ratio", just_above(ratio("count", count)?)).note(above),
        _ => draft.with("error_count", count.floor() + 1.0).note(above),
    })
}

pub fn go(entry: &Entry) -> Result<Draft, Omission> {
    let (window, open_for) = (entry.at_least(1, "statIntervalMs", 0)?, entry.at_least(1, "retryTimeoutMs", 0)?);
    let mut draft = breaker(entry.at_least(0, "minRequestAmount", 0)?.max(1), window, open_for);
    if let probes @ 2.. = entry.at_least(0, "probeNum", 0)? {
        draft = draft.with("probes", probes).note("probes go one at a time here, where Sentinel sends them together");
    }
    let (strategy, threshold) = (entry.choice("strategy", 2, 0)?, entry.amount("threshold")?.unwrap_or(0.0));
    let threshold = if strategy == 2 { threshold.floor() } else { ratio("threshold", threshold)? };
    if threshold == 0.0 {
        return Err(Omission::unsupported("with a `threshold` of 0 it opens even when every call is good"));
    }
    Ok(match strategy {
        0 => slow(draft, threshold, entry.at_least(0, "maxAllowedRtMs", 0)?),
        1 => draft.with("error_ratio", threshold),
        _ => draft.with("error_count", threshold),
    })
}

fn breaker(min_calls: u64, window_ms: u64, open_for_ms: u64) -> Draft {
    Draft::new("breaker")
        .with("min_calls", min_calls)
        .with_span("window", window_ms)
        .with_span("open_for", open_for_ms)
        .note("the window slides here, so bad calls on both sides of the edge of one of Sentinel's buckets add up")
}

fn slow(draft: Draft, ratio: f64, after_ms: u64) -> Draft {
    draft
        .with("slow_ratio", ratio)
        .with_span("slow_after", after_ms)
        .note("Sentinel times calls in whole milliseconds, so a call is slow here up to 1 ms sooner")
}

fn ratio(field: &str, ratio: f64) -> Result<f64, Omission> {
    if ratio > 1.0 {
        return Err(Omission::invalid(format!("`{field}` is a ratio here, from 0 to 1, and cannot be {ratio}")));
    }
    Ok(ratio)
}
