//! Plans: sets of switches and rules that are applied, and undone, together.

use floodwall_access::Role;
use floodwall_guard::Rule;
use floodwall_model::Problem;
use floodwall_switches::{Content, Document, Kind, Plan, Target};
use serde_json::{Value, json};

use super::documents::{Editor, document_page, under_way_badge, write_options};
use super::switches::state_badge;
use crate::Routes;
use crate::routing::{Done, action, form, page};
use crate::ui::figures::{count, counted};
use crate::ui::{Card, Column, Field, Html, Page, Table, Tone, badge, command, empty, html, muted, row, subline};
use crate::visit::Visit;

pub(super) fn routes() -> Routes {
    Routes::new()
        .route("/plans", page(list))
        .route("/plan", page(show))
        .route("/plan/edit", form(Role::Operator, ask, save))
        .route("/plan/preview", action(preview))
        .route("/plan/apply", form(Role::Operator, ask_apply, apply))
        .route("/plan/undo", form(Role::Operator, ask_undo, undo))
}

fn plan_of(document: &Document) -> Plan {
    document.live.content.as_ref().and_then(|content| content.parse().ok()).unwrap_or_default()
}

fn is_applied(document: &Document) -> bool {
    document.describe().applied_at.is_some()
}

fn steps(visit: &Visit, plan: &Plan) -> Table {
    let deleted = || Html::from(badge(Tone::Plain, "deleted"));
    let switches = plan.switches.iter().map(|(name, switch)| ("switch", name, switch.as_ref().map(state_badge)));
    let sentence = |rule: &Value| Rule::from_json_lenient(rule).ok().map(|rule| rule.to_string()).into();
    let rules = plan.rules.iter().map(|(name, rule)| ("rule", name, rule.as_ref().map(sentence)));
    let rows = switches.chain(rules).map(|(kind, name, becomes): (_, _, Option<Html>)| {
        row![&format!("{kind} {name}"); muted(kind), visit.name_link(&format!("/{kind}"), name), becomes.unwrap_or_else(deleted)]
    });
    Table::new(&[Column::short("Kind"), Column::text("Name"), Column::state("Becomes")], rows)
}

async fn list(visit: Visit) -> Result<Page, Problem> {
    const COLUMNS: &[Column] = &[
        Column::text("Plan"),
        Column::state("State"),
        Column::number("Switches").minor(),
        Column::number("Rules").minor(),
        Column::CONTROLS,
    ];
    let table = visit.paged_documents(Kind::Plan, "plans", None)?.table(COLUMNS, |document| {
        let (name, plan) = (&document.address.name, plan_of(&document));
        let (state, control) = match is_applied(&document) {
            true => (badge(Tone::Warning, "applied"), visit.control(&visit.url_of("/plan/undo", name), "Undo")),
            false => (muted("ready"), visit.control(&visit.url_of("/plan/apply", name), "Apply")),
        };
        row![name;
            html![visit.name_link("/plan", name), plan.description.map(subline)],
            html![state, under_way_badge(&document)],
            count(plan.switches.len()),
            count(plan.rules.len()),
            control,
        ]
    });
    let why = "Prepare the switches and rules for a sale or an outage now, and apply them all in one step then.";
    let start = command("echo 'switches: {reviews: {degraded: true}}' | floodwall plan put sale-day");
    let page = Page::new("/plans", "Plans", Card::new("", table.when_empty(empty("No plans yet", why, start))));
    let page = page.lead("Switches and rules that are applied, and undone, together.");
    Ok(page.controls(visit.main_control(&visit.url("/plan/edit"), "New plan")))
}

async fn show(visit: Visit) -> Result<Page, Problem> {
    let document = visit.document(Kind::Plan)?;
    let (name, plan) = (&document.address.name, plan_of(&document));
    let controls = (document.exists() && !is_applied(&document)).then(|| {
        html![
            visit.control(&visit.url_of("/plan/edit", name), "Edit"),
            visit.main_control(&visit.url_of("/plan/apply", name), "Apply")
        ]
    });
    let card =
        document.exists().then(|| Card::new("What it sets", steps(&visit, &plan)).aside(muted(plan.description)));
    document_page(&visit, &document, controls.into(), card.into())
}

async fn ask(visit: Visit) -> Result<Page, Problem> {
    let editor = Editor::open(&visit, Kind::Plan)?;
    let example = || json!({"description": "", "switches": {"reviews": {"degraded": true}}, "rules": {}});
    let content = editor.document.as_ref().and_then(|document| document.live.content.as_ref());
    let plan: Value = content.map(Content::parse).transpose()?.unwrap_or_else(example);
    let body =
        Field::lines("body", "Switches and rules", 10).value(format!("{plan:#}")).hint("As JSON. A null deletes one.");
    Ok(Page::new("/plans", editor.title(), editor.form(&visit, "Save the plan").fields([body, Field::reason()])))
}

async fn preview(visit: Visit) -> Result<Done, Problem> {
    let content = Content::checked(Kind::Plan, "", visit.fields.text("body").to_owned().into(), None);
    let plan = content.map_err(|problem| problem.in_field("body"))?.parse()?;
    Ok(Done::saying(html![Card::new("", steps(&visit, &plan)), Editor::conflict(&visit, Kind::Plan)?]))
}

async fn save(visit: Visit) -> Result<Done, Problem> {
    visit.save(Kind::Plan, visit.fields.text("body").into()).await
}

async fn ask_apply(visit: Visit) -> Result<Page, Problem> {
    let document = visit.document(Kind::Plan)?;
    let form = visit
        .form("Apply the plan")
        .hidden("revision", document.live.revision)
        .fields([Field::timer(), Field::reason()]);
    let body = html![Card::new("", steps(&visit, &plan_of(&document))), form];
    Ok(Page::new("/plans", format!("Apply {}?", document.address), body))
}

async fn apply(visit: Visit) -> Result<Done, Problem> {
    let outcome =
        visit.documents.apply_plan(&visit.caller, &visit.address(Kind::Plan)?, &write_options(&visit)?).await?;
    Ok(Done::saying(format!("The plan is applied: {} changed.", counted(outcome.changed.len(), "document"))))
}

async fn ask_undo(visit: Visit) -> Result<Page, Problem> {
    let form = visit.form("Undo the plan").field(Field::reason());
    let page = Page::new("/plans", format!("Undo {}?", visit.address(Kind::Plan)?), form);
    Ok(page.lead("What it replaced is put back, except where someone has made a change since."))
}

async fn undo(visit: Visit) -> Result<Done, Problem> {
    let outcome =
        visit.documents.undo_plan(&visit.caller, &visit.address(Kind::Plan)?, visit.fields.reason()?.as_ref()).await?;
    let left: Vec<_> = outcome.left.iter().map(|Target { kind, name }| format!("{kind} \"{name}\"")).collect();
    Ok(match left.is_empty() {
        true => Done::saying("The plan is undone."),
        false => {
            Done::saying(format!("The plan is undone, but for what was changed since: {}.", left.join(", "))).staying()
        }
    })
}
