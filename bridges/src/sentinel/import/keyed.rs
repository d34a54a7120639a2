//! Param-flow, gateway and hotspot rules, which Sentinel all runs as a limit for each key.

use std::collections::BTreeMap;

use serde_json::json;

use super::Siblings;
use super::cluster::Cluster;
use super::draft::{Draft, Omission, SECOND_MS};
use crate::sentinel::file::Entry;

/// What a gateway rule allows the values that its pattern does not match.
const UNMATCHED_LIMIT: f64 = 1e7;

/// A valid rule of any of the three kinds.
#[derive(Default)]
pub struct Keyed {
    /// Where Sentinel finds the key. A gateway rule may have none.
    key: Option<String>,
    in_flight: bool,
    count: f64,
    seconds: u64,
    burst: u64,
    /// Calls are paced if there is one.
    max_wait_ms: Option<u64>,
    key_limits: BTreeMap<String, f64>,
    cluster: Option<Cluster>,
    notes: Vec<String>,
}

/// A call has one key here, so of the keys that a resource's rules use, only one can be kept.
pub fn with_one_key(siblings: &Siblings, read: fn(&Entry) -> Result<Keyed, Omission>) -> Vec<Result<Draft, Omission>> {
    let rules: Vec<_> = siblings.iter().map(|entry| read(entry)).collect();
    // The shortest, and so argument 0 if there is one, whatever the order of the rules.
    let kept = rules.iter().flatten().filter_map(|rule| rule.key.clone()).min_by_key(|key| (key.len(), key.clone()));
    let convert = |rule: Result<Keyed, Omission>| match (rule?, &kept) {
        (Keyed { key: Some(key), .. }, Some(kept)) if key != *kept => Err(Omission::unsupported(format!(
            "it counts by {key}, but a call has one key here, and this resource's is {kept}: \
             guard the call under a second resource name"
        ))),
        (rule, _) => Ok(rule.draft()),
    };
    rules.into_iter().map(convert).collect()
}

pub fn param_flow(entry: &Entry) -> Result<Keyed, Omission> {
    let index = entry.integer("paramIdx")?.ok_or_else(|| Omission::invalid("`paramIdx` is missing"))?;
    let mut rule = Keyed {
        key: Some(format!("argument {index}")),
        in_flight: entry.choice("grade", 1, 1)? == 0,
        seconds: entry.at_least(1, "durationInSec", 1)?,
        burst: entry.at_least(0, "burstCount", 0)?,
        max_wait_ms: max_wait(entry, 2, "maxQueueingTimeMs", 0)?,
        ..Keyed::counting(entry, "count")?
    };
    // The token server counts only rates for keys.
    rule.cluster = Cluster::of(entry)?.filter(|_| !rule.in_flight);
    if entry.name("limitApp")?.is_some_and(|caller| caller != "default") {
        rule.notes.push("`limitApp` is ignored, as by Sentinel in a param-flow rule".into());
    }
    for item in entry.list("paramFlowItemList")? {
        let class = item.text("classType")?.unwrap_or_default();
        let key = item.text("object")?.and_then(|text| match class.trim_start_matches("java.lang.") {
            "int" | "Integer" | "long" | "Long" | "short" | "Short" | "byte" | "Byte" => integer(&text),
            "boolean" | "Boolean" => Some(text.eq_ignore_ascii_case("true").to_string()),
            _ => Some(text),
        });
        rule.add_item(key, item.number("count")?);
    }
    Ok(rule)
}

pub fn hotspot(entry: &Entry) -> Result<Keyed, Omission> {
    let in_flight = entry.choice("metricType", 1, 0)? == 0;
    let key = match entry.name("paramKey")? {
        Some(key) => format!("the attachment {key:?}"),
        None => format!("argument {}", entry.integer("paramIndex")?.unwrap_or(0)),
    };
    entry.choice("controlBehavior", 1, 0)?;
    let mut rule = Keyed {
        key: Some(key),
        in_flight,
        seconds: entry.at_least(u64::from(!in_flight), "durationInSec", 0)?,
        burst: entry.at_least(0, "burstCount", 0)?,
        max_wait_ms: max_wait(entry, 1, "maxQueueingTimeMs", 0)?,
        ..Keyed::counting(entry, "threshold")?
    };
    for item in entry.list("specificItems")? {
        let text = item.text("valStr")?.unwrap_or_default();
        let key = match item.integer("valKind")?.unwrap_or(0) {
            0 => integer(&text),
            1 | 3 => Some(text),
            2 => item.flag("valStr").ok().flatten().map(|flag| flag.to_string()),
            _ => None,
        };
        rule.add_item(key, item.number("threshold")?.or(Some(0.0)));
    }
    Ok(rule)
}

