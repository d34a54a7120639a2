//! Drills, which show whether a switch's fallback still runs.

use floodwall_model::Problem;
use floodwall_switches::{Document, DrillRequest, DrillVerdict, Kind};

use crate::routing::Done;
use crate::ui::{Card, Column, Field, Page, Table, Tone, badge, empty, html, muted, row, time};
use crate::visit::Visit;

pub(super) fn card(visit: &Visit, document: &Document) -> Card {
    let start = visit.control(&visit.url_of("/switch/drill", &document.address.name), "Run a drill");
    let Some(drill) = document.describe().drill else {
        let why = "A drill degrades it on a few clients for a short time, to show that the fallback still runs.";
        return Card::new("Drill", empty("", why, "")).aside(start);
    };
    let rows = drill.clients.iter().map(|(client, verdict)| {
        let verdict = match verdict {
            DrillVerdict::Running => badge(Tone::Info, "running"),
            DrillVerdict::Exercised => badge(Tone::Good, "fallback ran"),
            DrillVerdict::NotExercised => badge(Tone::Bad, "fallback did not run"),
            DrillVerdict::Gone => badge(Tone::Warning, "disconnected"),
        };
        row![client; client.as_str(), verdict]
    });
    let outcome = drill.passed.map(|passed| {
        html![
            muted(time(drill.until)),
            if passed { badge(Tone::Good, "passed") } else { badge(Tone::Bad, "failed") },
            start
        ]
    });
    Card::new("Drill", Table::new(&[Column::text("Client"), Column::short("Result")], rows)).aside(outcome)
}

pub(super) async fn ask(visit: Visit) -> Result<Page, Problem> {
    let usual = DrillRequest::default();
    let form = visit.form("Start the drill").fields([
        Field::text("clients", "Clients").value(usual.clients).hint("Chosen at random among those that read it."),
        Field::text("duration", "Duration").value(humantime::format_duration(usual.duration)),
        Field::reason(),
    ]);
    let page = Page::new("/switches", format!("Drill {}", visit.address(Kind::Switch)?), form);
    Ok(page.lead("These clients take the fallback, for real, until the time is up."))
}

pub(super) async fn start(visit: Visit) -> Result<Done, Problem> {
    let (fields, usual) = (&visit.fields, DrillRequest::default());
    let clients = fields.optional("clients")?.unwrap_or(usual.clients);
    let request = DrillRequest { clients, duration: fields.duration("duration")?.unwrap_or(usual.duration), ..usual };
    visit
        .documents
        .start_drill(&visit.caller, &visit.address(Kind::Switch)?, &request, fields.reason()?.as_ref())
        .await?;
    Ok(Done::saying("The drill has started."))
}

pub(super) async fn end(visit: Visit) -> Result<Done, Problem> {
    visit.documents.end_drill(&visit.caller, &visit.address(Kind::Switch)?, None).await?;
    Ok(Done::saying("The drill is over."))
}
