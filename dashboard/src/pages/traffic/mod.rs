//! Calls to each resource, summed over the fleet.

mod readings;
mod resource;
mod suggestion;

use std::sync::Arc;
use std::time::Duration;

use floodwall_access::Role;
use floodwall_fleet::{Figures, Overview, Point, ResourceTraffic};
use floodwall_model::{Name, Problem};
use futures_util::future::join_all;

pub(crate) use self::readings::Readings;
use super::servers::silence;
use crate::Routes;
use crate::routing::page;
use crate::ui::figures::{amount, latency};
use crate::ui::{Card, Column, Element, Html, Page, Paged, Row, Series, Tone};
use crate::ui::{badge, command, empty, html, muted, row, sparkline, toned};
use crate::visit::Visit;

/// What "now" means for a figure: long enough to be steady, and short enough to show a cure.
const NOW: Duration = Duration::from_secs(5);
/// The share of errors from which a resource counts as failing.
pub(super) const FAILING_FROM: f64 = 0.05;
const SPARKLINE: Duration = Duration::from_secs(60);
const SPARKLINE_STEP: Duration = Duration::from_secs(2);
/// Each asks every server for a minute of figures.
const MOST_SPARKLINES: usize = 12;

pub(super) const COLUMNS: &[Column] = &[
    Column::text("Resource"),
    Column::short("Last minute").minor(),
    Column::number("Passed/s"),
    Column::number("Refused/s"),
    Column::number("Errors/s"),
    Column::number("p50").minor(),
    Column::number("p99").minor(),
    Column::CONTROLS.minor(),
];

pub(super) fn routes() -> Routes {
    let limit = page(async |visit: Visit| {
        visit.caller.require(Role::Operator, &visit.namespace)?;
        suggestion::ask(visit).await
    });
    Routes::new()
        .route("/traffic", page(list))
        .route("/traffic/resource", page(resource::show))
        .route("/traffic/limit", limit)
}

impl Visit {
    pub(super) async fn traffic_now(&self) -> Result<Arc<Overview>, Problem> {
        self.traffic_over(NOW).await
    }

    pub(super) fn limit_control(&self, resource: &str) -> Html {
        self.control(&self.url_of("/traffic/limit", resource), "Limit this")
    }
}

pub(super) fn rate(calls: u64, seconds: u64) -> f64 {
    calls as f64 / seconds as f64
}

pub(super) fn failed(figures: &Figures) -> u64 {
    figures.errors.saturating_add(figures.timeouts)
}

pub(super) fn latency_or_dash(milliseconds: Option<f64>) -> String {
    milliseconds.map_or_else(|| "–".into(), latency)
}

fn calls(points: &[Point]) -> Vec<Series> {
    let series = |label, tone, calls: fn(&Figures) -> u64| Series {
        label,
        tone,
        values: points.iter().map(|point| Some(rate(calls(&point.figures), point.seconds))).collect(),
    };
    vec![
        series("passed", Tone::Info, |figures| figures.passed),
        series("refused", Tone::Warning, |figures| figures.refused),
        series("errors", Tone::Bad, failed),
    ]
}

async fn last_minute(visit: &Visit, resource: &str) -> Option<Html> {
    let resource = Name::new(resource).ok()?;
    let timeline = visit.timeline(&resource, SPARKLINE, SPARKLINE_STEP).await;
    Some(sparkline(&calls(&timeline.ok()?.points)))
}

pub(super) async fn rows(visit: &Visit, items: &[&ResourceTraffic]) -> Vec<Row> {
    let sparklines: Vec<_> =
        items.iter().take(MOST_SPARKLINES).map(|item| last_minute(visit, &item.resource)).collect();
    let mut sparklines = join_all(sparklines).await.into_iter();
    let figure = |tone, calls| if calls == 0 { muted("0") } else { toned(tone, amount(rate(calls, NOW.as_secs()))) };
    let row = |ResourceTraffic { resource, figures, .. }: &ResourceTraffic| {
        let is_open = figures.breakers.values().any(|tally| tally.open + tally.half_open > 0);
        row![resource;
            html![visit.name_link("/traffic/resource", resource), " ", is_open.then(|| badge(Tone::Bad, "breaker open"))],
            sparklines.next().flatten(),
            figure(Tone::Plain, figures.passed),
            figure(Tone::Warning, figures.refused),
            figure(Tone::Bad, failed(figures)),
            latency_or_dash(figures.p50_ms),
            latency_or_dash(figures.p99_ms),
            visit.limit_control(resource),
        ]
    };
    items.iter().copied().map(row).collect()
}

/// Busiest first, by order of magnitude and then by name, so that rows do not trade places every second.
fn settle(items: &mut [ResourceTraffic]) {
    let magnitude = |item: &ResourceTraffic| item.figures.passed.saturating_add(item.figures.refused).checked_ilog10();
    items.sort_by(|a, b| (magnitude(b), &a.resource).cmp(&(magnitude(a), &b.resource)));
}

pub(super) fn no_traffic() -> Element {
    let why =
        "Calls that the SDK guards, and checks by gateways, show up here within seconds. To see it with made-up load:";
    empty("No calls just now", why, command("floodwall demo"))
}

async fn list(visit: Visit) -> Result<Page, Problem> {
    let now = visit.traffic_now().await?;
    let items: Vec<_> = now.items.iter().collect();
    let paged = Paged::new(&visit, "resources", items, |item, search| search.finds(&item.resource));
    let rows = rows(&visit, &paged.items).await;
    let table = paged.table_of(COLUMNS, rows).when_empty(no_traffic());
    let page = Page::new("/traffic", "Traffic", html![silence(&now.silent_servers), Card::new("", table)]);
    Ok(page.lead(format!("Each resource over the whole fleet, in the last {} seconds.", NOW.as_secs())))
}
