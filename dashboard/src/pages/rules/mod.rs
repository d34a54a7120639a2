//! Limiter and breaker rules, with what each is doing now.

mod catalogue;
mod editor;

use floodwall_access::Role;
use floodwall_fleet::Overview;
use floodwall_guard::rule::Kind as RuleKind;
use floodwall_model::Problem;
use floodwall_switches::{Document, Kind};
use serde_json::Value;

pub(super) use self::editor::ask as rule_form;
use super::documents::{document_page, proof_card, recent_proofs, under_way_badge};
use super::traffic::rate;
use crate::Routes;
use crate::routing::{action, form, page};
use crate::ui::figures::{count, per_second};
use crate::ui::{Card, Column, Element, Form, Html, Page, Row, Tone};
use crate::ui::{badge, buttons, columns, command, empty, facts, html, muted, row, subline};
use crate::visit::Visit;

pub(super) const COLUMNS: &[Column] =
    &[Column::text("Rule"), Column::short("Kind").minor(), Column::state("Now"), Column::CONTROLS];

pub(super) fn routes() -> Routes {
    Routes::new()
        .route("/rules", page(list))
        .route("/rule", page(show))
        .route("/rule/edit", form(Role::Operator, editor::ask, editor::save))
        .route("/rule/preview", action(editor::preview))
        .route("/rule/amend", action(editor::amend))
}

/// What the rule called `name` has done in `traffic`.
fn effect(name: &str, traffic: &Overview) -> Html {
    let (mut refused, mut shadowed, mut open, mut processes) = (0, 0, 0, 0);
    for figures in traffic.items.iter().map(|item| &item.figures) {
        refused += figures.refused_by.get(name).unwrap_or(&0);
        shadowed += figures.shadowed_by.get(name).unwrap_or(&0);
        if let Some(tally) = figures.breakers.get(name) {
            open += tally.open + tally.half_open;
            processes += tally.open + tally.half_open + tally.closed;
        }
    }
    let rate = |calls| per_second(rate(calls, traffic.seconds));
    html![
        (open > 0).then(|| badge(Tone::Bad, format!("open on {} of {}", count(open), count(processes)))),
        (open == 0 && processes > 0).then(|| badge(Tone::Good, "closed")),
        (refused > 0).then(|| badge(Tone::Warning, format!("refusing {}", rate(refused)))),
        (shadowed > 0).then(|| badge(Tone::Info, format!("would refuse {}", rate(shadowed)))),
    ]
}

fn fields_of(document: &Document) -> Value {
    document.live.content.as_ref().and_then(|content| content.parse().ok()).unwrap_or_default()
}

fn standing(document: &Document, traffic: &Overview) -> Html {
    let fields = fields_of(document);
    html![
        (fields["shadow"] == true).then(|| badge(Tone::Plain, "shadow")),
        fields["force"].as_str().map(|state| badge(Tone::Warning, format!("forced {state}"))),
        effect(&document.address.name, traffic),
    ]
}

pub(super) fn rule_row(visit: &Visit, document: &Document, traffic: &Overview, proof: Option<Html>) -> Row {
    let (name, rule) = (&document.address.name, document.live.rule());
    row![name;
        html![visit.name_link("/rule", name), rule.map(|rule| subline(rule.to_string()))],
        rule.map(|rule| muted(rule.kind().name())),
        html![standing(document, traffic), under_way_badge(document), proof],
        visit.control(&visit.url_of("/rule/edit", name), "Edit"),
    ]
}

async fn list(visit: Visit) -> Result<Page, Problem> {
    let (paged, traffic) = (visit.paged_documents(Kind::Rule, "rules", None)?, visit.traffic_now().await?);
    let mut proofs = recent_proofs(&visit, &paged.items).await;
    let table = paged.table(COLUMNS, |rule| rule_row(&visit, &rule, &traffic, proofs.remove(&rule.address.name)));
    let start = command("echo '{kind: rate, resource: checkout, limit: 100}' | floodwall rule put checkout");
    let why = "A rule limits a resource, or stops calling one that keeps failing. Clients enforce it at once.";
    let page = Page::new("/rules", "Rules", Card::new("", table.when_empty(empty("No rules yet", why, start))));
    Ok(page.lead("Limits, breakers and timeouts.").controls(visit.main_control(&visit.url("/rule/edit"), "New rule")))
}

/// One-click changes: forcing a breaker, and letting a shadow rule act.
fn shortcuts(visit: &Visit, document: &Document, is_breaker: bool) -> Html {
    let fields = fields_of(document);
    let amend = |label, field, to| {
        let url = visit.url_of("/rule/amend", &document.address.name).with("field", field).with("to", to);
        Html::from(Form::button(url.with("revision", document.live.revision), label))
    };
    let forcing = match fields["force"].as_str() {
        _ if !is_breaker => Html::default(),
        Some(_) => amend("Stop forcing", "force", ""),
        None => html![amend("Force open", "force", "open"), amend("Force closed", "force", "closed")],
    };
    visit
        .may_edit()
        .then(|| html![forcing, (fields["shadow"] == true).then(|| amend("Enforce it", "shadow", ""))])
        .into()
}

async fn show(visit: Visit) -> Result<Page, Problem> {
    let (document, traffic) = (visit.document(Kind::Rule)?, visit.traffic_now().await?);
    let about = document.live.rule().map(|rule| {
        let now = Some(standing(&document, &traffic)).filter(|now| !now.is_empty());
        let about = facts([
            ("Does", rule.to_string().into()),
            ("Resource", visit.name_link("/traffic/resource", rule.resource())),
            ("Now", buttons(now.unwrap_or_else(|| muted("refusing nothing").into())).into()),
        ]);
        let shortcuts = shortcuts(&visit, &document, matches!(rule.kind(), RuleKind::Breaker(_)));
        let stored = Element::new("pre", format!("{:#}", fields_of(&document)));
        columns(html![Card::new("Rule", about).aside(shortcuts), Card::new("As JSON", stored)])
    });
    let edit =
        document.exists().then(|| visit.main_control(&visit.url_of("/rule/edit", &document.address.name), "Edit"));
    document_page(&visit, &document, edit.into(), html![about, proof_card(&visit, &document.address).await])
}
