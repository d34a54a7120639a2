//! One list-then-watch loop that keeps every room's state in memory.
//!
//! [`Feed`] is the loop, and the only writer. [`Mirror`] is what the rooms hold: it writes through to the
//! store, and says how far and how fresh the state in memory is.

mod feed;
mod metrics;
mod upkeep;
mod view;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use floodwall_model::Revision;
use parking_lot::{Mutex, RwLock};
use prometheus_client::registry::Registry;
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

pub use feed::Feed;
use metrics::Metrics;
pub use view::View;

use crate::lineage::Lineage;
use crate::{Durability, Error, Key, Op, Outcome, Restored, Store, Txn};

/// How long a write waits to be mirrored. It covers a failover between etcd members.
const WRITE_VISIBLE_WITHIN: Duration = Duration::from_secs(8);
/// How long a reader that has seen a newer revision elsewhere waits for this server.
const CATCH_UP_WITHIN: Duration = Duration::from_secs(1);

/// Whether the mirror is following the store.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Health {
    /// It is, and has been without a break since this time.
    Fresh(Instant),
    /// It is not, so reads may miss changes.
    Stale,
}

/// The rooms' handle on the store and on the state in memory. Clones share it.
#[derive(Clone)]
pub struct Mirror(Arc<Shared>);

struct Shared {
    store: Store,
    revision: watch::Sender<Revision>,
    health: watch::Sender<Health>,
    restored: Mutex<Option<Restored>>,
    lineage: Arc<RwLock<Lineage>>,
    signed: watch::Sender<Bytes>,
    metrics: Metrics,
}

impl Mirror {
    /// A mirror of `store`. It is empty until a [`Feed`] has loaded it.
    pub fn new(store: Store, metrics: &mut Registry) -> Self {
        Self(Arc::new(Shared {
            store,
            revision: watch::Sender::new(Revision::ZERO),
            health: watch::Sender::new(Health::Stale),
            restored: Mutex::default(),
            lineage: Arc::default(),
            signed: watch::Sender::default(),
            metrics: Metrics::new(metrics),
        }))
    }

    /// The store itself, for leases and for what is not kept in memory.
    pub fn store(&self) -> &Store {
        &self.0.store
    }

    /// Every view shows all changes up to this revision, and perhaps some later ones.
    pub fn revision(&self) -> Revision {
        *self.0.revision.borrow()
    }

    /// Whether the mirror is following the store.
    pub fn health(&self) -> Health {
        *self.0.health.borrow()
    }

    /// Follows [`Self::health`].
    pub fn watch_health(&self) -> watch::Receiver<Health> {
        self.0.health.subscribe()
    }

    /// The last time that the store went back to an earlier state, if it ever has.
    pub fn restored(&self) -> Option<Restored> {
        self.0.restored.lock().clone()
    }

    /// Runs a transaction, and returns once the views show it.
    pub async fn commit(&self, txn: Txn) -> Result<Outcome, Error> {
        let started = Instant::now();
        let outcome = self.0.store.txn(txn).await;
        self.0.metrics.count_write(&outcome, started.elapsed());
        if let Ok(Outcome::Written(revision)) = outcome {
            self.reach_within(revision, WRITE_VISIBLE_WITHIN).await?;
        }
        outcome
    }

    /// Returns once the views show all that was written before this call, through any server. It costs
    /// a write, so it is for after a refused transaction, not for every read.
    pub async fn catch_up(&self) -> Result<(), Error> {
        self.commit(marker()).await.map(drop)
    }

    /// Waits briefly until the views show `revision`.
    pub async fn reach(&self, revision: Revision) -> Result<(), Error> {
        self.reach_within(revision, CATCH_UP_WITHIN).await
    }

    async fn reach_within(&self, revision: Revision, limit: Duration) -> Result<(), Error> {
        if self.revision() >= revision {
            return Ok(());
        }
        let mut shown = self.0.revision.subscribe();
        timeout(limit, async { drop(shown.wait_for(|shown| *shown >= revision).await) }).await.map_err(|_| {
            Error::Unavailable(format!("this server has seen revision {}, and not yet {revision}", self.revision()))
        })
    }
}

/// A write that means nothing, but that every server's watch delivers.
fn marker() -> Txn {
    let put = Op::Put { key: Key::new("store/marker"), value: Bytes::new(), lease: None };
    Txn { durability: Durability::Soon, ..Txn::new([], [put]) }
}
