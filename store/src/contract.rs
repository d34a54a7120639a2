//! What both back ends promise: range at a revision, guarded transaction, lease, watch.

use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use floodwall_model::Revision;
use futures_util::stream::BoxStream;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Error, Key, Progress, Space};

/// Names a lease. Never zero, and never given out twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LeaseId(pub i64);

impl LeaseId {
    /// Both back ends store "no lease" as 0.
    pub(crate) fn unless_zero(stored: i64) -> Option<Self> {
        (stored != 0).then_some(Self(stored))
    }
}

/// A timer that deletes its keys when it runs out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lease {
    /// Its name.
    pub id: LeaseId,
    /// The time granted, which may be above the time asked for.
    pub ttl: Duration,
}

/// A key with its value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// Where it is stored.
    pub key: Key,
    /// What is stored.
    pub value: Bytes,
    /// The revision that last wrote it.
    pub modified: Revision,
    /// The lease that it lives and dies with.
    pub lease: Option<LeaseId>,
}

impl Entry {
    /// Reads the value as JSON.
    pub fn json<T: DeserializeOwned>(&self) -> Result<T, Error> {
        serde_json::from_slice(&self.value).map_err(|cause| Error::damaged(&self.key, cause))
    }
}

/// One page of the keys below a path.
#[derive(Clone, Debug)]
pub struct Range {
    /// The path. The key of that very name is not included.
    pub under: Key,
    /// Start past this key, in the direction of travel.
    pub after: Option<Key>,
    /// The most entries to return; at least 1. A page of large values ends sooner.
    pub limit: usize,
    /// Go from the last key to the first.
    pub descending: bool,
    /// Leave the values empty.
    pub keys_only: bool,
}

impl Range {
    /// The first `limit` entries below `under`.
    pub fn new(under: Key, limit: usize) -> Self {
        Self { under, after: None, limit, descending: false, keys_only: false }
    }

    /// The first key that may be returned, and the first one above it that may not.
    pub(crate) fn bounds(&self) -> (String, String) {
        let (mut low, mut high) = match self.under.as_str() {
            "" => (String::new(), char::MAX.to_string()),
            // `0` is the character after `/`.
            path => (format!("{path}/"), format!("{path}0")),
        };
        match &self.after {
            Some(after) if self.descending => high = high.min(after.to_string()).max(low.clone()),
            Some(after) => low = low.max(format!("{after}\0")).min(high.clone()),
            None => {}
        }
        (low, high)
    }
}

/// The answer to a [`Range`].
#[derive(Clone, Debug)]
pub struct Page {
    /// In key order, or its reverse.
    pub entries: Vec<Entry>,
    /// Whether more entries follow.
    pub more: bool,
}

/// A condition of a transaction.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Guard {
    /// The key exists.
    Present(Key),
    /// The key was last written at this revision. [`Revision::ZERO`] means that it does not exist.
    Modified(Key, Revision),
}

impl Guard {
    /// The key does not exist.
    pub fn absent(key: Key) -> Self {
        Self::Modified(key, Revision::ZERO)
    }

    pub(crate) fn key(&self) -> &Key {
        let (Self::Present(key) | Self::Modified(key, _)) = self;
        key
    }
}

/// One write of a transaction.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Op {
    /// Sets a key. With no lease, the key leaves any lease that it had.
    Put {
        /// Where to write.
        key: Key,
        /// What to write.
        value: Bytes,
        /// The lease to live and die with. A dead one gives [`Error::LeaseGone`].
        lease: Option<LeaseId>,
    },
    /// Removes a key, if it exists.
    Delete(Key),
}

impl Op {
    /// Sets `key` to `value` as JSON.
    pub fn put_json(key: Key, value: &impl Serialize, lease: Option<LeaseId>) -> Self {
        let value = serde_json::to_vec(value).expect("stored types have string keys and serialise without error");
        Self::Put { key, value: value.into(), lease }
    }

    /// The key that it writes.
    pub fn key(&self) -> &Key {
        match self {
            Self::Put { key, .. } | Self::Delete(key) => key,
        }
    }

    pub(crate) fn lease(&self) -> Option<LeaseId> {
        if let Self::Put { lease, .. } = self { *lease } else { None }
    }

    fn value_bytes(&self) -> usize {
        if let Self::Put { value, .. } = self { value.len() } else { 0 }
    }
}

/// When a transaction must be on disk.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Durability {
    /// Before anyone learns of it.
    #[default]
    BeforeReply,
    /// Within a second. Only for what a client writes again by itself; etcd syncs regardless.
    Soon,
}

/// Writes that happen together in one revision, or not at all.
#[derive(Clone, Debug, Default)]
pub struct Txn {
    /// All must hold.
    pub guards: Vec<Guard>,
    /// What to write if they do. No key may appear twice.
    pub ops: Vec<Op>,
    /// What to read if they do not.
    pub otherwise: Vec<Key>,
    /// When the writes must be on disk.
    pub durability: Durability,
    /// Whether others, on other keys, may get the same revision. It may then count as written though it changed nothing.
    pub may_share_revision: bool,
}

