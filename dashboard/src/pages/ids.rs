//! ID generators, the claims on their machine IDs, and the decoder.

use floodwall_access::Role;
use floodwall_idgen::{DEFAULT_GENERATOR, Generator, IssuerKind, MachineState, TakenMachine};
use floodwall_model::{Name, Problem};

use crate::Routes;
use crate::routing::{Done, action, form, page};
use crate::ui::figures::count;
use crate::ui::{Card, Column, Element, Field, Form, Html, Page, Paged, Table, Tone};
use crate::ui::{badge, button, code, command, empty, facts, html, muted, notice, row, subline, time};
use crate::visit::Visit;

pub(super) fn routes() -> Routes {
    Routes::new()
        .route("/ids", page(show))
        .route("/generator", page(show))
        .route("/ids/take", action(take))
        .route("/ids/clear-report", form(Role::Operator, ask_clear, clear))
}

fn chosen(visit: &Visit) -> Result<Name, Problem> {
    visit.fields.optional("name")?.map_or_else(|| Name::new(DEFAULT_GENERATOR), Ok)
}

async fn show(visit: Visit) -> Result<Page, Problem> {
    let name = chosen(&visit)?;
    let mut body = html![generators(&visit, &name)?, decoder(&visit, &name).await];
    // Claims name other namespaces' applications, so a bound token does not see them.
    if visit.caller.require_everywhere(Role::Viewer).is_ok() {
        body = html![body, claims(&visit, &name).await?, clock_reports(&visit)?];
    }
    let take = visit
        .caller
        .require_anywhere(Role::Service)
        .is_ok()
        .then(|| Form::button(visit.url_of("/ids/take", &name), "Take an ID"));
    Ok(Page::new("/ids", "IDs", body).lead("Snowflake IDs, and who may issue them.").controls(take))
}

fn generators(visit: &Visit, chosen: &Name) -> Result<Card, Problem> {
    const COLUMNS: &[Column] = &[
        Column::text("Generator"),
        Column::number("Free machine IDs"),
        Column::number("IDs a second, each").minor(),
        Column::short("Lasts until").minor(),
    ];
    let all = visit.ids.generators(&visit.caller)?;
    let rows = all.iter().map(|Generator { name, layout, last_date, peak_rate, machines, free_machines }| {
        let tag = if layout.tag_bits > 0 { format!("{} of tag, ", layout.tag_bits) } else { String::new() };
        let bits = format!(
            "{} bits of time, {tag}{} of machine, {} of sequence",
            layout.time_bits, layout.machine_bits, layout.sequence_bits
        );
        let shown = (all.len() > 1 && name == chosen).then(|| badge(Tone::Info, "shown below"));
        row![name;
            html![visit.name_link("/ids", name), " ", shown, subline(bits)],
            html![count(free_machines), muted(format!(" / {}", count(machines)))],
            count(peak_rate),
            last_date.format("%F").to_string(),
        ]
    });
    Ok(Card::new("", Table::new(COLUMNS, rows)))
}

async fn decoder(visit: &Visit, generator: &Name) -> Card {
    let typed = visit.fields.text("id").trim();
    let decoded = async {
        let id = typed.parse().map_err(|why| Problem::invalid("id", why))?;
        let parts = visit.ids.decode(&visit.caller, generator, id).await?;
        Ok::<_, Problem>(facts([
            ("ID", code(id).into()),
            ("Time", html![parts.time.format("%F %T%.3f UTC, ").to_string(), muted(time(parts.time))]),
            ("Tag", parts.tag.map(|tag| tag.to_string()).into()),
            ("Machine", parts.machine.to_string().into()),
            ("Sequence", parts.sequence.to_string().into()),
        ]))
    };
    let answer: Html = match typed {
        "" => Html::default(),
        _ => decoded.await.unwrap_or_else(|problem| notice(Tone::Bad, problem.detail, "")).into(),
    };
    let form = Form::query(visit.url_of("/ids", generator), "Decode").field(Field::text("id", "ID").value(typed));
    Card::new("Decoder", html![form, answer])
}

async fn claims(visit: &Visit, generator: &Name) -> Result<Card, Problem> {
    const COLUMNS: &[Column] = &[
        Column::short("Machine"),
        Column::text("Holder"),
        Column::short("State"),
        Column::short("Reserved until").minor(),
    ];
    let machines = visit.ids.machines(&visit.caller, generator).await?;
    let blocked = machines
        .blocked_until
        .map(|until| notice(Tone::Warning, html!["After a restore, claims start again ", time(until), "."], ""));
    let paged = Paged::new(visit, "claims", machines.items, |claim, search| {
        search.finds(&claim.node) || search.finds(&claim.machine.to_string())
    });
    let table = paged.table(COLUMNS, |TakenMachine { machine, state, node, kind, reserved_until }| {
        let state = if state == MachineState::Held { badge(Tone::Good, "held") } else { badge(Tone::Plain, "lapsing") };
        let holder = html![
            Element::new("b", node.as_str()),
            muted(if kind == IssuerKind::Server { " server" } else { " application" })
        ];
        row![&machine.to_string(); machine.to_string(), holder, state, muted(time(reserved_until).class("exact"))]
    });
    let none = empty(
        "No machine ID is claimed",
        "A server claims one when it is first asked for an ID.",
        command("floodwall id"),
    );
    Ok(Card::new("Claims", html![blocked, table.when_empty(none)]))
}

fn clock_reports(visit: &Visit) -> Result<Card, Problem> {
    let may_clear = visit.caller.require_everywhere(Role::Operator).is_ok();
    let paged = Paged::new(visit, "nodes", visit.ids.clock_reports(&visit.caller)?, |report, search| {
        search.finds(&report.node)
    });
    let table = paged.table(&[Column::text("Node"), Column::short("Its time"), Column::CONTROLS], |report| {
        let clear = may_clear.then(|| button(&visit.url_of("/ids/clear-report", &report.node), "Clear").in_dialog());
        row![&report.node; report.node.as_str(), muted(time(report.time)), clear]
    });
    Ok(Card::new("Clock reports", table.when_empty(empty("", "No node has reported its time.", ""))))
}

async fn take(visit: Visit) -> Result<Done, Problem> {
    let generator = chosen(&visit)?;
    let ids = visit.ids.next(&visit.caller, &generator, 1, 0).await?;
    Ok(Done::default().then_go(visit.url_of("/ids", &generator).with("id", ids[0])))
}

async fn ask_clear(visit: Visit) -> Result<Page, Problem> {
    let form = visit.form("Clear the report").field(Field::reason());
    let page = Page::new("/ids", format!("Clear the clock report of {}?", visit.fields.text("name")), form);
    Ok(page.lead("A node refuses IDs while its clock is behind its last report. Clearing that can never repeat an ID."))
}

async fn clear(visit: Visit) -> Result<Done, Problem> {
    visit.ids.clear_clock_report(&visit.caller, &visit.fields.required("name")?, visit.fields.reason()?).await?;
    Ok(Done::saying("The report is cleared."))
}
