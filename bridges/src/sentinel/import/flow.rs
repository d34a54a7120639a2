//! Flow rules of both dialects, and Go's isolation rules.

use std::collections::BTreeSet;

use super::Siblings;
use super::cluster::Cluster;
use super::draft::{Draft, Omission, SECOND_MS};
use crate::sentinel::file::Entry;
use crate::sentinel::format::go_window_is_fixed;

/// Each such rule repeats the list of the callers that its siblings name.
const MAX_RULES_FOR_OTHERS: usize = 16;

/// A valid flow rule of Java's.
struct Flow {
    count: f64,
    in_flight: bool,
    callers: Callers,
    traffic: Traffic,
    shaping: Shaping,
    cluster: Option<Cluster>,
}

#[derive(PartialEq)]
enum Callers {
    All,
    Named(String),
    Others,
}

/// Whose calls are counted.
#[derive(PartialEq)]
enum Traffic {
    Own,
    Related(String),
    Via(String),
}

#[derive(Default, PartialEq)]
struct Shaping {
    warm_up_seconds: Option<u64>,
    /// Calls are paced if there is one.
    max_wait_ms: Option<u64>,
}

pub fn java(siblings: &Siblings) -> Vec<Result<Draft, Omission>> {
    let flows: Vec<_> = siblings.iter().map(|entry| Flow::read(entry)).collect();
    let (mut named, mut for_others) = (BTreeSet::new(), 0);
    for flow in flows.iter().flatten() {
        match &flow.callers {
            Callers::Named(caller) if caller.trim() == caller => named.extend([caller.clone()]),
            Callers::Others => for_others += 1,
            _ => {}
        }
    }
    let convert = |(flow, entry): (Result<Flow, Omission>, &&Entry)| match flow? {
        Flow { callers: Callers::Others, .. } if for_others > MAX_RULES_FOR_OTHERS => {
            Err(Omission::unsupported(format!("a resource may have at most {MAX_RULES_FOR_OTHERS} rules for `other`")))
        }
        flow => Ok(flow.draft(&named)?.note_if_closed(entry, "count")),
    };
    flows.into_iter().zip(siblings).map(convert).collect()
}

impl Flow {
    fn read(entry: &Entry) -> Result<Self, Omission> {
        let in_flight = entry.choice("grade", 1, 1)? == 0;
        let callers = match entry.name("limitApp")?.as_deref() {
            None | Some("default") => Callers::All,
            Some("other") => Callers::Others,
            Some(caller) => Callers::Named(caller.to_owned()),
        };
        let traffic = match entry.choice("strategy", 2, 0)? {
            0 => Traffic::Own,
            1 => related(entry, callers == Callers::All)?,
            _ => Traffic::Via(reference(entry)?),
        };
        let behaviour = if in_flight { 0 } else { entry.at_least(0, "controlBehavior", 0)? };
        let shaping = Shaping {
            warm_up_seconds: matches!(behaviour, 1 | 3)
                .then(|| entry.at_least(1, "warmUpPeriodSec", 10))
                .transpose()?,
            max_wait_ms: matches!(behaviour, 2 | 3).then(|| entry.at_least(1, "maxQueueingTimeMs", 500)).transpose()?,
        };
        let count = entry.amount("count")?.unwrap_or(0.0);
        Ok(Self { count, in_flight, callers, traffic, shaping, cluster: Cluster::of(entry)? })
    }

    fn draft(self, named: &BTreeSet<String>) -> Result<Draft, Omission> {
        if let Some(cluster) = &self.cluster {
            let draft =
                if self.in_flight { cluster.scope(Draft::in_flight(self.count)) } else { cluster.rate(self.count) };
            let plain =
                self.callers == Callers::All && self.traffic == Traffic::Own && self.shaping == Shaping::default();
            let ignored = "`limitApp`, `strategy` and `controlBehavior` are ignored, as by Sentinel's token server";
            return Ok(draft.note_if(!plain, ignored));
        }
        let paced = self.shaping.max_wait_ms.is_some();
        let limit = match self.in_flight {
            true => Draft::in_flight(self.count),
            false => {
                self.shaping.draft(self.count, SECOND_MS, 3).unwrap_or_else(|| Draft::window(self.count, SECOND_MS))
            }
        };
        let draft = match (&self.callers, &self.traffic) {
            (Callers::All, _) => limit,
            (Callers::Others, Traffic::Related(_)) if !paced => {
                return Err(Omission::unsupported(
                    "a rule here cannot both watch another resource and spare named callers",
                ));
            }
            (Callers::Others, _) => {
                let draft = limit.with("per_caller", true).note_if(paced, OTHERS_PACED_APART);
                if named.is_empty() { draft } else { draft.with("except_callers", Vec::from_iter(named.clone())) }
            }
            (Callers::Named(caller), _) => limit
                .with("caller", caller.as_str())
                .note_if(caller.contains(','), "`limitApp` is one caller's name, commas and all, as in Sentinel"),
        };
        let mixes_callers = self.callers != Callers::All && matches!(self.traffic, Traffic::Via(_)) && !paced;
        Ok(self.traffic.narrow(draft, paced).note_if(mixes_callers, CHAIN_COUNTS_ALL))
    }
}

