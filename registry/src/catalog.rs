//! The registry's view of the store, and the task that tells watchers of its changes.

use std::collections::HashSet;
use std::convert::Infallible;
use std::time::Duration;

use async_trait::async_trait;
use floodwall_model::Revision;
use floodwall_quotas::{Metered, Tally};
use floodwall_store::{Error, Event, Key, Snapshot, View};
use parking_lot::{Mutex, RwLock};
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep};

use crate::ServicePath;
use crate::path::ROOT;
use crate::state::State;
use crate::watch::Followers;

/// The pause after a round of pushes, for each subscription in it. A lone change goes out at once, while
/// a burst is coalesced, and cannot take all of a server's time.
const PAUSE_PER_PUSH: Duration = Duration::from_micros(25);
const SHORTEST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);
/// An empty service is kept for at least this long, for watchers that are just reconnecting.
const SWEEP_EVERY: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(crate) struct Catalog {
    pub(crate) state: RwLock<State>,
    /// Lock this after `state`, if both are needed.
    pub(crate) followers: Followers,
    /// Signals any change.
    pub(crate) changes: watch::Sender<()>,
    /// The followed services whose followers have yet to be told.
    untold: Mutex<HashSet<ServicePath>>,
    news: Notify,
}

impl Catalog {
    pub(crate) async fn push_changes(&self) -> Infallible {
        loop {
            self.news.notified().await;
            let changed = std::mem::take(&mut *self.untold.lock());
            let told: usize = changed.iter().map(|service| self.followers.tell(service)).sum();
            sleep((PAUSE_PER_PUSH * told as u32).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)).await;
        }
    }

    pub(crate) async fn sweep(&self, revision: impl Fn() -> Revision) -> Infallible {
        loop {
            let before = revision();
            sleep(SWEEP_EVERY).await;
            self.state.write().forget_empty(before, |service| self.followers.follow(service));
        }
    }
}

impl Metered for Catalog {
    fn read(&self, reader: &mut dyn FnMut(&Tally)) {
        reader(&self.state.read().indexes.tally);
    }
}

#[async_trait]
impl View for Catalog {
    fn root(&self) -> &'static str {
        ROOT
    }

    async fn load(&self, snapshot: &Snapshot) -> Result<(), Error> {
        // Deletions leave no trace, so every service counts as changed at the snapshot's revision.
        let (revision, now) = (snapshot.revision(), Instant::now());
        let mut loaded = State { forgotten: revision, ..State::default() };
        snapshot.each(Key::new(ROOT), |entry| drop(loaded.apply(revision, &Event::Put(entry), now))).await?;

        let mut state = self.state.write();
        let followed = self.followers.services();
        followed.iter().for_each(|service| loaded.keep(service));
        loaded.indexes.probed_edits += state.indexes.probed_edits + 1;
        let _dropped_after_the_lock = std::mem::replace(&mut *state, loaded);
        drop(state);
        self.untold.lock().extend(followed);
        self.publish();
        Ok(())
    }

    fn apply(&self, revision: Revision, events: &[Event]) {
        let (mut state, now) = (self.state.write(), Instant::now());
        // Whoever starts to follow after this check reads the state afterwards, and so misses nothing.
        let changed = events.iter().filter_map(|event| state.apply(revision, event, now));
        for service in changed.filter(|service| self.followers.follow(service)) {
            self.untold.lock().insert(service);
        }
    }

    fn publish(&self) {
        self.changes.send_replace(());
        if !self.untold.lock().is_empty() {
            self.news.notify_one();
        }
    }
}
