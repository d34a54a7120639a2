//! The servers, the clients connected to them, and what their store holds.

use floodwall_fleet::Server;
use floodwall_model::{ClientInfo, NodeName, Problem, Size};

use crate::Routes;
use crate::routing::page;
use crate::ui::{Card, Column, Element, Html, Page, Paged, Table, Tone};
use crate::ui::{badge, code, command, empty, html, muted, notice, row, subline, time};
use crate::visit::Visit;

pub(super) fn routes() -> Routes {
    Routes::new().route("/servers", page(show))
}

pub(super) fn client_cell(client: &ClientInfo) -> Html {
    let labels: String = client.labels.iter().map(|(key, value)| format!(" · {key}={value}")).collect();
    html![Element::new("b", client.app.as_str()), subline(format!("{}{labels}", client.id))]
}

/// Says that figures are missing, if they are.
pub(super) fn silence(servers: &[NodeName]) -> Html {
    let names: Vec<_> = servers.iter().map(NodeName::as_str).collect();
    let message = || format!("No answer from server {}, so the clients there are left out.", names.join(", "));
    (!names.is_empty()).then(|| notice(Tone::Warning, message(), "")).into()
}

fn storage(visit: &Visit) -> Result<Card, Problem> {
    const COLUMNS: &[Column] = &[Column::text("Namespace"), Column::short("Used"), Column::short("Quota")];
    const LARGEST: usize = 10;
    let quotas = visit.quotas.list(&visit.caller)?;
    let total = quotas.total.map(|total| ("All namespaces".to_owned(), total.used, total.limit));
    let largest = quotas.items.into_iter().take(LARGEST).map(|one| (one.namespace.to_string(), one.used, one.limit));
    let rows = largest
        .chain(total)
        .map(|(name, used, limit)| row![&name; name.as_str(), Size(used).to_string(), Size(limit).to_string()]);
    Ok(Card::new("Storage", Table::new(COLUMNS, rows)))
}

async fn show(visit: Visit) -> Result<Page, Problem> {
    const SERVERS: &[Column] =
        &[Column::text("Server"), Column::state("State"), Column::short("Version").minor(), Column::short("Started")];
    const CLIENTS: &[Column] = &[Column::text("Client"), Column::short("Server").minor(), Column::short("Connected")];
    let servers = visit.cluster.servers(&visit.caller)?;
    let (clients, alerts) = (
        visit.cluster.clients(&visit.caller, visit.namespace.clone()).await?,
        visit.cluster.alerts(&visit.caller).await?,
    );
    let rows = servers.items.iter().map(|Server { node, url, version, started, leader }| {
        let trouble = alerts.iter().filter(|alert| alert.namespace.is_none() && alert.subject == node.as_str());
        let trouble: Html = trouble.map(|alert| html![badge(Tone::Bad, alert.kind.replace('_', " ")), subline(alert.message.as_str())]).collect();
        let state = html![leader.then(|| badge(Tone::Info, "leader")), trouble.is_empty().then(|| badge(Tone::Good, "serving")), trouble];
        row![node; html![Element::new("b", node.as_str()), subline(code(url))], state, version.as_str(), muted(time(*started))]
    });

    let paged = Paged::new(&visit, "clients", clients.items, |one, search| {
        search.finds(&one.client.client.id) || search.finds(&one.client.client.app)
    });
    let table = paged.table(CLIENTS, |one| {
        row![&one.client.client.id; client_cell(&one.client.client), one.server.as_str(), muted(time(one.client.since))]
    });
    let none = empty(
        "No clients in this namespace",
        "Applications on the SDK are listed while they are connected.",
        command("floodwall demo"),
    );
    let clients = Card::new("Clients", html![silence(&clients.silent_servers), table.when_empty(none)]);
    let page =
        Page::new("/servers", "Servers", html![Card::new("", Table::new(SERVERS, rows)), storage(&visit)?, clients]);
    Ok(page.lead(html![
        "They share store ",
        code(&servers.store_id),
        format!(", which is at revision {}.", servers.revision)
    ]))
}
