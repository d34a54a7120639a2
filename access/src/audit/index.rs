//! Where each entry of the trail is, whose it is and how large, so that neither trimming nor a search reads them all.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use async_trait::async_trait;
use chrono::{DateTime, Utc};
use floodwall_model::{Name, Namespace, Revision};
use floodwall_store::{Entry, Error, Event, Key, Snapshot, View};
use parking_lot::RwLock;
use prometheus_client::metrics::gauge::Gauge;
use serde::Deserialize;
use tokio::sync::Notify;

use super::{AuditFilter, TRAIL, kind_of};

/// The last part of an entry's key. Later entries have lower ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Position(pub(super) u128);

impl Position {
    /// Keys count down, so that the newest come first: etcd loads a whole range to read it backwards.
    pub(super) fn at(time: DateTime<Utc>, within_microsecond: u64) -> Self {
        Self(u128::from(i64::MAX.abs_diff(time.timestamp_micros())) << 64 | u128::from(within_microsecond))
    }

    pub(super) fn of(key: &Key) -> Option<Self> {
        let [position] = key.below(TRAIL)?;
        u128::from_str_radix(&position, 16).ok().filter(|_| position.len() == 32).map(Self)
    }

    pub(super) fn key(self) -> Key {
        Key::new(TRAIL).join(&format!("{:032x}", self.0))
    }
}

/// Whose entries these are.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Owner {
    /// They concern tokens or the whole cluster, and have a part of the trail to themselves.
    pub(super) is_administrative: bool,
    pub(super) namespace: Option<Namespace>,
    pub(super) actor: Name,
}

pub(super) struct Indexed {
    pub(super) owner: Arc<Owner>,
    pub(super) bytes: u32,
    /// Short hashes of its action, that action's kind, and its subject.
    action: u8,
    kind: u8,
    subject: u16,
}

fn hash(text: &str) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(text)
}

#[derive(Default)]
pub(super) struct State {
    pub(super) entries: BTreeMap<Position, Indexed>,
    /// The bytes of each.
    pub(super) owners: HashMap<Arc<Owner>, usize>,
    /// The bytes of the entries that are not administrative, and of those that are.
    pub(super) bytes: [usize; 2],
}

impl State {
    fn put(&mut self, stored: &Entry) {
        #[derive(Deserialize)]
        struct Fields {
            actor: Name,
            action: String,
            namespace: Option<Namespace>,
            subject: String,
        }
        let (Some(position), Ok(Fields { actor, action, namespace, subject })) =
            (Position::of(&stored.key), stored.json())
        else {
            return tracing::error!(key = %stored.key, "ignoring an audit entry that cannot be read");
        };
        let owner = Owner { is_administrative: namespace.is_none() || kind_of(&action) == "token", namespace, actor };
        self.add(position, owner, stored.key.as_str().len() + stored.value.len(), &action, &subject);
    }

    pub(super) fn add(&mut self, position: Position, owner: Owner, bytes: usize, action: &str, subject: &str) {
        self.remove(position);
        let owner = self.owners.get_key_value(&owner).map_or_else(|| owner.into(), |(known, _)| known.clone());
        *self.owners.entry(owner.clone()).or_default() += bytes;
        self.bytes[usize::from(owner.is_administrative)] += bytes;
        let (kind, action, subject) = (hash(kind_of(action)) as u8, hash(action) as u8, hash(subject) as u16);
        self.entries.insert(position, Indexed { owner, bytes: bytes as u32, action, kind, subject });
    }

    pub(super) fn remove(&mut self, position: Position) {
        let Some(Indexed { owner, bytes, .. }) = self.entries.remove(&position) else { return };
        self.bytes[usize::from(owner.is_administrative)] -= bytes as usize;
        let held = self.owners.get_mut(&owner).expect("each entry is counted");
        *held -= bytes as usize;
        if *held == 0 {
            self.owners.remove(&owner);
        }
    }

    /// Up to `limit` entries past `after`, among which are all that match `filter` and lie in `visible`, if given.
    pub(super) fn candidates(
        &self,
        filter: &AuditFilter,
        visible: Option<&Namespace>,
        after: Position,
        limit: usize,
    ) -> Vec<Position> {
        let namespace = filter.namespace.as_ref().or(visible);
        let is_wanted = |owner: &&Arc<Owner>| {
            namespace.is_none_or(|wanted| owner.namespace.as_ref() == Some(wanted))
                && filter.actor.as_ref().is_none_or(|wanted| owner.actor == *wanted)
        };
        let owners: HashSet<_, foldhash::fast::FixedState> =
            self.owners.keys().filter(is_wanted).map(Arc::as_ptr).collect();
        let (action, subject) = (filter.action.as_deref().map(hash), filter.subject.as_deref().map(hash));
        let found = self.entries.range(after..).filter(|(position, entry)| {
            **position > after
                && action.is_none_or(|wanted| [entry.action, entry.kind].contains(&(wanted as u8)))
                && subject.is_none_or(|wanted| entry.subject == wanted as u16)
                && owners.contains(&Arc::as_ptr(&entry.owner))
        });
        found.map(|(position, _)| *position).take(limit).collect()
    }
}

#[derive(Default)]
pub(super) struct Index {
    pub(super) state: RwLock<State>,
    pub(super) changed: Notify,
    pub(super) bytes: Gauge,
}

#[async_trait]
impl View for Index {
    fn root(&self) -> &'static str {
        TRAIL
    }

    async fn load(&self, snapshot: &Snapshot) -> Result<(), Error> {
        let mut loaded = State::default();
        snapshot.each(Key::new(TRAIL), |stored| loaded.put(&stored)).await?;
        *self.state.write() = loaded;
        self.publish();
        Ok(())
    }

    fn apply(&self, _: Revision, events: &[Event]) {
        let mut state = self.state.write();
        for event in events {
            match event {
                Event::Put(stored) => state.put(stored),
                Event::Delete(key) => Position::of(key).into_iter().for_each(|position| state.remove(position)),
            }
        }
    }

    fn publish(&self) {
        let bytes = self.state.read().bytes.iter().sum::<usize>() as i64;
        if self.bytes.set(bytes) != bytes {
            self.changed.notify_one();
        }
    }
}
