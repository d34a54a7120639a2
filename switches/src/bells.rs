//! Wakes those who wait for a document, and nobody else.
//!
//! A bell carries no news: whoever it wakes reads the shelves. So topics can be mere hashes, and a burst of
//! changes costs a slow listener nothing.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use floodwall_model::Namespace;
use parking_lot::Mutex;
use tokio::sync::Notify;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::{Address, Kind};

/// Some of the documents of one kind.
#[derive(Clone, Copy, Debug)]
pub enum Selection<'a> {
    /// The one of this name.
    Name(&'a str),
    /// Those whose names start with this.
    Prefix(&'a str),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Topic(u64);

impl Topic {
    fn of(namespace: &Namespace, kind: Kind, selection: Selection<'_>) -> Self {
        let (text, is_prefix) = match selection {
            Selection::Name(name) => (name, 0),
            Selection::Prefix(prefix) => (prefix, 1),
        };
        Self(xxh3_64_with_seed(text.as_bytes(), xxh3_64_with_seed(namespace.as_bytes(), kind as u64 * 2 + is_prefix)))
    }
}

#[derive(Default)]
pub(crate) struct Bells(Mutex<Board>);

#[derive(Default)]
struct Board {
    listeners: HashMap<Topic, HashMap<usize, Arc<Notify>>>,
    to_ring: HashSet<Topic>,
}

impl Bells {
    /// Notes a change, for the next [`Self::ring`]. The shelves must show it already.
    pub(crate) fn note(&self, Address { namespace, kind, name }: &Address) {
        let Board { listeners, to_ring } = &mut *self.0.lock();
        if listeners.is_empty() {
            return;
        }
        let prefixes = (0..=name.len()).filter_map(|end| name.get(..end)).map(Selection::Prefix);
        let topics = prefixes.chain([Selection::Name(name)]).map(|selection| Topic::of(namespace, *kind, selection));
        to_ring.extend(topics.filter(|topic| listeners.contains_key(topic)));
    }

    pub(crate) fn ring(&self) {
        let Board { listeners, to_ring } = &mut *self.0.lock();
        to_ring
            .drain()
            .filter_map(|topic| listeners.get(&topic))
            .flat_map(HashMap::values)
            .for_each(|bell| bell.notify_one());
    }

    pub(crate) fn ring_all(&self) {
        self.0.lock().listeners.values().flat_map(HashMap::values).for_each(|bell| bell.notify_one());
    }
}

/// One listener. Listen first and read the shelves second, so that no change falls between.
pub(crate) struct Bell {
    bells: Arc<Bells>,
    rung: Arc<Notify>,
    topics: Vec<Topic>,
}

impl Bell {
    pub(crate) fn new(bells: &Arc<Bells>) -> Self {
        Self { bells: bells.clone(), rung: Arc::default(), topics: Vec::new() }
    }

    fn id(&self) -> usize {
        Arc::as_ptr(&self.rung).addr()
    }

    pub(crate) fn listen(&mut self, namespace: &Namespace, kind: Kind, selection: Selection<'_>) {
        let topic = Topic::of(namespace, kind, selection);
        self.bells.0.lock().listeners.entry(topic).or_default().insert(self.id(), self.rung.clone());
        self.topics.push(topic);
    }

    pub(crate) async fn rung(&self) {
        self.rung.notified().await;
    }
}

impl Drop for Bell {
    fn drop(&mut self) {
        let listeners = &mut self.bells.0.lock().listeners;
        for topic in &self.topics {
            let was_last =
                listeners.get_mut(topic).is_some_and(|all| all.remove(&self.id()).is_some() && all.is_empty());
            if was_last {
                listeners.remove(topic);
            }
        }
    }
}
