//! Reading live documents, all from memory.

use std::sync::Arc;

use floodwall_access::{Caller, Charge, Role, SMALL_BYTES};
use floodwall_guard::Rule;
use floodwall_model::{DocumentName, Namespace, Problem, Revision};

use crate::bells::Bell;
use crate::content::runs;
use crate::shelves::Row;
use crate::{Address, Document, Documents, Kind, Selection};

const USUAL_PAGE: usize = 1000;
const LONGEST_PAGE: usize = 10_000;
/// A page that shows its documents' fields ends early at this size.
const MOST_DESCRIBED_BYTES: usize = 2 << 20;
/// Parsed, a document takes up to about this many times its bytes.
const PARSED_TIMES: usize = 16;

/// Which part of a list to read.
#[derive(Clone, Copy, Debug, Default)]
pub struct Page<'a> {
    /// Only names that start with this.
    pub prefix: &'a str,
    /// Only names after this one.
    pub after: &'a str,
    /// The most documents: 1,000 by default, 10,000 at most.
    pub limit: Option<usize>,
}

impl Page<'_> {
    pub(crate) fn checked_limit(&self) -> Result<usize, Problem> {
        let limit = Some(self.limit.unwrap_or(USUAL_PAGE)).filter(|limit| (1..=LONGEST_PAGE).contains(limit));
        limit.ok_or_else(|| Problem::invalid("limit", format!("must be from 1 to {LONGEST_PAGE}")))
    }
}

/// One page of documents, in the order of their names.
#[derive(Debug)]
pub struct Listing<T> {
    /// The documents.
    pub items: Vec<T>,
    /// Whether more follow.
    pub more: bool,
    /// The last change under the prefix, deletions included.
    pub revision: Revision,
}

fn last_change(row: &Row, selection: Selection<'_>) -> Revision {
    match selection {
        Selection::Prefix("") => Some(row.revision),
        Selection::Prefix(prefix) => row.under(prefix, "").map(|document| document.live.revision).max(),
        Selection::Name(name) => row.documents.get(name).map(|document| document.live.revision),
    }
    .unwrap_or_default()
}

impl Documents {
    /// The document as it stands, whether or not it [exists](Document::exists).
    pub fn get(&self, caller: &Caller, address: &Address) -> Result<Arc<Document>, Problem> {
        caller.require(Role::Viewer, &address.namespace)?;
        Ok(self.current(address))
    }

    /// The documents that exist.
    pub fn list(
        &self,
        caller: &Caller,
        namespace: &Namespace,
        kind: Kind,
        page: Page<'_>,
    ) -> Result<Listing<Arc<Document>>, Problem> {
        caller.require(Role::Viewer, namespace)?;
        let (limit, state) = (page.checked_limit()?, self.shelves.state.read());
        let row = state.shelf(namespace).row(kind);
        let mut existing = row.under(page.prefix, page.after).filter(|document| document.exists());
        let items = existing.by_ref().take(limit).cloned().collect();
        Ok(Listing {
            items,
            more: existing.next().is_some(),
            revision: last_change(row, Selection::Prefix(page.prefix)),
        })
    }

    /// [`Self::list`] for a page whose documents will be parsed, with how many it may have and the charge for that.
    pub(crate) fn list_to_describe(
        &self,
        caller: &Caller,
        namespace: &Namespace,
        kind: Kind,
        page: Page<'_>,
    ) -> Result<(Listing<Arc<Document>>, usize, Charge), Problem> {
        let (mut listing, mut limit) = (self.list(caller, namespace, kind, page)?, page.checked_limit()?);
        let weight = |it: &Arc<Document>| it.address.name.len() + if kind == Kind::Config { 0 } else { it.size() };
        let fitting = runs(&listing.items, MOST_DESCRIBED_BYTES, weight).next().map_or(0, <[_]>::len);
        if fitting < listing.items.len() {
            listing.items.truncate(fitting);
            (listing.more, limit) = (true, fitting);
        }
        let bytes: usize = listing.items.iter().map(weight).sum();
        Ok((listing, limit, caller.memory().charge(if bytes > SMALL_BYTES { PARSED_TIMES * bytes } else { 0 })?))
    }

    /// The namespaces that hold a document, as far as `caller` may see.
    pub fn namespaces(&self, caller: &Caller) -> Vec<Namespace> {
        let state = self.shelves.state.read();
        let in_use =
            state.shelves.iter().filter(|(_, shelf)| Kind::ALL.iter().any(|kind| shelf.row(*kind).existing > 0));
        in_use
            .map(|(namespace, _)| namespace)
            .filter(|namespace| caller.require(Role::Viewer, namespace).is_ok())
            .cloned()
            .collect()
    }

    /// The documents with a timed change, a rollout or a drill under way, and the plans in force.
    pub fn pending(&self, caller: &Caller, namespace: &Namespace) -> Result<Vec<Arc<Document>>, Problem> {
        caller.require(Role::Viewer, namespace)?;
        Ok(self.all_pending(|document| document.address.namespace == *namespace))
    }

    pub(crate) fn all_pending(&self, wanted: impl Fn(&Arc<Document>) -> bool) -> Vec<Arc<Document>> {
        let state = self.shelves.state.read();
        state.pending.iter().map(|address| state.document(address)).filter(wanted).collect()
    }

    /// Completes once a live version in `selection` is newer than `after`. It tells nothing, so it takes no caller.
    pub async fn changed(&self, namespace: &Namespace, kind: Kind, selection: Selection<'_>, after: Revision) {
        let mut bell = Bell::new(&self.shelves.bells);
        bell.listen(namespace, kind, selection);
        let has_changed = || {
            let state = self.shelves.state.read();
            let row = state.shelf(namespace).row(kind);
            match selection {
                // Whoever has seen nothing is waiting for the document, and an old deletion is no news.
                Selection::Name(name) if after == Revision::ZERO => {
                    row.documents.get(name).is_some_and(|found| found.exists())
                }
                _ => match last_change(row, selection) {
                    // A restore leaves no trace of what it removes. No document has revision 1, which for some
                    // protocols stands for having seen nothing.
                    Revision::ZERO => Revision(1) < after && after < state.loaded_at,
                    last => last > after,
                },
            }
        };
        while !has_changed() {
            bell.rung().await;
        }
    }

    /// Differs whenever [`Self::rules`] does. It is cheap enough to ask on every call.
    pub fn rules_revision(&self, namespace: &Namespace) -> Revision {
        self.shelves.state.read().shelf(namespace).row(Kind::Rule).revision
    }

    /// The live rules, for the server's own checks, with their [`Self::rules_revision`].
    pub fn rules(&self, namespace: &Namespace) -> (Revision, Vec<(DocumentName, Arc<Rule>)>) {
        let state = self.shelves.state.read();
        let row = state.shelf(namespace).row(Kind::Rule);
        let rules =
            row.documents.iter().filter_map(|(name, document)| Some((name.clone(), document.live.rule()?.clone())));
        (row.revision, rules.collect())
    }
}
