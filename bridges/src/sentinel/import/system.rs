//! System rules, which guard all inbound calls of a process together.

use floodwall_guard::rule::WHOLE_PROCESS;

use super::Parts;
use super::draft::{Draft, Omission, SECOND_MS};
use crate::sentinel::file::Entry;

/// Each threshold that is set becomes a rule of its own.
pub fn java(entry: &Entry) -> Parts {
    type Convert = fn(f64) -> Result<Draft, Omission>;
    let thresholds: [(&str, Convert); 5] = [
        ("qps", |qps| Ok(inbound(Draft::window(qps, SECOND_MS)))),
        ("maxThread", |threads| {
            let note = "Sentinel refuses once more than `maxThread` calls are in flight, so the limit is one higher";
            Ok(inbound(Draft::in_flight(threads + 1.0)).note(note))
        }),
        ("highestCpuUsage", |share| cpu(share, false)),
        ("avgRt", |ms| Err(unmeasured("`avgRt`", ms))),
        ("highestSystemLoad", |load| Err(unmeasured("`highestSystemLoad`", load))),
    ];
    let convert = |(field, convert): (&str, Convert)| match entry.number(field) {
        Ok(threshold) => threshold.filter(|threshold| *threshold >= 0.0).map(convert),
        Err(bad) => Some(Err(bad.into())),
    };
    let parts: Parts = thresholds.into_iter().filter_map(convert).collect();
    if parts.is_empty() { vec![Err(Omission::no_effect("it sets no threshold"))] } else { parts }
}

/// Go passes a call while the count without it is below the trigger.
pub fn go(entry: &Entry) -> Result<Draft, Omission> {
    let trigger = entry.amount("triggerCount")?.unwrap_or(0.0);
    match entry.choice("metricType", 4, 0)? {
        0 => Err(unmeasured("a load average", trigger)),
        1 => Err(unmeasured("a mean response time", trigger)),
        2 => Ok(inbound(Draft::in_flight(trigger.ceil())).note_if_closed(entry, "triggerCount")),
        3 => Ok(inbound(Draft::window(trigger.ceil(), SECOND_MS)).note_if_closed(entry, "triggerCount")),
        _ => cpu(trigger, entry.integer("strategy")? == Some(1)),
    }
}

fn inbound(limit: Draft) -> Draft {
    limit.with("resource", WHOLE_PROCESS)
}

fn cpu(share: f64, adaptive: bool) -> Result<Draft, Omission> {
    if share > 1.0 {
        return Err(Omission::invalid(format!("CPU use is a ratio, from 0 to 1, and cannot be {share}")));
    } else if share == 1.0 {
        return Err(Omission::no_effect("CPU use is never above 1"));
    }
    // Sentinel watches no memory, and stops shedding with its next sample.
    let draft = Draft::new("overload").with("cpu", share).with("memory", 1).with_span("cool_down", SECOND_MS);
    let note =
        "above the threshold it sheds the calls that the process has no capacity for, where Sentinel refuses all";
    Ok(draft.note_if(!adaptive, note).note("CPU use is the share of the process's own quota, not of the machine"))
}

fn unmeasured(what: &str, threshold: f64) -> Omission {
    Omission::unsupported(format!(
        "{what} of {threshold}: nothing here sheds load by that; an overload rule does so by CPU and memory"
    ))
}
