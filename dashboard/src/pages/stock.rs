//! Flash-sale stock.

use floodwall_access::Role;
use floodwall_limits::stock::{Offer, Recount, StockName, StockStatus, Ticket, TicketState};
use floodwall_model::{Name, Problem, ProblemKind};

use crate::Routes;
use crate::routing::{Done, form, page};
use crate::ui::figures::count;
use crate::ui::{Card, Column, Element, Field, Form, Html, Page, Paged, Row, Table, Tone};
use crate::ui::{badge, command, empty, html, meter, muted, notice, row, tile, tiles, time};
use crate::visit::Visit;

const TICKETS_SHOWN: usize = 20;

pub(super) fn routes() -> Routes {
    Routes::new()
        .route("/stocks", page(list))
        .route("/stock", page(show))
        .route("/stock/set", form(Role::Operator, ask_set, set))
        .route("/stock/recount", form(Role::Operator, ask_recount, recount))
        .route("/stock/delete", form(Role::Operator, ask_delete, delete))
}

fn named(visit: &Visit) -> Result<StockName, Problem> {
    Ok(StockName { namespace: visit.namespace.clone(), name: visit.fields.required("name")? })
}

fn state(stock: &StockStatus) -> Element {
    match stock {
        StockStatus { frozen: true, .. } => badge(Tone::Bad, "frozen"),
        StockStatus { left: 0, .. } => badge(Tone::Plain, "sold out"),
        _ => badge(Tone::Good, "on sale"),
    }
}

async fn list(visit: Visit) -> Result<Page, Problem> {
    const COLUMNS: &[Column] = &[
        Column::text("Stock"),
        Column::short("State"),
        Column::short("").minor(),
        Column::number("Left"),
        Column::number("Held").minor(),
    ];
    let paged = Paged::new(&visit, "stocks", visit.stocks.list(&visit.caller, &visit.namespace)?, |stock, search| {
        search.finds(&stock.name)
    });
    let table = paged.table(COLUMNS, |stock| {
        let left = html![count(stock.left), muted(format!(" / {}", count(stock.total)))];
        row![&stock.name; visit.name_link("/stock", &stock.name), state(&stock), meter(Tone::Info, stock.left, stock.total), left, count(stock.held)]
    });
    let why = "Stock gives each buyer at most one ticket, and never one more than there are items.";
    let table =
        table.when_empty(empty("No stock yet", why, command("floodwall stock set shoes --total 1000 --hold 15m")));
    let page = Page::new("/stocks", "Stock", Card::new("", table)).lead("Items for flash sales.");
    Ok(page.controls(visit.main_control(&visit.url("/stock/set"), "New stock")))
}

fn ticket_row(Ticket { ticket, buyer, state, taken, expires }: Ticket) -> Row {
    let state = match state {
        TicketState::Held => badge(Tone::Info, html!["held", expires.map(|at| html![", lapses ", time(at)])]),
        TicketState::Confirmed => badge(Tone::Good, "confirmed"),
    };
    row![&ticket.to_string(); count(ticket), buyer.as_str(), state, muted(time(taken))]
}

/// The latest tickets, or that of the buyer who is looked up.
async fn tickets(visit: &Visit, stock: &StockName, status: &StockStatus) -> Result<Card, Problem> {
    const COLUMNS: &[Column] =
        &[Column::short("Ticket"), Column::text("Buyer"), Column::state("State"), Column::short("Taken").minor()];
    let (tickets, none) = match visit.fields.optional::<Name>("buyer")? {
        Some(buyer) => match visit.stocks.standing(&visit.caller, stock, &buyer).await {
            Err(problem) if problem.kind == ProblemKind::NotFound => (Vec::new(), problem.detail),
            found => (vec![found?.ticket], String::new()),
        },
        None => {
            let after = status.last_ticket.saturating_sub(TICKETS_SHOWN as u64);
            (
                visit.stocks.winners(&visit.caller, stock, None, Some(after), Some(TICKETS_SHOWN))?.items,
                "No recent ticket is out.".into(),
            )
        }
    };
    let look_up = Form::query(visit.url_of("/stock", &stock.name), "Look up")
        .field(Field::text("buyer", "Buyer").value(visit.fields.text("buyer")));
    let table = Table::new(COLUMNS, tickets.into_iter().rev().map(ticket_row)).when_empty(empty("", &none, ""));
    Ok(Card::new("Latest tickets", html![look_up, table]))
}

