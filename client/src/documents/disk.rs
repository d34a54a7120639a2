//! Starting from what is on disk, and keeping the cache up to date.
//!
//! A client follows every config in the cache, even those that only an earlier run or another process has read. That
//! is how all of them stay as of one revision.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use chrono::{TimeDelta, Utc};
use floodwall_model::documents::MAX_FOLLOWED_CONFIGS;
use tokio::time::{Instant, sleep, timeout};

use super::feed::{Feed, WantedBy};
use super::manifest::{self, Config, Configs, Saved};
use super::{Kind, Source, local};

const CACHE: &str = "documents";
const STATE: &str = "state";
const CONFIRMED: &str = "confirmed";
const TICK: Duration = Duration::from_secs(1);
/// Even with no change, to note which configs are in use, and that all was right until now.
const SAVE_EVERY: Duration = Duration::from_secs(60);
const REST_AFTER_SAVING: Duration = Duration::from_millis(100);
/// Allows for a clock that differs from the server's.
const DRILL_GRACE: TimeDelta = TimeDelta::seconds(2);

/// Takes in the cache, or else the snapshot.
pub(super) async fn read(feed: &Feed) {
    let (cache, snapshot) = (&feed.link.settings().cache, local::read_snapshot(feed).await);
    if let Some(saved) = cache.read(CACHE, STATE, manifest::load).await {
        start_from(feed, Source::Cache, saved, cache.load(CACHE, CONFIRMED).await);
    } else if let Some((versions, exported)) = snapshot {
        let mut broadcast = versions.clone();
        broadcast.retain(|(kind, _), _| kind.is_broadcast());
        start_from(feed, Source::Snapshot, Saved { broadcast, ..Saved::default() }, exported);
    }
    feed.progress.send_modify(|progress| progress.has_read_disk = true);
}

fn start_from(feed: &Feed, source: Source, saved: Saved, confirmed: Option<SystemTime>) {
    let mut versions: BTreeMap<_, _> = saved.broadcast.into_iter().map(|(key, version)| (key, Some(version))).collect();
    let (mut held, mut wanted) = (feed.held.lock(), BTreeMap::new());
    for (name, Config { latest, good, used }) in saved.configs {
        held.offer(&name, good);
        versions.insert((Kind::Config, name.clone()), latest);
        wanted.insert(name, WantedBy::Cache { used });
    }
    held.receive(versions, true);
    held.end_drills(Utc::now() - DRILL_GRACE);
    feed.progress.send_modify(|progress| {
        (progress.source, progress.revision) = (Some(source), saved.as_of);
        (progress.confirmed, progress.wanted) = (confirmed, wanted);
    });
}

/// Keeps the cache up to date, and the time at which the state was last right, until the client has closed.
pub(super) async fn keep_saving(feed: &Feed) {
    let (mut progress, closing, cache) = (feed.progress.subscribe(), feed.link.closing(), &feed.link.settings().cache);
    let mut saved_at = None::<Instant>;
    loop {
        let is_last = closing.run_until_cancelled(timeout(TICK, progress.changed())).await.is_none();
        if feed.is_live(&feed.progress.borrow()) {
            // Silently, since this is no news to anyone.
            feed.progress.send_if_modified(|progress| progress.confirmed.replace(SystemTime::now()).is_none());
        } else {
            feed.held.lock().end_drills(Utc::now() - DRILL_GRACE);
        }
        let is_due = feed.held.lock().is_unsaved || is_last || saved_at.is_none_or(|at| at.elapsed() > SAVE_EVERY);
        if is_due && cache.is_on() && feed.progress.borrow().source == Some(Source::Server) {
            let confirmed = feed.progress.borrow().confirmed;
            saved_at = save(feed).await.then(Instant::now);
            if saved_at.is_some() {
                cache.save(CACHE, CONFIRMED, confirmed).await;
            }
            closing.run_until_cancelled(sleep(REST_AFTER_SAVING)).await;
        }
        if is_last {
            return;
        }
    }
}

/// Returns false if it must be tried again.
async fn save(feed: &Feed) -> bool {
    let today = Utc::now().date_naive();
    let (state, followed) = {
        let (mut held, progress) = (feed.held.lock(), feed.progress.borrow());
        held.is_unsaved = false;
        let configs = progress.wanted.iter().filter_map(|(name, wanted_by)| {
            let (latest, good) = held.config(name)?;
            let used = if let WantedBy::Cache { used } = wanted_by { *used } else { today };
            Some((name.clone(), Config { latest: latest.cloned(), good: good?.clone(), used }))
        });
        let state = Saved { as_of: progress.revision, broadcast: held.broadcast(), configs: configs.collect() };
        (state, progress.wanted.keys().cloned().collect())
    };
    let saving = move |folder: &_| manifest::save(folder, state, &followed, today);
    let Some(lacking) = feed.link.settings().cache.write(CACHE, STATE, saving).await else { return false };
    let is_saved = lacking.is_empty();
    adopt(feed, lacking);
    is_saved
}

/// Follows the configs that another process has added to the cache.
fn adopt(feed: &Feed, configs: Configs) {
    let mut held = feed.held.lock();
    feed.progress.send_if_modified(|progress| {
        let before = progress.wanted.len();
        for (name, Config { good, used, .. }) in configs {
            // It is from another moment than the rest, so it may only stand behind a server's answer.
            if held.config(&name).is_some() {
                held.offer(&name, good);
            } else if progress.wanted.len() < MAX_FOLLOWED_CONFIGS {
                progress.wanted.entry(name).or_insert(WantedBy::Cache { used });
            }
        }
        progress.wanted.len() > before
    });
}
