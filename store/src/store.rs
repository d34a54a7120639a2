//! The handle through which the rooms use either back end.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use floodwall_model::Revision;

use crate::contract::Backend;
use crate::identity::Identity;
use crate::{
    Changes, EmbeddedConfig, Entry, Error, EtcdConfig, Key, Lease, LeaseId, Outcome, Page, Progress, Range, Restored,
    Snapshot, Space, Target, Txn,
};

/// An open store. Clones share it.
#[derive(Clone)]
pub struct Store {
    pub(crate) backend: Arc<dyn Backend>,
    id: Arc<str>,
    shared: bool,
}

impl Store {
    /// Opens the embedded store in `folder`, making both if need be.
    pub async fn embedded(folder: &Path) -> Result<Self, Error> {
        Target::Embedded(EmbeddedConfig::new(folder)).open().await
    }

    /// Opens a store on etcd.
    pub async fn etcd(config: EtcdConfig) -> Result<Self, Error> {
        Target::Etcd(config.into()).open().await
    }

    pub(crate) async fn open(backend: Arc<dyn Backend>, shared: bool) -> Result<Self, Error> {
        let identity = async {
            let identity = Identity::read_or_create(&*backend).await?;
            // This ties the back end to the store that it has found, before anything else is written.
            backend.pinned().await.map(|_| identity)
        };
        let store = match identity.await {
            Ok(identity) => Self { backend, id: identity.id.into(), shared },
            Err(error) => return backend.close().await.and(Err(error)),
        };
        // A store that is full, or that will not tell its status, can still be read.
        for step in [store.backend.maintain(false).await, store.record_start().await] {
            if let Err(cause) = step {
                tracing::warn!(%cause, "cannot check the store, or record this start in it");
            }
        }
        Ok(store)
    }

    /// The random ID that tells this store from any other.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Whether other servers may be using this store too.
    pub fn is_shared(&self) -> bool {
        self.shared
    }

    /// How far this server has followed a shared store. See [`EtcdConfig::progress`].
    pub fn progress(&self) -> Option<Progress> {
        self.backend.progress()
    }

    /// How full it is, as of at most a few seconds ago.
    pub fn space(&self) -> Space {
        self.backend.space()
    }

    /// The last time that it went back to an earlier state, if it ever has.
    pub async fn restored(&self) -> Result<Option<Restored>, Error> {
        self.get(&Restored::key()).await?.map(|entry| entry.json()).transpose()
    }

    /// Reads one key.
    pub async fn get(&self, key: &Key) -> Result<Option<Entry>, Error> {
        self.backend.latest().await?.get(key).await
    }

    /// Reads several keys at once, and gives the entry of each in order.
    pub async fn get_all(&self, keys: &[Key]) -> Result<Vec<Option<Entry>>, Error> {
        let (reader, mut entries) = (self.backend.latest().await?, Vec::with_capacity(keys.len()));
        for keys in keys.chunks(Txn::MAX_PARTS) {
            entries.extend(reader.get_all(keys.to_vec()).await?);
        }
        Ok(entries)
    }

    /// The store as it is now, for several reads that must agree. Do not keep it for long.
    pub async fn snapshot(&self) -> Result<Snapshot, Error> {
        let (revision, reader) = self.backend.pinned().await?;
        Ok(Snapshot { revision, reader })
    }

    /// Reads one page of keys.
    pub async fn range(&self, range: &Range) -> Result<Page, Error> {
        self.backend.latest().await?.range(range).await
    }

    /// Runs a transaction. To read the result from memory afterwards, use [`crate::Mirror::commit`].
    pub async fn txn(&self, txn: Txn) -> Result<Outcome, Error> {
        check_limits(&txn)?;
        self.backend.txn(txn).await
    }

    /// Starts a lease of at least `ttl`.
    pub async fn grant(&self, ttl: Duration) -> Result<Lease, Error> {
        self.backend.grant(ttl).await
    }

    /// Restarts a lease's timer, with no write. A dead lease gives [`Error::LeaseGone`].
    pub async fn renew(&self, lease: LeaseId) -> Result<(), Error> {
        self.backend.renew(lease).await
    }

    /// Ends a lease now, with its keys. Ending a dead one is no error.
    pub async fn revoke(&self, lease: LeaseId) -> Result<(), Error> {
        self.backend.revoke(lease).await
    }

    /// Every change after the given revision.
    pub async fn watch(&self, after: Revision) -> Result<Changes, Error> {
        self.backend.watch(after).await
    }

    /// Flushes what is pending. Later calls fail.
    pub async fn close(&self) -> Result<(), Error> {
        self.backend.close().await
    }
}

/// Holds both back ends to etcd's limits, so that what works on one works on the other.
fn check_limits(txn: &Txn) -> Result<(), Error> {
    let parts = txn.guards.len().max(txn.ops.len()).max(txn.otherwise.len());
    if parts > Txn::MAX_PARTS {
        return Err(Error::TooLarge(format!("it has {parts} parts, and may have {}", Txn::MAX_PARTS)));
    }
    let bytes = txn.bytes();
    if bytes > Txn::MAX_BYTES {
        return Err(Error::TooLarge(format!("it has {bytes} bytes, and may have {}", Txn::MAX_BYTES)));
    }
    debug_assert!(
        txn.ops.iter().enumerate().all(|(at, op)| txn.ops[..at].iter().all(|earlier| earlier.key() != op.key())),
        "etcd refuses a transaction that writes one key twice"
    );
    Ok(())
}
