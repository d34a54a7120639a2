//! The counts that outlive an owner, as the store has them.
//!
//! | Key | Value |
//! |---|---|
//! | `limits/namespaces/NAMESPACE` | `{"handed_over": bool}`, once the namespace has had an owner |
//! | `limits/usage/NAMESPACE/RULE/PAGE` | a JSON list of [`Usage`], for the keys that hash to that page |

use std::collections::{BTreeMap, BTreeSet, HashMap};

use async_trait::async_trait;
use bytes::Bytes;
use floodwall_guard::fleet::Succession;
use floodwall_guard::rate::Usage;
use floodwall_model::{Namespace, Revision};
use floodwall_store::{Entry, Error, Event, Key, Op, Snapshot, View};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

const NAMESPACES: &str = "limits/namespaces";
const USAGE: &str = "limits/usage";

#[derive(Default, Serialize, Deserialize)]
struct Marker {
    /// The last owner stopped in good order, and saved every count.
    handed_over: bool,
}

#[derive(Clone)]
pub(super) struct Page {
    pub(super) rule: String,
    pub(super) json: Bytes,
}

impl Page {
    pub(super) fn usage(&self) -> Vec<Usage> {
        let damaged = |cause: &_| tracing::error!(%cause, rule = self.rule, "ignoring a damaged checkpoint");
        serde_json::from_slice(&self.json).inspect_err(damaged).unwrap_or_default()
    }
}

#[derive(Default)]
struct OfNamespace {
    marker: Option<Marker>,
    pages: BTreeMap<Key, Page>,
    /// The pages that have changed since this server's shares last took note.
    unread: BTreeSet<Key>,
}

#[derive(Default)]
pub(super) struct Saved(Mutex<State>);

#[derive(Default)]
struct State(HashMap<Namespace, OfNamespace>);

pub(super) fn page_key(namespace: &Namespace, rule: &str, page: u64) -> Key {
    Key::new(USAGE).join(namespace).join(rule).join_number(page)
}

pub(super) fn marker_key(namespace: &Namespace) -> Key {
    Key::new(NAMESPACES).join(namespace)
}

pub(super) fn put_marker(namespace: &Namespace, handed_over: bool) -> Op {
    Op::put_json(marker_key(namespace), &Marker { handed_over }, None)
}

impl Saved {
    pub(super) fn namespaces(&self) -> Vec<Namespace> {
        self.0.lock().0.keys().cloned().collect()
    }

    pub(super) fn has(&self, namespace: &Namespace) -> bool {
        self.0.lock().0.contains_key(namespace)
    }

    /// What a new owner would find.
    pub(super) fn succession(&self, namespace: &Namespace) -> Succession {
        match self.0.lock().0.get(namespace).and_then(|saved| saved.marker.as_ref()) {
            None => Succession::First,
            Some(Marker { handed_over: true }) => Succession::Handover,
            Some(Marker { handed_over: false }) => Succession::Takeover,
        }
    }

    pub(super) fn inheritance(&self, namespace: &Namespace) -> (Succession, Vec<Page>) {
        (self.succession(namespace), self.pages(namespace).into_values().collect())
    }

    pub(super) fn pages(&self, namespace: &Namespace) -> BTreeMap<Key, Page> {
        self.0.lock().0.get(namespace).map(|saved| saved.pages.clone()).unwrap_or_default()
    }

    pub(super) fn take_unread(&self, namespace: &Namespace) -> Vec<Page> {
        let mut state = self.0.lock();
        let Some(OfNamespace { pages, unread, .. }) = state.0.get_mut(namespace) else { return Vec::new() };
        std::mem::take(unread).iter().filter_map(|key| pages.get(key).cloned()).collect()
    }
}

impl State {
    /// Sets `key` to `entry`, or removes it.
    fn set(&mut self, key: &Key, entry: Option<&Entry>) {
        let Some(Ok(namespace)) = key.parts().nth(2).map(|part| Namespace::new(&part)) else { return };
        let saved = self.0.entry(namespace.clone()).or_default();
        match (key.below::<3>(USAGE), entry) {
            (Some([_, rule, _]), Some(entry)) => {
                saved.pages.insert(key.clone(), Page { rule: rule.into_owned(), json: entry.value.clone() });
                saved.unread.insert(key.clone());
            }
            (Some(_), None) => drop((saved.pages.remove(key), saved.unread.remove(key))),
            (None, _) if *key == marker_key(&namespace) => saved.marker = entry.map(|it| it.json().unwrap_or_default()),
            (None, _) => {}
        }
        if saved.marker.is_none() && saved.pages.is_empty() {
            self.0.remove(&namespace);
        }
    }
}

#[async_trait]
impl View for Saved {
    fn root(&self) -> &'static str {
        "limits"
    }

    async fn load(&self, snapshot: &Snapshot) -> Result<(), Error> {
        let mut state = State::default();
        snapshot.each(Key::new(self.root()), |entry| state.set(&entry.key, Some(&entry))).await?;
        *self.0.lock() = state;
        Ok(())
    }

    fn apply(&self, _: Revision, events: &[Event]) {
        let mut state = self.0.lock();
        for event in events {
            state.set(event.key(), if let Event::Put(entry) = event { Some(entry) } else { None });
        }
    }
}
