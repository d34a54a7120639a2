//! "Limit this": a rule form that is filled from the measured traffic.

use std::time::Duration;

use floodwall_fleet::{Figures, Timeline};
use floodwall_model::{DocumentName, Name, Problem};
use floodwall_switches::Kind;

use super::{FAILING_FROM, NOW, failed, latency_or_dash, rate};
use crate::fields::Fields;
use crate::pages::rules::rule_form;
use crate::ui::figures::per_second;
use crate::ui::{Page, Url};
use crate::visit::Visit;

const LOOK_BACK: Duration = Duration::from_secs(300);
const HEADROOM: f64 = 0.75;

/// The median over the seconds that had calls, which a short incident hardly moves.
fn usual(timeline: &Timeline, measure: impl Fn(&Figures) -> Option<f64>) -> Option<f64> {
    let busy = timeline.points.iter().filter(|point| point.figures.passed > 0);
    let mut values: Vec<_> = busy.filter_map(|point| measure(&point.figures)).collect();
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied()
}

/// If calls are failing, a little less than what still succeeds: that is all the resource can bear just now.
fn bearable(timeline: &Timeline) -> Option<f64> {
    let latest = || timeline.points.iter().rev().take(NOW.as_secs() as usize).map(|point| &point.figures);
    let [passed, failures] = [|figures: &Figures| figures.passed, failed]
        .map(|calls| latest().map(|figures| calls(figures) as f64).sum::<f64>());
    (failures > FAILING_FROM * passed).then(|| HEADROOM * (passed - failures) / NOW.as_secs_f64())
}

fn free_name(visit: &Visit, resource: &str, kind: &str) -> Result<String, Problem> {
    let stem = format!("{}-{kind}", &resource[..resource.floor_char_boundary(DocumentName::MAX_BYTES - 32)]);
    let mut name = stem.clone();
    for number in 2.. {
        if !visit.document_named(Kind::Rule, &DocumentName::new(&name)?)?.exists() {
            break;
        }
        name = format!("{stem}-{number}");
    }
    Ok(name)
}

pub(super) async fn ask(visit: Visit) -> Result<Page, Problem> {
    let resource: Name = visit.fields.required("name")?;
    let timeline =
        visit.traffic.timeline(&visit.caller, &visit.namespace, &resource, LOOK_BACK, Duration::from_secs(1)).await?;
    let served = usual(&timeline, |figures| Some(figures.passed.saturating_sub(failed(figures)) as f64)).unwrap_or(0.0);
    let slowest = usual(&timeline, |figures| figures.p99_ms);
    let whole = |value: f64| value.ceil().max(1.0);
    let twice_slowest = slowest.map(|took| format!("{}ms", whole(2.0 * took))).unwrap_or_default();

    let kind = Some(visit.fields.text("kind")).filter(|kind| !kind.is_empty()).unwrap_or("rate");
    let filled =
        Url::default().with("kind", kind).with("resource", &resource).with("name", free_name(&visit, &resource, kind)?);
    let filled = match kind {
        "rate" => filled.with("limit", whole(bearable(&timeline).unwrap_or(served))).with("scope", "fleet"),
        "concurrency" => {
            filled.with("limit", whole(2.0 * served * slowest.unwrap_or(0.0) / 1e3)).with("scope", "fleet")
        }
        "breaker" if slowest.is_some() => {
            filled.with("error_ratio", 0.5).with("slow_ratio", 0.5).with("slow_after", twice_slowest)
        }
        "breaker" => filled.with("error_ratio", 0.5),
        _ => filled.with("after", twice_slowest),
    };
    let latest = timeline
        .points
        .last()
        .map(|point| rate(point.figures.passed.saturating_add(point.figures.refused), point.seconds));
    let failing =
        bearable(&timeline).map(|bearable| format!(", of which only {} succeed", per_second(bearable / HEADROOM)));
    let measured = format!(
        "{resource} gets {} now{}. It usually serves {}, with a p99 of {}.",
        per_second(latest.unwrap_or(0.0)),
        failing.unwrap_or_default(),
        per_second(served),
        latency_or_dash(slowest)
    );
    let fields = Fields::from_pairs(filled.parameters().iter().cloned());
    Ok(rule_form(Visit { path: "/rule/edit".into(), fields, ..visit }).await?.lead(measured))
}
