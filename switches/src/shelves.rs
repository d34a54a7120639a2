//! Every document in memory, a shelf for each namespace. One lock covers them, so a transaction shows whole.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Bound;
use std::sync::Arc;

use async_trait::async_trait;
use floodwall_model::{DocumentName, Namespace, Revision};
use floodwall_quotas::{Metered, Tally};
use floodwall_store::{Error, Event, Snapshot, View};
use parking_lot::RwLock;

use crate::bells::Bells;
use crate::keys::{self, Meaning};
use crate::{Address, Document, Kind, Usage, Version, load};

/// The documents of one kind in one namespace, deleted ones too.
#[derive(Default)]
pub(crate) struct Row {
    pub(crate) documents: BTreeMap<DocumentName, Arc<Document>>,
    pub(crate) existing: usize,
    /// The last change to a live version.
    pub(crate) revision: Revision,
}

impl Row {
    /// The documents whose names start with `prefix` and come after `after`.
    pub(crate) fn under<'a>(
        &'a self,
        prefix: &'a str,
        after: &str,
    ) -> impl Iterator<Item = &'a Arc<Document>> + use<'a> {
        let from = self.documents.range::<str, _>((start_of(prefix, after), Bound::Unbounded));
        from.take_while(move |(name, _)| name.starts_with(prefix)).map(|(_, document)| document)
    }
}

pub(crate) fn start_of<'a>(prefix: &'a str, after: &'a str) -> Bound<&'a str> {
    if after < prefix { Bound::Included(prefix) } else { Bound::Excluded(after) }
}

#[derive(Default)]
pub(crate) struct Shelf {
    rows: [Row; Kind::ALL.len()],
    /// The switches and rules, by their last change.
    pub(crate) broadcast: BTreeSet<(Revision, Kind, DocumentName)>,
    pub(crate) usage: BTreeMap<DocumentName, Usage>,
    /// The last change to any document.
    pub(crate) revision: Revision,
    pub(crate) bytes: usize,
}

impl Shelf {
    pub(crate) fn row(&self, kind: Kind) -> &Row {
        &self.rows[kind as usize]
    }

    fn remove(&mut self, Address { kind, name, .. }: &Address) {
        let row = &mut self.rows[*kind as usize];
        let Some(old) = row.documents.remove(name) else { return };
        row.existing -= usize::from(old.exists());
        self.bytes -= old.size();
        self.broadcast.remove(&(old.changed, *kind, name.clone()));
    }

    fn insert(&mut self, document: Document) {
        self.remove(&document.address);
        let (kind, name) = (document.address.kind, document.address.name.clone());
        if kind.is_broadcast() {
            self.broadcast.insert((document.changed, kind, name.clone()));
        }
        self.revision = self.revision.max(document.changed);
        self.bytes += document.size();
        let row = &mut self.rows[kind as usize];
        row.existing += usize::from(document.exists());
        row.revision = row.revision.max(document.live.revision);
        row.documents.insert(name, Arc::new(document));
    }
}

#[derive(Default)]
pub(crate) struct State {
    pub(crate) shelves: HashMap<Namespace, Shelf>,
    /// The documents with something under way.
    pub(crate) pending: BTreeSet<Address>,
    /// Counts the times that all was read anew, after which changes may have been missed.
    pub(crate) loads: u64,
    /// The revision of the last such reading.
    pub(crate) loaded_at: Revision,
    tally: Tally,
    empty: Shelf,
}

impl State {
    pub(crate) fn shelf(&self, namespace: &Namespace) -> &Shelf {
        self.shelves.get(namespace).unwrap_or(&self.empty)
    }

    pub(crate) fn document(&self, address: &Address) -> Arc<Document> {
        let known = self.shelf(&address.namespace).row(address.kind).documents.get(&address.name);
        known.cloned().unwrap_or_else(|| Arc::new(Document::unwritten(address.clone())))
    }

