//! One resource over time: its charts, who refused, who called, and what was changed meanwhile.

use std::cmp::Reverse;
use std::time::Duration;

use floodwall_access::{AuditEntry, AuditFilter};
use floodwall_fleet::{Figures, Timeline};
use floodwall_model::{Name, Problem};
use floodwall_switches::Kind;

use super::{calls, rate};
use crate::pages::audit::change;
use crate::pages::rules::{self, rule_row};
use crate::pages::servers::silence;
use crate::pages::switches;
use crate::ui::figures::{amount, count, latency, per_second};
use crate::ui::{Card, Chart, Column, Html, Mark, Page, Series, Table, Tone};
use crate::ui::{badge, columns, empty, html, muted, row, tabs, time};
use crate::visit::Visit;

/// Each with its seconds, and those of one point.
const WINDOWS: [(&str, u64, u64); 3] = [("1m", 60, 1), ("5m", 300, 5), ("15m", 900, 15)];
const MOST_MARKS: usize = 12;
/// As a share of the time axis.
const CLOSEST_MARKS: f64 = 0.025;
const MOST_ROWS: usize = 20;

pub(super) async fn show(visit: Visit) -> Result<Page, Problem> {
    let resource: Name = visit.fields.required("name")?;
    let (chosen, window, step) =
        WINDOWS.into_iter().find(|(name, ..)| *name == visit.fields.text("window")).unwrap_or(WINDOWS[0]);
    let [window, step] = [window, step].map(Duration::from_secs);
    let timeline = visit.timeline(&resource, window, step).await?;
    let filter = AuditFilter {
        namespace: Some(visit.namespace.clone()),
        since: Some(timeline.from),
        limit: Some(MOST_MARKS),
        ..AuditFilter::default()
    };
    // The trail is in the store, and the charts must outlast an outage of that.
    let changes = visit.changes_in_time(filter).await;
    let (marks, numbers) = marks(&timeline, &changes);

    let body = html![
        silence(&timeline.silent_servers),
        charts(&timeline, marks),
        defences(&visit, &resource).await?,
        columns(html![refusals(&visit, &timeline), callers(&timeline)]),
        changes_card(&visit, &changes, &numbers),
    ];
    let windows = tabs(WINDOWS.map(|(name, ..)| (name, visit.here().with("window", name), name == chosen)));
    let limit = visit.main_control(&visit.url_of("/traffic/limit", &resource), "Limit this");
    let in_flight = format!("{} in flight", count(timeline.total.figures.in_flight));
    Ok(Page::new("/traffic", &resource, body).lead(in_flight).controls(html![windows, limit]))
}

/// The marks for `changes`, and the number of each change's mark. Those too close to tell apart share one.
fn marks(timeline: &Timeline, changes: &[AuditEntry]) -> (Vec<Mark>, Vec<usize>) {
    let (mut marks, mut numbers) = (Vec::<Mark>::new(), Vec::new());
    for entry in changes.iter().rev() {
        let at = ((entry.time - timeline.from).as_seconds_f64() / timeline.seconds as f64).clamp(0.0, 1.0);
        let label = format!("{} {}", entry.act.action, entry.act.subject);
        match marks.last_mut() {
            Some(last) if at - last.at < CLOSEST_MARKS => last.label += &format!("\n{label}"),
            _ => marks.push(Mark { number: marks.len() + 1, at, label }),
        }
        numbers.insert(0, marks.len());
    }
    (marks, numbers)
}

fn charts(timeline: &Timeline, marks: Vec<Mark>) -> Html {
    let seconds = timeline.seconds;
    let took = |label, tone, measure: fn(&Figures) -> Option<f64>| Series {
        label,
        tone,
        values: timeline.points.iter().map(|point| measure(&point.figures)).collect(),
    };
    let latencies =
        vec![took("p50", Tone::Good, |figures| figures.p50_ms), took("p99", Tone::Info, |figures| figures.p99_ms)];
    html![
        Chart { title: "Calls", unit: per_second, series: calls(&timeline.points), marks: marks.clone(), seconds },
        Chart { title: "Latency", unit: latency, series: latencies, marks, seconds },
    ]
}

fn refusals(visit: &Visit, timeline: &Timeline) -> Card {
    let figures = &timeline.total.figures;
    let mut all: Vec<_> = figures.refused_by.iter().map(|(by, calls)| (by, *calls, false)).collect();
    all.extend(figures.shadowed_by.iter().map(|(by, calls)| (by, *calls, true)));
    all.sort_by_key(|(_, calls, _)| Reverse(*calls));
    let rows = all.into_iter().take(MOST_ROWS).map(|(by, calls, is_shadow)| {
        let shadow = is_shadow.then(|| badge(Tone::Info, "shadow: would have"));
        row![&format!("{by} {is_shadow}"); html![visit.refuser_link(by), " ", shadow], count(calls)]
    });
    let table = Table::new(&[Column::text("Rule or switch"), Column::number("Calls")], rows);
    Card::new("Refused by", table.when_empty(empty("", "No call was refused.", "")))
}

fn callers(timeline: &Timeline) -> Card {
    let mut callers: Vec<_> = timeline.total.callers.iter().collect();
    callers.sort_by_key(|(_, tally)| Reverse(tally.passed.saturating_add(tally.refused)));
    let rows = callers.into_iter().take(MOST_ROWS).map(|(caller, tally)| {
        let [passed, refused] = [tally.passed, tally.refused].map(|calls| amount(rate(calls, timeline.seconds)));
        row![caller; caller.as_str(), passed, refused]
    });
    let table = Table::new(&[Column::text("Caller"), Column::number("Passed/s"), Column::number("Refused/s")], rows);
    Card::new("Callers", table.when_empty(empty("", "No call named its caller.", "")))
}

fn changes_card(visit: &Visit, changes: &[AuditEntry], numbers: &[usize]) -> Option<Card> {
    let rows = changes.iter().zip(numbers).map(|(entry, number)| {
        let key = format!("{} {}", entry.revision, entry.act.subject);
        row![&key; badge(Tone::Plain, count(number)), change(visit, entry), muted(time(entry.time))]
    });
    let table = Table::new(&[Column::short("Mark"), Column::text("Change"), Column::short("When")], rows);
    (!changes.is_empty()).then(|| Card::new("Changes", table))
}

/// The rules on `resource`, and the switches named after it.
async fn defences(visit: &Visit, resource: &str) -> Result<Html, Problem> {
    let (paged, traffic) = (visit.paged_documents(Kind::Rule, "rules", Some(resource))?, visit.traffic_now().await?);
    let mut proofs = crate::pages::documents::recent_proofs(visit, &paged.items).await;
    let table = paged.table(rules::COLUMNS, |rule| rule_row(visit, &rule, &traffic, proofs.remove(&rule.address.name)));
    let degrade = switches::degrade_controls(visit, resource).await?;
    Ok(Card::new("Rules", table.when_empty(empty("", "No rule guards this resource.", ""))).aside(degrade).into())
}

impl Visit {
    /// Statistics name a switch that refused as `switch:NAME`.
    pub(in crate::pages) fn refuser_link(&self, by: &str) -> Html {
        match by.strip_prefix("switch:") {
            Some(switch) => html!["switch ", self.name_link("/switch", switch)],
            None => self.name_link("/rule", by),
        }
    }
}
