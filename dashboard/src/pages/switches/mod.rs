//! Degradation switches.

mod drills;
mod forms;

use std::sync::Arc;

use floodwall_access::Role;
use floodwall_model::{DocumentName, Problem};
use floodwall_switches::{Document, Kind, Page as Part, Percent, Switch, Usage};

use super::documents::{WHOLE, document_page, proof_card, recent_proofs, under_way_badge};
use crate::Routes;
use crate::routing::{action, form, page};
use crate::ui::{Card, Column, Form, Html, Page, Paged, Tone};
use crate::ui::{badge, buttons, columns, command, empty, facts, html, muted, row, subline, time};
use crate::visit::Visit;

pub(super) fn routes() -> Routes {
    Routes::new()
        .route("/switches", page(list))
        .route("/switch", page(show))
        .route("/switch/toggle", action(forms::toggle))
        .route("/switch/edit", form(Role::Operator, forms::ask, forms::save))
        .route("/switch/drill", form(Role::Operator, drills::ask, drills::start))
        .route("/switch/end-drill", action(drills::end))
}

/// One that was never written is not degraded.
pub(super) fn state_of(document: &Document) -> Switch {
    document.live.content.as_ref().and_then(|content| content.parse().ok()).unwrap_or_default()
}

pub(super) fn state_badge(switch: &Switch) -> Html {
    match switch.share() {
        Percent::NONE => muted("normal"),
        Percent::ALL => badge(Tone::Warning, "degraded"),
        share => badge(Tone::Warning, format!("degraded for {share}%")),
    }
    .into()
}

/// It says which state it wants, so that two people who press it at once do not cancel out.
pub(super) fn toggle_control(visit: &Visit, name: &str, is_degraded: bool) -> Html {
    let toggle =
        || Form::toggle(visit.url_of("/switch/toggle", name).with("degraded", !is_degraded), name, is_degraded);
    visit.may_edit().then(toggle).into()
}

/// The switches whose names start with `prefix`, also those that only code knows.
pub(super) async fn known(visit: &Visit, prefix: &str) -> Result<Vec<(DocumentName, Option<Usage>)>, Problem> {
    let mut all = Vec::<(DocumentName, _)>::new();
    loop {
        let part = Part { prefix, after: all.last().map_or("", |(name, _)| name), ..WHOLE };
        let listing = visit.documents.describe_all(&visit.caller, &visit.namespace, Kind::Switch, part).await?;
        all.extend(listing.items.into_iter().map(|described| (described.name, described.usage)));
        if !listing.more {
            return Ok(all);
        }
    }
}

/// Buttons for the switches that are named after `resource`, and not yet degraded.
pub(super) async fn degrade_controls(visit: &Visit, resource: &str) -> Result<Html, Problem> {
    const MOST_OFFERED: usize = 2;
    let mut controls = Vec::new();
    for (name, _) in known(visit, resource).await? {
        let is_named_after = !name[resource.len()..].starts_with(char::is_alphanumeric);
        if is_named_after && !state_of(&*visit.document_named(Kind::Switch, &name)?).degraded {
            controls.push(
                visit.control(&visit.url_of("/switch/edit", &name).with("degraded", true), &format!("Degrade {name}")),
            );
        }
    }
    Ok(controls.into_iter().take(MOST_OFFERED).collect())
}

async fn list(visit: Visit) -> Result<Page, Problem> {
    const COLUMNS: &[Column] = &[
        Column::short(""),
        Column::text("Switch"),
        Column::state("State"),
        Column::short("Last read").minor(),
        Column::short("Fallback ran").minor(),
        Column::CONTROLS,
    ];
    let with_document = |(name, usage)| Ok((visit.document_named(Kind::Switch, &name)?, usage));
    let all = known(&visit, "")
        .await?
        .into_iter()
        .map(with_document)
        .collect::<Result<Vec<(Arc<Document>, _)>, Problem>>()?;
    let paged = Paged::new(&visit, "switches", all, |(document, _), search| {
        search.finds(&document.address.name) || state_of(document).description.is_some_and(|text| search.finds(&text))
    });
    let shown: Vec<_> = paged.items.iter().map(|(document, _)| document.clone()).collect();
    let mut proofs = recent_proofs(&visit, &shown).await;
    let table = paged.table(COLUMNS, |(document, usage): (_, Option<Usage>)| {
        let (name, switch) = (&document.address.name, state_of(&document));
        let state = html![state_badge(&switch), " ", under_way_badge(&document), proofs.remove(name)];
        let about = switch.description.or((!document.exists()).then(|| "Found in code".into()));
        row![name;
            toggle_control(&visit, name, switch.degraded),
            html![visit.name_link("/switch", name), about.map(subline)],
            state,
            when(usage.map(|usage| usage.last_read)),
            when(usage.and_then(|usage| usage.last_exercised)),
            visit.control(&visit.url_of("/switch/edit", name).with("degraded", !switch.degraded), "Options"),
        ]
    });
    let start = "A switch tells your code to take its fallback. Those that code reads appear here by themselves.";
    let table = table.when_empty(empty("No switches yet", start, command("floodwall switch degrade reviews")));
    let page = Page::new("/switches", "Switches", Card::new("", table));
    let page = page.lead("A switch that is on is degraded: code takes its fallback.");
    Ok(page.controls(visit.main_control(&visit.url("/switch/edit"), "New switch")))
}

fn when(at: Option<chrono::DateTime<chrono::Utc>>) -> Html {
    muted(at.map_or_else(|| Html::from("never"), |at| time(at).into())).into()
}

async fn show(visit: Visit) -> Result<Page, Problem> {
    let document = visit.document(Kind::Switch)?;
    let (name, switch) = (&document.address.name, state_of(&document));
    let usage = known(&visit, name).await?.into_iter().find(|(other, _)| other == name).and_then(|(_, usage)| usage);
    let about = facts([
        ("State", buttons(html![toggle_control(&visit, name, switch.degraded), state_badge(&switch)]).into()),
        ("Description", switch.description.into()),
        ("Owner", switch.owner.into()),
        ("Last read", when(usage.map(|usage| usage.last_read))),
        ("Fallback ran", when(usage.and_then(|usage| usage.last_exercised))),
    ]);
    let cards = columns(html![Card::new("Switch", about), drills::card(&visit, &document)]);
    let body = html![cards, proof_card(&visit, &document.address).await];
    document_page(&visit, &document, visit.main_control(&visit.url_of("/switch/edit", name), "Edit"), body)
}
