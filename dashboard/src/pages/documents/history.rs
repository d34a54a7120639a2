//! A document's versions.

use floodwall_model::Problem;
use floodwall_switches::{Action, Document, HistoryEntry};

use super::section;
use crate::ui::{Card, Element, Html, Page, Tone, badge, button, buttons, diff, html, muted, time};
use crate::visit::Visit;

const VERSIONS_IN_A_PAGE: usize = 10;

pub(super) async fn show(visit: Visit) -> Result<Page, Problem> {
    let address = visit.any_kind_address()?;
    let document = visit.documents.get(&visit.caller, &address)?;
    let page = async {
        let before = visit.fields.optional("before")?;
        let history = visit.documents.history(&visit.caller, &address, before, Some(VERSIONS_IN_A_PAGE)).await?;
        let oldest = history.items.last().filter(|_| history.more);
        let older = oldest.map(|oldest| buttons(button(&visit.here().with("before", oldest.revision), "Older")));
        let versions: Html = history.items.into_iter().map(|entry| version(&visit, &document, entry)).collect();
        let page = Page::new(&section(address.kind), format!("History of {}", address.name), html![versions, older]);
        Ok(page.controls(button(&visit.document_url(&address), &format!("Back to the {}", address.kind))))
    };
    visit.when_changed(document.changed(), page).await
}

fn version(
    visit: &Visit,
    document: &Document,
    HistoryEntry { revision, note, diff: difference }: HistoryEntry,
) -> Card {
    let aside = if revision == document.live.revision {
        badge(Tone::Good, "live").into()
    } else {
        let back = visit.any_kind_url("/document/rollback", &document.address).with("to", revision);
        (note.action != Action::Drill).then(|| visit.control(&back, "Roll back to this")).into()
    };
    let aside: Html = aside;
    let account = html![
        badge(Tone::Plain, note.action.to_string().replace('_', " ")),
        note.detail.map(|detail| format!("{detail}, ")),
        format!("by {}, ", note.actor),
        time(note.time),
        note.reason.map(|reason| muted(format!(" “{}”", reason.as_str()))),
    ];
    let difference = difference.filter(|text| !text.is_empty()).map(|text| diff(&text));
    Card::new(&format!("Revision {revision}"), html![Element::new("p", account), difference]).aside(aside)
}