async fn show(visit: Visit) -> Result<Page, Problem> {
    let stock = named(&visit)?;
    let (status, url) = (visit.stocks.status(&visit.caller, &stock)?, |path| visit.url_of(path, &stock.name));
    let frozen = status.frozen.then(|| {
        let why = "The store was restored, so this count may be too high. Nothing is sold until it is confirmed.";
        notice(Tone::Bad, why, visit.control(&url("/stock/recount"), "Confirm the count"))
    });
    let hold = status
        .hold
        .map_or_else(|| "no hold is set".into(), |hold| format!("for {} each", humantime::format_duration(hold)));
    let figures = tiles(html![
        tile("Left", Tone::Plain, count(status.left), format!("of {}", count(status.total))),
        tile("Held", Tone::Plain, count(status.held), hold),
        tile("Confirmed", Tone::Plain, count(status.confirmed), "the buyers' to keep"),
        tile("Waiting", Tone::Plain, count(status.waiting), "for the order service"),
    ]);
    let page = Page::new("/stocks", &stock.name, html![frozen, figures, tickets(&visit, &stock, &status).await?]);
    let controls: Html =
        html![visit.control(&url("/stock/delete"), "Delete"), visit.main_control(&url("/stock/set"), "Edit")];
    Ok(page.lead(html![state(&status), status.owner.map(|owner| format!(" Counted by {owner}."))]).controls(controls))
}

async fn ask_set(visit: Visit) -> Result<Page, Problem> {
    let status = visit.fields.has("name").then(|| visit.stocks.status(&visit.caller, &named(&visit)?)).transpose()?;
    let name = status.is_none().then(|| Field::text("name", "Name").required().wide());
    let hold = status.as_ref().and_then(|status| status.hold).map(humantime::format_duration);
    let form = visit.form("Save the stock").hidden("is_new", status.is_none()).fields(name).fields([
        Field::text("total", "Total")
            .maybe(status.as_ref().map(|status| status.total))
            .required()
            .hint("With those already taken."),
        Field::text("hold", "Time to confirm").maybe(hold).placeholder("no need to").hint("Such as 15m."),
        Field::reason(),
    ]);
    Ok(Page::new(
        "/stocks",
        status.map_or_else(|| "New stock".into(), |status| format!("Edit stock \"{}\"", status.name)),
        form,
    ))
}

async fn set(visit: Visit) -> Result<Done, Problem> {
    let (stock, offer) =
        (named(&visit)?, Offer { total: visit.fields.required("total")?, hold: visit.fields.duration("hold")? });
    if visit.fields.required("is_new")? && visit.stocks.status(&visit.caller, &stock).is_ok() {
        return Err(Problem::new(ProblemKind::Conflict, format!("{stock} exists already")).in_field("name"));
    }
    let status = visit.stocks.put(&visit.caller, &stock, &offer, visit.fields.reason()?).await?;
    Ok(Done::saying(format!("Saved {stock}, with {} left.", count(status.left))))
}

async fn ask_recount(visit: Visit) -> Result<Page, Problem> {
    let form = visit.form("Put it on sale").fields([
        Field::text("left", "Items left").required().hint("By your own order records."),
        Field::text("last_ticket", "Highest ticket seen").hint("So that no number is used twice."),
        Field::reason(),
    ]);
    Ok(Page::new("/stocks", format!("Confirm the count of {}", named(&visit)?), form))
}

async fn recount(visit: Visit) -> Result<Done, Problem> {
    let recount = Recount { left: visit.fields.required("left")?, last_ticket: visit.fields.optional("last_ticket")? };
    visit.stocks.recount(&visit.caller, &named(&visit)?, &recount, visit.fields.reason()?).await?;
    Ok(Done::saying("It is on sale again."))
}

async fn ask_delete(visit: Visit) -> Result<Page, Problem> {
    let form = visit.form("Delete the stock").dangerous().field(Field::reason());
    Ok(Page::new("/stocks", format!("Delete {}?", named(&visit)?), form)
        .lead("All its tickets go with it. This cannot be undone."))
}

async fn delete(visit: Visit) -> Result<Done, Problem> {
    let stock = named(&visit)?;
    visit.stocks.delete(&visit.caller, &stock, visit.fields.reason()?).await?;
    Ok(Done::saying(format!("Deleted {stock}.")).then_go(visit.url("/stocks")))
}
