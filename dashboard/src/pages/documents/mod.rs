//! What switches, rules, configs and plans share: history, proof, timers, rollouts and the way they are written.

mod actions;
mod editing;
mod history;
mod index;
mod proof;
mod under_way;

use std::sync::Arc;

use floodwall_access::Role;
use floodwall_model::{DocumentName, Problem};
use floodwall_switches::{Address, Document, Kind, Page as Part};

pub(super) use self::editing::{Editor, publishing, write_options, written};
pub(crate) use self::index::Indexes;
pub(super) use self::proof::{proof_card, recent_proofs};
pub(super) use self::under_way::{under_way, under_way_badge};
use crate::Routes;
use crate::routing::{action, form, page};
use crate::ui::{Html, Page, Url, button, html, time};
use crate::visit::Visit;

/// The most that the room lists at once.
pub(super) const WHOLE: Part = Part { prefix: "", after: "", limit: Some(10_000) };

pub(super) fn routes() -> Routes {
    Routes::new()
        .route("/history", page(history::show))
        .route("/document/delete", form(Role::Operator, actions::ask_delete, actions::delete))
        .route("/document/rollback", form(Role::Operator, actions::ask_rollback, actions::roll_back))
        .route("/document/widen", form(Role::Operator, actions::ask_widen, actions::widen))
        .route("/document/keep", action(actions::keep))
        .route("/document/promote", action(actions::promote))
        .route("/document/abort", action(actions::abort))
}

pub(super) fn section(kind: Kind) -> String {
    format!("/{}", kind.plural())
}

/// `Switch "reviews"`, to start a sentence with.
pub(super) fn titled(address: &Address) -> String {
    let mut text = address.to_string();
    text[..1].make_ascii_uppercase();
    text
}

impl Visit {
    pub(super) fn document_url(&self, address: &Address) -> Url {
        self.url_of(&format!("/{}", address.kind), &address.name)
    }

    /// The page or form at `path`, which serves documents of every kind.
    fn any_kind_url(&self, path: &str, address: &Address) -> Url {
        self.url_of(path, &address.name).with("kind", address.kind)
    }

    fn any_kind_address(&self) -> Result<Address, Problem> {
        self.address(self.fields.required("kind")?)
    }

    pub(super) fn document(&self, kind: Kind) -> Result<Arc<Document>, Problem> {
        self.documents.get(&self.caller, &self.address(kind)?)
    }

    pub(super) fn document_named(&self, kind: Kind, name: &DocumentName) -> Result<Arc<Document>, Problem> {
        self.documents.get(&self.caller, &Address::new(&self.namespace, kind, name))
    }

    pub(super) fn all_documents(&self, kind: Kind) -> Result<Vec<Arc<Document>>, Problem> {
        let mut all = Vec::<Arc<Document>>::new();
        loop {
            let after = all.last().map_or("", |last| &last.address.name);
            let listing = self.documents.list(&self.caller, &self.namespace, kind, Part { after, ..WHOLE })?;
            all.extend(listing.items);
            if !listing.more {
                return Ok(all);
            }
        }
    }
}

/// The page of one document: what is under way, then `body`, with `controls` beside those that all kinds have.
pub(super) fn document_page(visit: &Visit, document: &Document, controls: Html, body: Html) -> Result<Page, Problem> {
    let (address, live) = (&document.address, &document.live);
    let is_written = live.revision.0 > 0;
    if !is_written && document.staged.is_none() && address.kind != Kind::Switch {
        return Err(address.not_found());
    }
    let history = is_written.then(|| button(&visit.any_kind_url("/history", address), "History"));
    let delete = document.exists().then(|| visit.control(&visit.any_kind_url("/document/delete", address), "Delete"));
    let lead = match (document.exists(), is_written) {
        (true, _) => html![format!("Revision {}, written ", live.revision), time(live.time)],
        (false, true) => html!["Deleted ", time(live.time), ". Its history can bring it back."],
        (false, false) => "Never written.".into(),
    };
    let page = Page::new(&section(address.kind), &address.name, html![under_way(visit, document), body]);
    Ok(page.lead(lead).controls(html![history, delete, controls]))
}
