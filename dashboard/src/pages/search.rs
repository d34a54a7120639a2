//! Finding anything in a namespace by its name.

use floodwall_model::Problem;
use floodwall_switches::Kind;

use super::switches;
use crate::Routes;
use crate::routing::page;
use crate::ui::{Card, Column, Page, Paged, Search, empty, muted, row};
use crate::visit::Visit;

pub(super) fn routes() -> Routes {
    Routes::new().route("/search", page(show))
}

async fn show(visit: Visit) -> Result<Page, Problem> {
    let (search, mut found) = (Search::new(visit.fields.text("results")), Vec::new());
    let mut consider =
        |kind: &'static str, name: &str| found.extend(search.finds(name).then(|| (kind, name.to_owned())));
    visit.traffic_now().await?.items.iter().for_each(|item| consider("resource", &item.resource));
    switches::known(&visit, "").await?.iter().for_each(|(name, _)| consider("switch", name));
    visit
        .registry
        .services(&visit.caller, &visit.namespace)?
        .items
        .iter()
        .for_each(|service| consider("service", &service.name));
    visit.stocks.list(&visit.caller, &visit.namespace)?.iter().for_each(|stock| consider("stock", &stock.name));
    visit.ids.generators(&visit.caller)?.iter().for_each(|generator| consider("generator", &generator.name));
    for kind in [Kind::Rule, Kind::Config, Kind::Plan] {
        let index = visit.index(kind)?;
        let matching = index.iter().filter(|one| search.finds_in(&one.folded_name));
        found.extend(matching.map(|one| (kind.as_str(), one.name.to_string())));
    }
    // The shortest name is the closest match.
    found.sort_by_key(|(_, name)| name.len());
    let table = Paged::new(&visit, "results", found, |_, _| true).table(
        &[Column::text("Name"), Column::short("Kind")],
        |(kind, name)| {
            let path = if kind == "resource" { "/traffic/resource".into() } else { format!("/{kind}") };
            row![&format!("{kind} {name}"); visit.name_link(&path, &name), muted(kind)]
        },
    );
    let none = empty("Nothing found", &format!("No name in namespace \"{}\" holds that.", visit.namespace), "");
    Ok(Page::new("/search", "Search", Card::new("", table.when_empty(none))))
}
