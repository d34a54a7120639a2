//! The first page: what needs attention now, and how things stand.

mod concerns;
mod hurting;

use floodwall_access::AuditFilter;
use floodwall_fleet::{Figures, Overview};
use floodwall_model::{Problem, clock};
use floodwall_registry::ServiceSummary;

use super::audit::change;
use super::traffic::{self, failed, no_traffic, rate};
use crate::Routes;
use crate::routing::page;
use crate::ui::figures::{count, counted, per_second, percent};
use crate::ui::{Card, Column, Element, Page, Table, Tone, html, link, muted, row, tile, tiles, time};
use crate::visit::Visit;

const BUSIEST_SHOWN: usize = 8;
const CHANGES_SHOWN: usize = 6;
/// Bounds how much of the trail is read for a quiet namespace.
const RECENT: chrono::TimeDelta = chrono::TimeDelta::hours(1);

pub(super) fn routes() -> Routes {
    Routes::new().route("/", page(show))
}

async fn show(visit: Visit) -> Result<Page, Problem> {
    let (now, services) = (visit.traffic_now().await?, visit.registry.services(&visit.caller, &visit.namespace)?.items);
    let (attention, headlines) = (concerns::card(&visit, &now, &services).await?, headlines(&now, &services));

    let busiest: Vec<_> = now.items.iter().take(BUSIEST_SHOWN).collect();
    let busiest = traffic::rows(&visit, &busiest).await;
    let busiest = Card::new("Busiest resources", Table::new(traffic::COLUMNS, busiest).when_empty(no_traffic()));
    let busiest = busiest.aside(link(&visit.url("/traffic"), "All traffic"));
    Ok(Page::new("/", "Overview", html![attention, headlines, busiest, recent_changes(&visit).await]))
}

fn headlines(now: &Overview, services: &[ServiceSummary]) -> Element {
    let sum = |calls: fn(&Figures) -> u64| {
        now.items.iter().map(|item| rate(calls(&item.figures), now.seconds)).sum::<f64>().abs()
    };
    let (passed, refused, errors) = (sum(|figures| figures.passed), sum(|figures| figures.refused), sum(failed));
    let share = |part: f64, whole: f64| percent(if whole > 0.0 { part / whole } else { 0.0 });
    let instances: usize = services.iter().map(|service| service.instances).sum();
    let suspect: usize = services.iter().map(|service| service.suspect).sum();
    tiles(html![
        tile("Passed", Tone::Plain, per_second(passed), format!("over {}", counted(now.items.len(), "resource"))),
        tile(
            "Refused",
            Tone::Warning.when(refused > 0.0),
            per_second(refused),
            format!("{} of calls", share(refused, passed + refused))
        ),
        tile(
            "Errors",
            Tone::Bad.when(errors > 0.0),
            per_second(errors),
            format!("{} of those passed", share(errors, passed))
        ),
        tile(
            "Instances up",
            Tone::Warning.when(suspect > 0),
            format!("{} / {}", count(instances - suspect), count(instances)),
            format!("in {}", counted(services.len(), "service"))
        ),
    ])
}

async fn recent_changes(visit: &Visit) -> Option<Card> {
    let filter = AuditFilter {
        namespace: Some(visit.namespace.clone()),
        since: Some(clock::now() - RECENT),
        limit: Some(CHANGES_SHOWN),
        ..AuditFilter::default()
    };
    let changes = visit.changes_in_time(filter).await;
    let rows = changes.iter().map(|entry| {
        let key = format!("{} {}", entry.revision, entry.act.subject);
        row![&key; change(visit, entry), entry.actor.as_str(), muted(time(entry.time))]
    });
    let table = Table::new(&[Column::text("Change"), Column::short("By").minor(), Column::short("When")], rows);
    (!changes.is_empty())
        .then(|| Card::new("Changes in the last hour", table).aside(link(&visit.url("/audit"), "Audit trail")))
}
