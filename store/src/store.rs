//! The handle through which the rooms use either back end.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use floodwall_model::Revision;

use crate::contract::Backend;
use crate::embedded::Embedded;
use crate::etcd::{Etcd, EtcdConfig, Progress};
use crate::identity::Identity;
use crate::{Changes, Entry, Error, Key, Lease, LeaseId, Outcome, Page, Range, Snapshot, Txn};

/// An open store. Clones share it.
#[derive(Clone)]
pub struct Store {
    backend: Arc<dyn Backend>,
    id: Arc<str>,
    shared: bool,
}

impl Store {
    /// Opens the embedded store in `folder`, making both if need be.
    pub async fn embedded(folder: &Path) -> Result<Self, Error> {
        Self::open(Arc::new(Embedded::open(folder, Revision::ZERO).await?), false).await
    }

    /// Opens a store on etcd.
    pub async fn etcd(config: EtcdConfig) -> Result<Self, Error> {
        Self::open(Arc::new(Etcd::connect(config).await?), true).await
    }

    async fn open(backend: Arc<dyn Backend>, shared: bool) -> Result<Self, Error> {
        let identity = async {
            let identity = Identity::read_or_create(&*backend).await?;
            // This ties the back end to the store that it has found, before anything else is written.
            backend.pinned().await.map(|_| identity)
        };
        match identity.await {
            Ok(identity) => Ok(Self { backend, id: identity.id.into(), shared }),
            Err(error) => backend.close().await.and(Err(error)),
        }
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
