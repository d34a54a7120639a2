//! Statistics as people and dashboards read them.

use std::collections::BTreeMap;
use std::time::Duration;

use chrono::{DateTime, Utc};
use floodwall_guard::stats::{BreakerCounts, CallerCounts, Stats};
use floodwall_model::{NodeName, Problem};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::series::Sum;

pub(super) const MINUTE: u64 = 60;
pub(super) const KEPT: Duration = Duration::from_mins(15);

/// Seconds of Unix time, without `until` itself.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Span {
    pub(super) from: u64,
    pub(super) until: u64,
}

impl Span {
    pub(super) fn last(window: Duration, until: u64) -> Result<Self, Problem> {
        Ok(Self { from: until.saturating_sub(whole_seconds("window", window, KEPT)?), until })
    }

    pub(super) fn coarse(self) -> Self {
        if self.until - self.from > MINUTE { Self { from: self.from - self.from % MINUTE, ..self } } else { self }
    }

    pub(super) fn checked_step(self, step: Duration) -> Result<u64, Problem> {
        whole_seconds("step", step, Duration::from_secs(self.until - self.from))
    }
}

fn whole_seconds(field: &str, given: Duration, most: Duration) -> Result<u64, Problem> {
    if given.is_zero() || given.subsec_nanos() > 0 || given > most {
        let [given, most] = [given, most].map(humantime::format_duration);
        return Err(Problem::invalid(field, format!("must be whole seconds from 1s to {most}, not {given}")));
    }
    Ok(given.as_secs())
}

/// Calls over some stretch of time.
#[derive(Clone, Debug, Serialize, ToSchema)]
#[schema(as = TrafficFigures)]
pub struct Figures {
    /// Calls let in.
    pub passed: u64,
    /// Calls refused.
    pub refused: u64,
    /// Calls that failed, not counting timeouts.
    pub errors: u64,
    /// Calls that ran out of time.
    pub timeouts: u64,
    /// Calls in flight at the end.
    pub in_flight: u64,
    /// The median latency in milliseconds, if any call was timed.
    pub p50_ms: Option<f64>,
    /// The 99th percentile.
    pub p99_ms: Option<f64>,
    /// Refusals by rule. A switch appears as `switch:NAME`.
    pub refused_by: BTreeMap<String, u64>,
    /// What each shadow rule would have refused.
    pub shadowed_by: BTreeMap<String, u64>,
    /// Each breaker's state at the end, in the processes that had calls or in which it is not closed.
    pub breakers: BTreeMap<String, BreakerTally>,
}

/// In how many processes a breaker is in each state.
#[derive(Clone, Copy, Debug, Serialize, ToSchema)]
pub struct BreakerTally {
    /// Passing calls.
    pub closed: u64,
    /// Refusing calls.
    pub open: u64,
    /// Probing.
    pub half_open: u64,
}

/// One caller's calls.
#[derive(Clone, Copy, Debug, Serialize, ToSchema)]
pub struct CallerTally {
    /// Let in.
    pub passed: u64,
    /// Refused.
    pub refused: u64,
}

/// One resource over a whole window.
#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct ResourceTraffic {
    /// Its name.
    pub resource: String,
    /// Its calls.
    #[serde(flatten)]
    pub figures: Figures,
    /// The calls that named their caller.
    pub callers: BTreeMap<String, CallerTally>,
    /// A value for a timeout rule: twice the p99. It takes 100 timed calls.
    #[serde(with = "floodwall_model::duration")]
    #[schema(value_type = Option<String>)]
    pub suggested_timeout: Option<Duration>,
}

/// All resources that had calls in a window.
#[derive(Clone, Debug, Serialize, ToSchema)]
#[schema(as = TrafficOverview)]
pub struct Overview {
    /// When the window starts.
    pub from: DateTime<Utc>,
    /// Its length. Divide counts by this for rates.
    pub seconds: u64,
    /// The resources, busiest first.
    pub items: Vec<ResourceTraffic>,
    /// Servers that did not answer, whose clients' calls are missing.
    pub silent_servers: Vec<NodeName>,
}

/// One resource over time.
#[derive(Clone, Debug, Serialize, ToSchema)]
#[schema(as = TrafficTimeline)]
pub struct Timeline {
    /// The whole window.
    #[serde(flatten)]
    pub total: ResourceTraffic,
    /// When it starts.
    pub from: DateTime<Utc>,
    /// Its length.
    pub seconds: u64,
    /// One for each step, oldest first and with no gaps.
    pub points: Vec<Point>,
    /// Servers that did not answer, whose clients' calls are missing.
    pub silent_servers: Vec<NodeName>,
}