    pub(crate) fn insert(&mut self, document: Document) {
        if document.pending().is_some() {
            self.pending.insert(document.address.clone());
        } else {
            self.pending.remove(&document.address);
        }
        self.count(&document.address, document.stored_bytes());
        self.shelves.entry(document.address.namespace.clone()).or_default().insert(document);
    }

    /// Notes that the document at `address` is about to take `bytes`.
    fn count(&mut self, Address { namespace, kind, name }: &Address, bytes: u64) {
        let before = self.shelf(namespace).row(*kind).documents.get(name).map_or(0, |old| old.stored_bytes());
        self.tally.change(namespace, before, bytes);
    }

    pub(crate) fn set_usage(&mut self, Address { namespace, name, .. }: Address, usage: Usage) {
        self.shelves.entry(namespace).or_default().usage.insert(name, usage);
    }

    fn forget(&mut self, namespace: &Namespace, remove: impl FnOnce(&mut Shelf)) {
        let Some(shelf) = self.shelves.get_mut(namespace) else { return };
        remove(shelf);
        if shelf.usage.is_empty() && shelf.rows.iter().all(|row| row.documents.is_empty()) {
            self.shelves.remove(namespace);
        }
    }
}

#[derive(Default)]
pub(crate) struct Shelves {
    pub(crate) state: RwLock<State>,
    pub(crate) bells: Arc<Bells>,
}

/// Logs a damaged value. The document then reads as missing, and can be written anew.
pub(crate) fn unless_damaged<T>(read: Result<T, Error>) -> Option<T> {
    read.inspect_err(|cause| tracing::error!(%cause, "ignoring part of a document")).ok()
}

impl Metered for Shelves {
    fn read(&self, reader: &mut dyn FnMut(&Tally)) {
        reader(&self.state.read().tally);
    }
}

#[async_trait]
impl View for Shelves {
    fn root(&self) -> &'static str {
        keys::ROOT
    }

    async fn load(&self, snapshot: &Snapshot) -> Result<(), Error> {
        let mut loaded = load::state(snapshot).await?;
        let mut state = self.state.write();
        (loaded.loads, loaded.loaded_at) = (state.loads + 1, snapshot.revision());
        *state = loaded;
        drop(state);
        self.bells.ring_all();
        Ok(())
    }

    /// A transaction writes each document's versions just before its head.
    fn apply(&self, revision: Revision, events: &[Event]) {
        let mut state = self.state.write();
        let (mut added, mut trimmed) = (Vec::new(), Vec::new());
        for event in events {
            let Some(meaning) = keys::meaning(event.key()) else { continue };
            match (meaning, event) {
                (Meaning::Version(Address { kind, name, .. }, id), Event::Put(entry)) => {
                    added.extend(unless_damaged(Version::unpack(kind, &name, id, entry)).map(|(version, _)| version));
                }
                (Meaning::Version(_, id), Event::Delete(_)) => trimmed.push(id),
                (Meaning::Head(address), Event::Put(entry)) => {
                    let before = state.document(&address);
                    let head = unless_damaged(entry.json()).unwrap_or_else(|| before.head.clone());
                    state.insert(before.after(revision, head, std::mem::take(&mut added), &trimmed));
                    trimmed.clear();
                    self.bells.note(&address);
                }
                (Meaning::Head(address), Event::Delete(_)) => {
                    state.pending.remove(&address);
                    state.count(&address, 0);
                    state.forget(&address.namespace, |shelf| shelf.remove(&address));
                    trimmed.clear();
                }
                (Meaning::Usage(address), Event::Put(entry)) => {
                    unless_damaged(entry.json()).into_iter().for_each(|usage| state.set_usage(address.clone(), usage));
                }
                (Meaning::Usage(address), Event::Delete(_)) => {
                    state.forget(&address.namespace, |shelf| _ = shelf.usage.remove(&address.name));
                }
            }
        }
    }

    fn publish(&self) {
        self.bells.ring();
    }
}
