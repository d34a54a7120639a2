//! Which resources are in trouble, judged from their traffic.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::time::Duration;

use floodwall_fleet::{Figures, Overview};
use floodwall_model::Problem;

use super::concerns::Concern;
use crate::pages::switches::degrade_controls;
use crate::pages::traffic::{FAILING_FROM, failed, rate};
use crate::ui::figures::{count, latency, per_second, percent};
use crate::ui::{Html, Tone, button, html};
use crate::visit::Visit;

/// Fewer failures than this make no ratio.
const FEWEST_FAILURES: u64 = 3;
/// Slow is a median this many times the usual one, and at least [`SLOW_FROM_MS`].
const SLOW_TIMES: f64 = 3.0;
const SLOW_FROM_MS: f64 = 50.0;
const USUAL_OVER: Duration = Duration::from_mins(15);
const MOST_SHOWN: usize = 8;

/// What is wrong with a resource, the worst first.
fn symptoms(visit: &Visit, figures: &Figures, seconds: u64, usual_ms: Option<f64>) -> Vec<(Tone, Html)> {
    let mut found = Vec::new();
    for (rule, tally) in figures.breakers.iter().filter(|(_, tally)| tally.open + tally.half_open > 0) {
        let (open, all) = (tally.open + tally.half_open, tally.open + tally.half_open + tally.closed);
        found.push((
            Tone::Bad,
            html![
                "has breaker ",
                visit.name_link("/rule", rule),
                format!(" open on {} of {}", count(open), count(all))
            ],
        ));
    }
    let share = (failed(figures) as f64 / figures.passed.max(1) as f64).min(1.0);
    if failed(figures) >= FEWEST_FAILURES && share >= FAILING_FROM {
        found.push((Tone::Bad, format!("is failing {} of its calls", percent(share)).into()));
    }
    if let Some((now, usual)) =
        figures.p50_ms.zip(usual_ms).filter(|(now, usual)| *now >= SLOW_FROM_MS.max(SLOW_TIMES * usual))
    {
        found.push((Tone::Bad, format!("is slow: {} a call, up from {}", latency(now), latency(usual)).into()));
    }
    // A degraded switch refuses on purpose, and has a line of its own.
    let by_rules =
        figures.refused_by.iter().filter(|(by, _)| !by.starts_with("switch:") && !figures.breakers.contains_key(*by));
    if let Some((by, calls)) = by_rules.max_by_key(|(_, calls)| **calls) {
        found.push((
            Tone::Warning,
            html![format!("is refusing {} by rule ", per_second(rate(*calls, seconds))), visit.refuser_link(by)],
        ));
    }
    found
}

/// The worst of them, and how many more there are.
pub(super) async fn concerns(visit: &Visit, now: &Overview) -> Result<(Vec<Concern>, usize), Problem> {
    let mut usual_ms = HashMap::new();
    if now.items.iter().any(|item| item.figures.p50_ms >= Some(SLOW_FROM_MS)) {
        let earlier = visit.traffic_over(USUAL_OVER).await?;
        usual_ms.extend(earlier.items.iter().filter_map(|item| Some((item.resource.clone(), item.figures.p50_ms?))));
    }
    let judged = now.items.iter().map(|item| {
        (item.resource.as_str(), symptoms(visit, &item.figures, now.seconds, usual_ms.get(&item.resource).copied()))
    });
    let mut hurting: Vec<_> = judged.filter(|(_, symptoms)| !symptoms.is_empty()).collect();
    hurting.sort_by_key(|(_, symptoms)| symptoms[0].0);
    let left_out = hurting.len().saturating_sub(MOST_SHOWN);
    hurting.truncate(MOST_SHOWN);
    // The cause of an incident tends to show more symptoms than its callers do.
    hurting.sort_by_key(|(resource, symptoms)| (Reverse(symptoms.len()), *resource));

    let mut concerns = Vec::new();
    for (resource, symptoms) in hurting {
        let tone = symptoms[0].0;
        let joined =
            symptoms.into_iter().enumerate().map(|(at, (_, text))| html![if at == 0 { " " } else { ", and " }, text]);
        let message = html![visit.name_link("/traffic/resource", resource), joined.collect::<Html>(), "."];
        let chart = button(&visit.url_of("/traffic/resource", resource), "Charts");
        let cure = html![degrade_controls(visit, resource).await?, visit.limit_control(resource), chart];
        concerns.push(Concern::new(tone, format!("resource {resource}"), message, cure));
    }
    Ok((concerns, left_out))
}
