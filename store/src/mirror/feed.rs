//! The list-then-watch loop.
//!
//! A watch can die in silence, so a probe reads the store beside it. The mirror counts as fresh only
//! once a marker, written after the break, has come through the watch.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use floodwall_model::Revision;
use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::{Health, Mirror, View, marker};
use crate::{Change, Changes, Error, Outcome, Restored, Snapshot};

const PROBE_EVERY: Duration = Duration::from_secs(2);

/// Why the mirror stopped following the store.
#[derive(Debug, thiserror::Error)]
enum Break {
    /// The watch can resume where it stopped.
    #[error(transparent)]
    Interrupted(Error),
    /// Changes were missed, so everything must be read again.
    #[error("changes were missed")]
    Missed,
}

impl From<Error> for Break {
    fn from(error: Error) -> Self {
        if error == Error::Compacted { Self::Missed } else { Self::Interrupted(error) }
    }
}

/// Keeps views up to date with the store.
pub struct Feed {
    mirror: Mirror,
    views: Vec<Arc<dyn View>>,
    /// The last list, where a watch may miss events at a compaction. Once that is compacted, the feed lists again.
    listed: Mutex<Option<Arc<Snapshot>>>,
}

impl Feed {
    /// Loads `views` from the store. They stay as they are until [`Self::run`] is polled.
    pub async fn load(mirror: Mirror, mut views: Vec<Arc<dyn View>>) -> Result<Self, Error> {
        views.push(mirror.0.lineage.clone());
        let feed = Self { mirror, views, listed: Mutex::default() };
        feed.reload().await?;
        feed.set_health(Health::Fresh(Instant::now()));
        Ok(feed)
    }

    /// Follows the store, through any outage, until `stop`.
    pub fn run(self, stop: CancellationToken) -> BoxFuture<'static, ()> {
        // Boxed, so that it is compiled here, for speed, and not in the binary's crate, for size.
        Box::pin(async move { _ = stop.run_until_cancelled(self.follow_for_ever()).await })
    }

    async fn follow_for_ever(&self) -> Infallible {
        let backoff = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(50))
            .with_max_delay(Duration::from_millis(500))
            .with_jitter()
            .without_max_times();
        let mut delays = backoff.build();
        let mut missed = false;
        loop {
            let started = Instant::now();
            let Err(cause) = self.follow(&mut missed).await;
            missed |= matches!(cause, Break::Missed);
            if self.set_health(Health::Stale) {
                tracing::warn!(%cause, "lost the store; serving the last known state");
            }
            if started.elapsed() > PROBE_EVERY {
                delays = backoff.build();
            }
            sleep(delays.next().unwrap_or_default()).await;
        }
    }

    async fn follow(&self, missed: &mut bool) -> Result<Infallible, Break> {
        if *missed {
            self.reload().await?;
            *missed = false;
        }
        // The store may have been swapped while it was away; none of another's changes may be applied.
        self.probe().await?;
        // Or it may have gone back, and other servers have since written more than was lost.
        let signed = self.mirror.0.signed.borrow().clone();
        if !signed.is_empty() && self.mirror.store().go_back_unless_it_has(&signed).await? {
            return Err(Break::Missed);
        }
        let changes = self.mirror.store().watch(self.mirror.revision()).await?;
        tokio::select! {
            ended = self.apply_all(changes) => ended,
            ended = self.keep_probing() => ended,
        }
    }

    async fn reload(&self) -> Result<(), Error> {
        let store = self.mirror.store();
        let snapshot = store.snapshot().await?;
        *self.mirror.0.restored.lock() = store.restored().await?;
        for view in &self.views {
            view.load(&snapshot).await?;
        }
        self.mirror.0.metrics.loads.inc();
        self.set_revision(snapshot.revision());
        *self.listed.lock() = (!store.backend.has_reliable_watches()).then(|| snapshot.into());
        // On a shared etcd, that revision may be another tenant's, which the other servers never hear of.
        // The marker takes them past it, so that they do not seem behind to this server's clients.
        if store.is_shared()
            && let Err(cause) = store.txn(marker()).await
        {
            tracing::warn!(%cause, "the store can be read but not written");
        }
        Ok(())
    }

    async fn apply_all(&self, mut changes: Changes) -> Result<Infallible, Break> {
        while let Some(batch) = changes.next().await {
            let batch = batch?;
            let Some(newest) = batch.last().map(|change| change.revision) else { continue };
            batch.into_iter().for_each(|change| self.apply(change));
            self.views.iter().for_each(|view| view.publish());
            self.set_revision(newest);
        }
        Err(Error::Unavailable("the watch ended".into()).into())
    }

    fn apply(&self, Change { revision, mut events }: Change) {
        // The sort is stable, so each view gets its events in the transaction's order.
        events.sort_by(|a, b| a.key().root().cmp(b.key().root()));
        for events in events.chunk_by(|a, b| a.key().root() == b.key().root()) {
            let root = events[0].key().root();
            self.views.iter().filter(|view| view.root() == root).for_each(|view| view.apply(revision, events));
        }
    }

    async fn keep_probing(&self) -> Result<Infallible, Break> {
        if self.mirror.health() == Health::Stale {
            // With the store full, no marker can be written; reads are then as fresh as they can be shown to be.
            if let Ok(Outcome::Written(revision)) = self.mirror.store().txn(marker()).await {
                self.mirror.reach_within(revision, super::WRITE_VISIBLE_WITHIN).await?;
            } else {
                self.probe().await?;
            }
            self.set_health(Health::Fresh(Instant::now()));
            tracing::info!(revision = %self.mirror.revision(), "following the store again");
        }
        loop {
            sleep(PROBE_EVERY).await;
            self.probe().await?;
        }
    }

    /// A snapshot fails unless the store is still the same one.
    async fn probe(&self) -> Result<(), Break> {
        let shown = self.mirror.revision();
        if self.mirror.store().snapshot().await?.revision() < shown {
            tracing::error!(%shown, "the store has gone back to an earlier revision");
            return Err(Break::Missed);
        }
        let listed = self.listed.lock().clone();
        if let Some(listed) = listed {
            listed.get(&Restored::key()).await?;
        }
        Ok(())
    }

    fn set_revision(&self, revision: Revision) {
        self.mirror.0.metrics.revision.set(revision.0.cast_signed());
        self.mirror.0.revision.send_replace(revision);
    }

    /// Returns whether that changed anything.
    fn set_health(&self, health: Health) -> bool {
        self.mirror.0.metrics.stale.set((health == Health::Stale).into());
        self.mirror.0.health.send_if_modified(|current| std::mem::replace(current, health) != health)
    }
}