impl Txn {
    /// The most guards, writes or reads, each. etcd takes 128, of which the store itself uses one.
    pub const MAX_PARTS: usize = 127;
    /// The most bytes of keys and values. This leaves room for framing under etcd's 1.5 MiB.
    pub const MAX_BYTES: usize = 1400 * 1024;

    /// Writes `ops` if all `guards` hold.
    pub fn new(guards: impl Into<Vec<Guard>>, ops: impl Into<Vec<Op>>) -> Self {
        Self { guards: guards.into(), ops: ops.into(), ..Self::default() }
    }

    /// The bytes of its keys and values.
    pub(crate) fn bytes(&self) -> usize {
        let keys = self.guards.iter().map(Guard::key).chain(self.ops.iter().map(Op::key)).chain(&self.otherwise);
        keys.map(|key| key.as_str().len()).chain(self.ops.iter().map(Op::value_bytes)).sum()
    }

    /// Whether its loss must be noticed. One of deletes alone is left out, since it may change nothing.
    pub(crate) fn is_witnessed(&self) -> bool {
        self.durability == Durability::BeforeReply && self.has_puts()
    }

    pub(crate) fn has_puts(&self) -> bool {
        self.ops.iter().any(|op| matches!(op, Op::Put { .. }))
    }
}

/// How a transaction ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The guards held and keys changed, at this revision.
    Written(Revision),
    /// The guards held, but there was nothing to change, so no watcher hears of it.
    Unchanged,
    /// A guard failed. Holds the entry of each `otherwise` key, in order.
    Refused(Vec<Option<Entry>>),
}

/// What happened to one key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    /// It was written.
    Put(Entry),
    /// It was deleted, or its lease ended.
    Delete(Key),
}

impl Event {
    /// The key concerned.
    pub fn key(&self) -> &Key {
        match self {
            Self::Put(Entry { key, .. }) | Self::Delete(key) => key,
        }
    }

    /// What the key now holds.
    pub fn entry(&self) -> Option<&Entry> {
        if let Self::Put(entry) = self { Some(entry) } else { None }
    }
}

/// All that one revision changed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    /// The revision.
    pub revision: Revision,
    /// Its events, in the order of the transaction's writes.
    pub events: Vec<Event>,
}

/// Batches of whole changes, in order and with no gap. After an error or the end, open a new one.
pub type Changes = BoxStream<'static, Result<Vec<Change>, Error>>;

/// Reads keys at one revision. If that is forgotten meanwhile, it gives [`Error::Compacted`].
#[async_trait]
pub(crate) trait Reader: Send + Sync {
    /// The entry of each of at most [`Txn::MAX_PARTS`] keys, in order.
    async fn get_all(&self, keys: Vec<Key>) -> Result<Vec<Option<Entry>>, Error>;

    async fn get(&self, key: &Key) -> Result<Option<Entry>, Error> {
        Ok(self.get_all(vec![key.clone()]).await?.pop().flatten())
    }

    async fn range(&self, range: &Range) -> Result<Page, Error>;
}

/// A place that keeps keys. Every call is linearizable and ends within a deadline of the back end's own.
#[async_trait]
pub(crate) trait Backend: Send + Sync {
    /// A reader that stays at the newest revision as of this call.
    async fn pinned(&self) -> Result<(Revision, Box<dyn Reader>), Error>;

    /// A reader for one read, where pinning would cost a round trip.
    async fn latest(&self) -> Result<Box<dyn Reader>, Error> {
        Ok(self.pinned().await?.1)
    }

    async fn txn(&self, txn: Txn) -> Result<Outcome, Error>;

    async fn grant(&self, ttl: Duration) -> Result<Lease, Error>;

    /// Restarts a lease's timer. A dead lease gives [`Error::LeaseGone`].
    async fn renew(&self, lease: LeaseId) -> Result<(), Error>;

    /// Ends a lease now, with its keys. Ending a dead one is no error.
    async fn revoke(&self, lease: LeaseId) -> Result<(), Error>;

    /// Every change after `after`. If some are forgotten, this or the stream gives [`Error::Compacted`].
    async fn watch(&self, after: Revision) -> Result<Changes, Error>;

    /// How far a store that others can restore has been followed.
    fn progress(&self) -> Option<Progress> {
        None
    }

    /// The newest write that no crash can undo and, where others may write, a guard that it is still the newest.
    fn durable(&self) -> (Revision, Option<Guard>);

    /// Does all that a restore does, if `guard` holds. A client has `seen` a revision that is lost.
    async fn go_back(&self, seen: Revision, guard: Guard) -> Result<(), Error>;

    fn space(&self) -> Space;

    /// Called at the start, and then each second. Only a server that `leads` does what concerns all.
    async fn maintain(&self, _leads: bool) -> Result<(), Error> {
        Ok(())
    }

    /// Whether a watch is sure to miss nothing when history is compacted.
    fn has_reliable_watches(&self) -> bool {
        true
    }

    /// Fails if this place lies inside another store.
    async fn check_not_nested(&self) -> Result<(), Error> {
        Ok(())
    }

    /// Flushes what is pending and stops the back end's tasks.
    async fn close(&self) -> Result<(), Error>;
}
