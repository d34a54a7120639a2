//! Config files.

mod editor;
mod line_endings;

use floodwall_access::Role;
use floodwall_model::Problem;
use floodwall_switches::{Content, Format, Kind, Version};

use self::line_endings::editable;
use super::documents::{document_page, proof_card, recent_proofs, under_way_badge};
use crate::Routes;
use crate::routing::{action, form, page};
use crate::ui::figures::bytes;
use crate::ui::{Card, Column, Element, Html, Page, Url, button, command, empty, html, muted, row, time};
use crate::visit::Visit;

/// The page is made again every second, so it shows only the start of a large file.
const MOST_BYTES_SHOWN: usize = 32 * 1024;

pub(super) fn routes() -> Routes {
    Routes::new()
        .route("/configs", page(list))
        .route("/config", page(show))
        .route("/config/edit", form(Role::Operator, editor::ask, editor::save))
        .route("/config/preview", action(editor::preview))
}

/// The editor needs more room than the dialog has.
fn editor_button(visit: &Visit, url: &Url, label: &str) -> Html {
    visit.may_edit().then(|| button(url, label).class("primary")).into()
}

fn described(name: &str, content: &Content) -> String {
    format!("{}, {}", Format::of(name, content.format), bytes(content.body.len()))
}

async fn list(visit: Visit) -> Result<Page, Problem> {
    const COLUMNS: &[Column] =
        &[Column::text("File"), Column::state("State"), Column::short("Content").minor(), Column::short("Changed")];
    let paged = visit.paged_documents(Kind::Config, "files", None)?;
    let mut proofs = recent_proofs(&visit, &paged.items).await;
    let table = paged.table(COLUMNS, |file| {
        let name = &file.address.name;
        row![name;
            visit.name_link("/config", name),
            html![under_way_badge(&file), proofs.remove(name)],
            file.live.content.as_ref().map(|content| muted(described(name, content))),
            muted(time(file.live.time)),
        ]
    });
    let why = "A file is checked when it is published, and pushed to the clients that follow it.";
    let table =
        table.when_empty(empty("No config files yet", why, command("floodwall config put shop/app.yaml app.yaml")));
    let page = Page::new("/configs", "Config", Card::new("", table)).lead("Files that applications follow.");
    Ok(page.controls(editor_button(&visit, &visit.url("/config/edit"), "New file")))
}

fn content_card(title: &str, version: &Version) -> Option<Card> {
    let content = version.content.as_ref()?;
    let body = match editable(&content.body) {
        Some(text) => {
            let shown = &text[..text.floor_char_boundary(MOST_BYTES_SHOWN)];
            let rest = (shown.len() < text.len()).then(|| Element::new("p", muted("The editor shows the rest.")));
            html![Element::new("pre", Element::new("code", shown)).with("tabindex", 0), rest]
        }
        None => empty("", "This file is not text.", "").into(),
    };
    Some(Card::new(title, body).aside(muted(described(&version.name, content))))
}

async fn show(visit: Visit) -> Result<Page, Problem> {
    let file = visit.document(Kind::Config)?;
    let staged = file.staged.as_ref().and_then(|staged| content_card("Staged version", staged));
    let versions = crate::ui::columns(html![content_card("Live version", &file.live), staged]);
    let edit = editor_button(&visit, &visit.url_of("/config/edit", &file.address.name), "Edit");
    document_page(&visit, &file, edit, html![versions, proof_card(&visit, &file.address).await])
}
