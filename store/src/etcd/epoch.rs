//! Notices when etcd has been emptied, swapped or restored from its own snapshot under running servers.
//!
//! One key names the store and its epoch, and every durable write touches it. A server knows the newest
//! revision at which it has seen that key, and guards each transaction on the key being no older. So once
//! etcd has lost a write that the server has seen, it takes no further one from that server, until the
//! loss is dealt with as a restore and a new epoch begins.
//!
//! A server that knows nothing of the lost writes may be first to write, and its revision may be a high one,
//! as after `--bump-revision`. So the others also compare how many times the key has been written.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use etcd_client::GetOptions;
use floodwall_model::Revision;
use tokio_util::sync::CancellationToken;

use super::Etcd;
use super::keyspace::{Keyspace, revision_of};
use super::maintenance::raft_key;
use crate::identity::{EPOCHS, epoch_key};
use crate::{Entry, Error, Guard, Key, Op, Range, Restored, Txn};

/// How far a server has followed a store.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Progress {
    /// The store's ID.
    pub store_id: String,
    /// The newest durable write seen.
    pub revision: Revision,
    /// How many durable writes that revision's epoch is known to have had.
    #[serde(default)]
    pub writes: u64,
}

/// One store, between two restores.
pub(super) struct Epoch {
    id: String,
    pub(super) key: Key,
    pub(super) keyspace: Keyspace,
    seen: AtomicU64,
    writes: AtomicU64,
    /// Ends this epoch's watches.
    pub(super) over: CancellationToken,
}

impl Epoch {
    /// The newest revision at which [`Self::key`] is known to have been written.
    pub(super) fn seen(&self) -> Revision {
        Revision(self.seen.load(Ordering::Acquire))
    }

    pub(super) fn saw(&self, revision: Revision) {
        self.seen.fetch_max(revision.0, Ordering::Release);
    }

    pub(super) fn progress(&self) -> Progress {
        Progress { store_id: self.id.clone(), revision: self.seen(), writes: self.writes.load(Ordering::Acquire) }
    }
}

/// The epoch key as it is in etcd now.
struct Found {
    id: String,
    floor: Revision,
    /// With etcd's own revision.
    entry: Entry,
    writes: u64,
}

impl Found {
    fn written(&self) -> Revision {
        Revision(self.floor.0 + self.entry.modified.0)
    }

    fn is_behind(&self, known: &Progress) -> bool {
        let is_later_epoch = self.floor > known.revision;
        self.written() < known.revision || (!is_later_epoch && self.writes < known.writes)
    }
}

impl Etcd {
    /// Checks that etcd still holds the store as this server knows it, and begins a new epoch if it has gone
    /// back. Returns the epoch, and etcd's own newest revision.
    pub(super) async fn confirm_epoch(&self) -> Result<(Arc<Epoch>, Revision), Error> {
        loop {
            // Taken before the read, which must then be at least as new.
            let known = self.epoch().map(|epoch| epoch.progress());
            let (found, newest) = self.find_epoch().await?;
            let found = match (found, &known) {
                (Some(found), known) if known.as_ref().is_none_or(|known| known.store_id == found.id) => found,
                (_, known) => return Err(replaced(known.as_ref())),
            };
            let known = known.or_else(|| self.0.config.progress.clone()).filter(|known| known.store_id == found.id);
            match known.filter(|known| found.is_behind(known)) {
                Some(known) => {
                    tracing::error!(was = %known.revision, is = %found.written(), "etcd has gone back in time; treating that as a restore");
                    self.begin_epoch(found, known.revision, None).await?;
                }
                None => return Ok((self.adopt(found), newest)),
            }
        }
    }

    async fn find_epoch(&self) -> Result<(Option<Found>, Revision), Error> {
        let (low, high) = Range::new(Key::new(EPOCHS), 1).bounds();
        let plain = &self.0.plain;
        let mut reply = self.read(plain.path(&low), GetOptions::new().with_range(plain.path(&high))).await?;
        let found = reply.take_kvs().pop().and_then(|stored| {
            let (writes, entry) = (stored.version().cast_unsigned(), plain.entry(stored.0));
            let [id, floor] = entry.key.below(EPOCHS)?;
            Some(Found { id: id.into_owned(), floor: Revision(floor.parse().ok()?), entry, writes })
        });
        Ok((found, revision_of(reply.header())))
    }

    fn adopt(&self, found: Found) -> Arc<Epoch> {
        let mut current = self.0.epoch.lock();
        // A slower read may bring an epoch that is already over.
        if let Some(epoch) = current.as_ref().filter(|epoch| epoch.key >= found.entry.key) {
            if epoch.key == found.entry.key {
                epoch.saw(found.written());
                epoch.writes.fetch_max(found.writes, Ordering::Release);
            }
            return epoch.clone();
        }
        let (seen, keyspace) = (found.written().0.into(), self.0.plain.raised_by(found.floor));
        let (writes, over) = (found.writes.into(), CancellationToken::new());
        let epoch = Arc::new(Epoch { id: found.id, key: found.entry.key, keyspace, seen, writes, over });
        if let Some(earlier) = current.replace(epoch.clone()) {
            earlier.over.cancel();
        }
        epoch
    }

    /// Begins a new epoch, if `guard` holds in this one.
    pub(super) async fn go_back_from(&self, seen: Revision, guard: Guard) -> Result<(), Error> {
        let known = self.confirm_epoch().await?.0.progress();
        let found = self.find_epoch().await?.0.filter(|found| found.id == known.store_id);
        self.begin_epoch(found.ok_or_else(|| replaced(Some(&known)))?, seen, Some(guard)).await?;
        self.confirm_epoch().await.map(drop)
    }

    /// If several servers try this at once, one succeeds and the others find its epoch.
    async fn begin_epoch(&self, lost: Found, newest_known: Revision, guard: Option<Guard>) -> Result<(), Error> {
        let restored = Restored::now(true);
        let floor = restored.revision_floor(newest_known.max(lost.written()));
        let mut ops = restored.ops(self.0.config.after_restore);
        ops.push(Op::put_json(epoch_key(&lost.id, floor), &0, None));
        ops.extend([lost.entry.key.clone(), raft_key()].map(Op::Delete));
        let guards: Vec<_> = guard.into_iter().chain([Guard::Present(lost.entry.key)]).collect();
        self.send(&self.0.plain.raised_by(lost.floor), &Txn::new(guards, ops), None).await.map(drop)
    }
}

fn replaced(known: Option<&Progress>) -> Error {
    let id = known.map_or("", |known| &known.store_id);
    Error::Unavailable(format!("it no longer holds store {id}; bring that back, or restore a backup of it"))
}