const OTHERS_PACED_APART: &str = "each other caller is paced apart here, where Sentinel has them share one queue";
const CHAIN_COUNTS_ALL: &str =
    "only a caller's own calls count against it here, where Sentinel counts all in the chain";

pub fn go(entry: &Entry) -> Result<Draft, Omission> {
    let threshold = entry.amount("threshold")?.unwrap_or(0.0);
    let per_ms = Some(entry.at_least(0, "statIntervalInMs", 0)?).filter(|ms| *ms > 0).unwrap_or(SECOND_MS);
    let traffic = if entry.choice("relationStrategy", 1, 0)? == 1 { related(entry, true)? } else { Traffic::Own };
    let paced = entry.choice("controlBehavior", 1, 0)? == 1;
    let max_wait_ms = paced.then(|| entry.at_least(0, "maxQueueingTimeMs", 0)).transpose()?;
    let warm_up_seconds = match entry.choice("tokenCalculateStrategy", 2, 0)? {
        0 => None,
        1 => Some(entry.at_least(1, "warmUpPeriodSec", 0)?),
        _ => return Err(Omission::unsupported("no limit here follows memory use; an overload rule sheds load by it")),
    };
    let cold_factor = Some(entry.at_least(0, "warmUpColdFactor", 0)?).filter(|factor| *factor > 1).unwrap_or(3);
    // Unlike Java's, Go's pacing refuses a call that costs more than the threshold.
    let limit = if threshold < 1.0 { 0.0 } else { threshold };
    let draft = match (Shaping { warm_up_seconds, max_wait_ms }).draft(limit, per_ms, cold_factor) {
        Some(shaped) => shaped,
        None if go_window_is_fixed(per_ms) => Draft::rate("fixed_window", limit.floor(), per_ms),
        None => Draft::window(limit, per_ms),
    };
    Ok(traffic.narrow(draft, paced).note_if_closed(entry, "threshold"))
}

pub fn isolation(entry: &Entry) -> Result<Draft, Omission> {
    entry.choice("metricType", 0, 0)?;
    Ok(Draft::in_flight(entry.at_least(1, "threshold", 0)? as f64))
}

fn reference(entry: &Entry) -> Result<String, Omission> {
    entry.name("refResource")?.ok_or_else(|| Omission::invalid("its strategy needs a `refResource`"))
}

fn related(entry: &Entry, for_all_callers: bool) -> Result<Traffic, Omission> {
    let related = reference(entry)?;
    let itself = entry.name("resource")?.as_ref() == Some(&related);
    Ok(if itself && for_all_callers { Traffic::Own } else { Traffic::Related(related) })
}

impl Traffic {
    fn narrow(self, draft: Draft, paced: bool) -> Draft {
        match self {
            Self::Own => draft,
            Self::Related(_) if paced => draft.note(
                "it paces the resource's own calls, as Sentinel does whatever the traffic of `refResource`; \
                 Sentinel only starts once that has been called",
            ),
            Self::Related(related) => draft.with("related", related),
            Self::Via(entry) => draft.with("via", entry).note(
                "Sentinel's entry context becomes `via`, so it applies only to calls that are made via that name",
            ),
        }
    }
}

impl Shaping {
    /// None for a limit that only refuses.
    fn draft(&self, limit: f64, per_ms: u64, cold_factor: u64) -> Option<Draft> {
        let paced = self.max_wait_ms.map(|max_wait_ms| Draft::paced(limit, per_ms, max_wait_ms));
        let Some(seconds) = self.warm_up_seconds else { return paced };
        let bucket = || {
            let stays_cold = limit > 0.0 && limit < cold_factor as f64;
            Draft::rate("token_bucket", limit, per_ms)
                .note("a token bucket can spend what it has saved, up to one more period's calls, on top of its rate")
                .note_if(
                    stays_cold,
                    "with a limit this low Sentinel never warms up and passes nothing; here calls pass",
                )
        };
        let draft = paced.unwrap_or_else(bucket).with_span("warm_up", seconds.saturating_mul(SECOND_MS));
        let draft = if cold_factor == 3 { draft } else { draft.with("cold_factor", cold_factor) };
        Some(
            draft.note(
                "it warms up between the same rates over the same time, along a straighter curve than Sentinel's",
            ),
        )
    }
}