pub fn gateway(entry: &Entry) -> Result<Keyed, Omission> {
    // The dashboard keeps the interval as a number and a unit.
    let unit = [1, 60, 3600, 86_400][entry.choice("intervalUnit", 3, 0)? as usize];
    let mut rule = Keyed {
        in_flight: entry.choice("grade", 1, 1)? == 0,
        seconds: entry.at_least(1, "intervalSec", entry.at_least(1, "interval", 1)?.saturating_mul(unit))?,
        burst: entry.at_least(0, "burst", 0)?,
        max_wait_ms: max_wait(entry, 2, "maxQueueingTimeoutMs", 500)?,
        ..Keyed::counting(entry, "count")?
    };
    if entry.choice("resourceMode", 1, 0)? == 1 {
        rule.notes.push("the API group's paths are not imported: check their calls under the group's name".into());
    }
    let Some(item) = entry.object("paramItem")? else { return Ok(rule) };
    let field = || item.name("fieldName")?.ok_or_else(|| Omission::invalid("`paramItem` needs a `fieldName`"));
    rule.key = Some(match item.choice("parseStrategy", 4, 0)? {
        0 => "the client's IP".into(),
        1 => "the host of the request".into(),
        2 => format!("the header {:?}", field()?.to_ascii_lowercase()),
        3 => format!("the URL parameter {:?}", field()?),
        _ => format!("the cookie {:?}", field()?),
    });
    if let Some(pattern) = item.text("pattern")?.filter(|pattern| !pattern.is_empty()) {
        if item.choice("matchStrategy", 3, 0)? != 0 {
            return Err(Omission::unsupported(format!(
                "a key here is matched whole, not by a pattern like {pattern:?}"
            )));
        }
        rule.key_limits.insert(pattern, std::mem::replace(&mut rule.count, UNMATCHED_LIMIT));
        rule.notes.push("only the key that `pattern` names is limited; the rule's own limit is out of reach".into());
    }
    Ok(rule)
}

fn max_wait(entry: &Entry, pacing: u64, field: &str, default: u64) -> Result<Option<u64>, Omission> {
    let paced = entry.at_least(0, "controlBehavior", 0)? == pacing;
    Ok(paced.then(|| entry.at_least(0, field, default)).transpose()?)
}

fn integer(text: &str) -> Option<String> {
    text.parse::<i64>().ok().map(|number| number.to_string())
}

impl Keyed {
    fn counting(entry: &Entry, field: &str) -> Result<Self, Omission> {
        let count = entry.amount(field)?;
        let closed = count.is_none_or(|count| count > 0.0 && count < 1.0);
        let note = closed.then(|| format!("`{field}` is missing or below 1, so the limit is 0, as in Sentinel"));
        Ok(Self { count: count.unwrap_or(0.0).floor(), notes: note.into_iter().collect(), ..Self::default() })
    }

    fn add_item(&mut self, key: Option<String>, limit: Option<f64>) {
        let (Some(key), Some(limit @ 0.0..)) = (key, limit.map(f64::floor)) else {
            return self.notes.push("a key's own limit with no valid value or count is skipped, as in Sentinel".into());
        };
        if self.key_limits.insert(key.clone(), limit).is_some_and(|earlier| earlier != limit) {
            self.notes.push(format!("keys are text here, so of the limits for {key:?} the last holds, for every type"));
        }
    }

    fn draft(mut self) -> Draft {
        let mut draft = self.limit();
        if let Some(key) = &self.key {
            draft = draft.with("per_key", true).note(format!("pass {key} as the call's key; a call with none passes"));
        }
        if let Some(cluster) = &self.cluster {
            self.key_limits.values_mut().for_each(|limit| *limit = cluster.in_window(*limit));
        }
        if !self.key_limits.is_empty() {
            draft = draft.with("key_limits", json!(self.key_limits));
        }
        self.notes.into_iter().fold(draft, Draft::note)
    }

    fn limit(&self) -> Draft {
        let per_ms = self.seconds.saturating_mul(SECOND_MS);
        if self.in_flight {
            return Draft::in_flight(self.count);
        } else if let Some(cluster) = &self.cluster {
            let plain = self.seconds == 1 && self.burst == 0 && self.max_wait_ms.is_none();
            let ignored =
                "`durationInSec`, `burstCount` and `controlBehavior` are ignored, as by Sentinel's token server";
            return cluster.rate(self.count).note_if(!plain, ignored);
        } else if let Some(max_wait_ms) = self.max_wait_ms {
            return Draft::paced(self.count, per_ms, max_wait_ms);
        }
        // Sentinel's bucket refills only after a whole period, so with no burst it acts as a window.
        // A token bucket would pass twice the count in a key's first period.
        let draft = if self.burst == 0 || self.count == 0.0 {
            let note =
                "each call's permit comes back one period after it, where Sentinel returns a period's all at once";
            Draft::rate("sliding_window", self.count, per_ms).note_if(self.count > 0.0, note)
        } else {
            Draft::rate("token_bucket", self.count, per_ms)
                .with("burst", self.count + self.burst as f64)
                .note("the bucket refills evenly here, where Sentinel's refills only after a whole period")
        };
        draft.note_if(
            self.burst > 0 && !self.key_limits.is_empty(),
            "a key with its own limit gets a burst in proportion to it, where Sentinel adds the same to every key",
        )
    }
}