/// One step of a [`Timeline`].
#[derive(Clone, Debug, Serialize, ToSchema)]
#[schema(as = TrafficPoint)]
pub struct Point {
    /// When it starts.
    pub time: DateTime<Utc>,
    /// Its length. Steps lie on multiples of their length, so the first and last may be short.
    pub seconds: u64,
    /// Its calls.
    #[serde(flatten)]
    pub figures: Figures,
}

impl Figures {
    fn new(Sum { total, latest }: &Sum) -> Self {
        let milliseconds = |share| total.latency.quantile(share).map(|took| took.as_micros() as f64 / 1e3);
        let tally = |&BreakerCounts { closed, open, half_open }| BreakerTally { closed, open, half_open };
        Self {
            passed: total.passed,
            refused: total.total_refused(),
            errors: total.errors,
            timeouts: total.timeouts,
            in_flight: latest.in_flight,
            p50_ms: milliseconds(0.5),
            p99_ms: milliseconds(0.99),
            refused_by: total.refused.clone(),
            shadowed_by: total.shadowed.clone(),
            breakers: latest.breakers.iter().map(|(rule, counts)| (rule.clone(), tally(counts))).collect(),
        }
    }
}

impl ResourceTraffic {
    fn new(resource: String, sum: Sum) -> Self {
        let tally = |(caller, CallerCounts { passed, refused })| (caller, CallerTally { passed, refused });
        Self {
            resource,
            figures: Figures::new(&sum),
            suggested_timeout: sum.total.latency.suggested_timeout(),
            callers: sum.total.callers.into_iter().map(tally).collect(),
        }
    }
}

impl Overview {
    pub(super) fn new(span: Span, sums: impl Iterator<Item = (String, Sum)>, silent_servers: Vec<NodeName>) -> Self {
        let mut resources = BTreeMap::<_, Sum>::new();
        for (resource, Sum { total, latest }) in sums {
            let sum = resources.entry(resource).or_default();
            sum.total.merge(&total);
            sum.latest.merge(&latest);
        }
        let mut items: Vec<_> = resources.into_iter().map(|(name, sum)| ResourceTraffic::new(name, sum)).collect();
        items.sort_by_key(|item| std::cmp::Reverse(item.figures.passed.saturating_add(item.figures.refused)));
        Self { from: date(span.from), seconds: span.until - span.from, items, silent_servers }
    }
}

impl Timeline {
    pub(super) fn new(
        resource: &str,
        span: Span,
        step: u64,
        reported: impl Iterator<Item = (u64, Stats)>,
        silent_servers: Vec<NodeName>,
    ) -> Self {
        let mut seconds = BTreeMap::<_, Stats>::new();
        reported.for_each(|(time, stats)| seconds.entry(time).or_default().merge(&stats));
        let sum = |from: u64, until: u64| {
            let mut total = Stats::default();
            seconds.range(from..until).for_each(|(_, stats)| total.merge(stats));
            Sum { total, latest: seconds.get(&(until - 1)).cloned().unwrap_or_default() }
        };
        // Fixed edges keep a chart's points still as the window moves on.
        let starts = (span.from - span.from % step..span.until).step_by(step as usize);
        let points = starts.map(|start| (start.max(span.from), (start + step).min(span.until))).map(|(from, until)| {
            Point { time: date(from), seconds: until - from, figures: Figures::new(&sum(from, until)) }
        });
        Self {
            total: ResourceTraffic::new(resource.into(), sum(span.from, span.until)),
            from: date(span.from),
            seconds: span.until - span.from,
            points: points.collect(),
            silent_servers,
        }
    }
}

fn date(unix_time: u64) -> DateTime<Utc> {
    DateTime::UNIX_EPOCH + Duration::from_secs(unix_time)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn steps_add_up_calls_but_not_what_is_in_flight() {
        let second = |time| (time, Stats { passed: 2, in_flight: 3, ..Stats::default() });
        let from_two_servers = (103..112).chain(103..112).map(second);
        let timeline = Timeline::new("a", Span { from: 98, until: 112 }, 5, from_two_servers, Vec::new());
        let points = timeline.points.iter().map(|point| (point.seconds, point.figures.passed, point.figures.in_flight));
        assert_eq!(points.collect::<Vec<_>>(), [(2, 0, 0), (5, 8, 6), (5, 20, 6), (2, 8, 6)]);
        assert_eq!((timeline.total.figures.passed, timeline.total.figures.in_flight), (36, 6));
    }
}
