//! The counts that outlive an owner, as the store has them.
//!
//! | Key | Value |
//! |---|---|
//! | `limits/namespaces/NAMESPACE` | `{"handed_over": bool}`, once the namespace has had an owner |
//! | `limits/usage/NAMESPACE/RULE/GENERATION/NUMBER` | a segment of the rule's [`Log`] |
//! | `limits/usage/NAMESPACE/RULE/NUMBER` | the same, of the generation [`PAGES`] |

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use async_trait::async_trait;
use floodwall_guard::fleet::Succession;
use floodwall_model::{Namespace, Revision};
use floodwall_quotas::{Metered, Tally};
use floodwall_store::{Entry, Error, Event, Key, Op, Snapshot, View};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::log::{Log, PAGES, SegmentId};

const NAMESPACES: &str = "limits/namespaces";
const USAGE: &str = "limits/usage";

#[derive(Default, Serialize, Deserialize)]
struct Marker {
    /// The last owner stopped in good order, and saved every count.
    handed_over: bool,
}

/// Each rule's log. One is locked on its own, so that planning a large save holds up no other.
type Logs = BTreeMap<String, Arc<Mutex<Log>>>;

#[derive(Default)]
struct OfNamespace {
    marker: Option<Marker>,
    logs: Logs,
    /// The rules whose logs have changed since this server's shares last took note.
    unread: BTreeSet<String>,
}

#[derive(Default)]
pub(super) struct Saved(Mutex<State>);

#[derive(Default)]
struct State {
    namespaces: HashMap<Namespace, OfNamespace>,
    /// Those that have appeared since [`Saved::take_new_namespaces`].
    new: BTreeSet<Namespace>,
    /// What the counts take of the store, with their keys.
    tally: Tally,
}

pub(super) fn segment_key(namespace: &Namespace, rule: &str, SegmentId { generation, number }: SegmentId) -> Key {
    let log = Key::new(USAGE).join(namespace).join(rule);
    if generation == PAGES { log } else { log.join_number(generation) }.join_number(number)
}

fn segment_of(key: &Key) -> Option<(String, SegmentId)> {
    let (rule, generation, number) = match key.below(USAGE) {
        Some([_, rule, generation, number]) => (rule, generation.parse().ok()?, number),
        None => key.below(USAGE).map(|[_, rule, number]| (rule, PAGES, number))?,
    };
    Some((rule.into_owned(), SegmentId { generation, number: number.parse().ok()? }))
}

pub(super) fn marker_key(namespace: &Namespace) -> Key {
    Key::new(NAMESPACES).join(namespace)
}

pub(super) fn put_marker(namespace: &Namespace, handed_over: bool) -> Op {
    Op::put_json(marker_key(namespace), &Marker { handed_over }, None)
}

impl Saved {
    pub(super) fn bytes(&self) -> u64 {
        self.0.lock().tally.total()
    }

    pub(super) fn take_new_namespaces(&self) -> BTreeSet<Namespace> {
        std::mem::take(&mut self.0.lock().new)
    }

    pub(super) fn has(&self, namespace: &Namespace) -> bool {
        self.0.lock().namespaces.contains_key(namespace)
    }

    /// What a new owner would find.
    pub(super) fn succession(&self, namespace: &Namespace) -> Succession {
        match self.0.lock().namespaces.get(namespace).and_then(|saved| saved.marker.as_ref()) {
            None => Succession::First,
            Some(Marker { handed_over: true }) => Succession::Handover,
            Some(Marker { handed_over: false }) => Succession::Takeover,
        }
    }

    pub(super) fn logs(&self, namespace: &Namespace) -> Logs {
        self.0.lock().namespaces.get(namespace).map(|saved| saved.logs.clone()).unwrap_or_default()
    }

    pub(super) fn take_unread(&self, namespace: &Namespace) -> Logs {
        let mut state = self.0.lock();
        let Some(OfNamespace { logs, unread, .. }) = state.namespaces.get_mut(namespace) else { return Logs::new() };
        std::mem::take(unread).into_iter().filter_map(|rule| logs.get(&rule).map(|log| (rule, log.clone()))).collect()
    }
}

impl State {
    /// Sets `key` to `entry`, or removes it.
    fn set(&mut self, key: &Key, entry: Option<&Entry>) {
        let Some(Ok(namespace)) = key.parts().nth(2).map(|part| Namespace::new(&part)) else { return };
        let saved = self.namespaces.entry(namespace.clone()).or_insert_with(|| {
            self.new.insert(namespace.clone());
            OfNamespace::default()
        });
        if let Some((rule, id)) = segment_of(key) {
            let (before, after) = saved.set_segment(rule, id, entry);
            self.tally.change(&namespace, before as u64, after as u64);
        } else if *key == marker_key(&namespace) {
            saved.marker = entry.map(|it| it.json().unwrap_or_default());
        }
        if saved.marker.is_none() && saved.logs.is_empty() {
            self.namespaces.remove(&namespace);
            self.new.remove(&namespace);
        }
    }
}

impl OfNamespace {
    /// Returns the log's size before and after.
    fn set_segment(&mut self, rule: String, id: SegmentId, entry: Option<&Entry>) -> (usize, usize) {
        let log = self.logs.entry(rule.clone()).or_default().clone();
        let mut log = log.lock();
        let before = log.bytes();
        match entry {
            Some(Entry { key, value, .. }) => log.put(id, value, key.as_str().len() + value.len()),
            None => log.delete(id),
        }
        if log.bytes() > 0 {
            self.unread.insert(rule);
        } else {
            self.logs.remove(&rule);
            self.unread.remove(&rule);
        }
        (before, log.bytes())
    }
}

impl Metered for Saved {
    fn read(&self, reader: &mut dyn FnMut(&Tally)) {
        reader(&self.0.lock().tally);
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
