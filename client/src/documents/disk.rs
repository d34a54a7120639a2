//! What keeps an application going without a server: the cache, the snapshot and the override file.

use std::io;
use std::path::Path;
use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use chrono::{TimeDelta, Utc};
use floodwall_model::DocumentName;
use floodwall_model::documents::Bundle;
use serde::{Deserialize, Serialize};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, timeout};

use super::feed::Feed;
use super::held::{Key, Version, Versions};
use super::{Format, Kind, Source};
use crate::Revision;

const CACHE: &str = "documents";
/// Switches and rules share a file, so that a restart cannot find half of a plan.
const BROADCAST: &str = "broadcast";
const CONFIRMED: &str = "confirmed";
const CONFIG_CACHE: &str = "config";
const TICK: Duration = Duration::from_secs(1);
const SAVE_CONFIRMED_EVERY: Duration = Duration::from_secs(60);
const REST_AFTER_SAVING: Duration = Duration::from_millis(100);
/// Allows for a clock that differs from the server's.
const DRILL_GRACE: TimeDelta = TimeDelta::seconds(2);

#[derive(Serialize, Deserialize)]
struct Saved {
    as_of: Revision,
    documents: Vec<SavedDocument>,
}

#[derive(Serialize, Deserialize)]
struct SavedDocument {
    kind: Kind,
    name: DocumentName,
    revision: Revision,
    format: Option<Format>,
    base64: String,
}

impl Saved {
    fn of<'a>(as_of: Revision, versions: impl IntoIterator<Item = (&'a Key, &'a Version)>) -> Self {
        let save = |((kind, name), Version { revision, format, body }): (&Key, &Version)| SavedDocument {
            kind: *kind,
            name: name.clone(),
            revision: *revision,
            format: *format,
            base64: STANDARD.encode(body),
        };
        Self { as_of, documents: versions.into_iter().map(save).collect() }
    }

    async fn load(feed: &Feed, kind: &str, name: &str) -> Option<(Revision, Versions)> {
        let Self { as_of, documents } = feed.link.settings().cache.load(kind, name).await?;
        let restore = |SavedDocument { kind, name, revision, format, base64 }| {
            Some(((kind, name), Version { revision, format, body: STANDARD.decode(base64).ok()?.into() }))
        };
        Some((as_of, documents.into_iter().map(restore).collect::<Option<_>>()?))
    }
}

/// Reads a file in the format of an export. `if_empty` stands in for a file that holds nothing.
async fn read_bundle(path: &Path, if_empty: Option<Bundle>) -> Result<Versions, String> {
    let file = path.to_owned();
    let read = spawn_blocking(move || {
        let bundle: Option<Bundle> = Format::Yaml.parse(&std::fs::read(file)?).map_err(io::Error::other)?;
        let Bundle { switches, rules, configs, .. } =
            bundle.or(if_empty).ok_or_else(|| io::Error::other("it is empty"))?;
        let version = |body: Vec<u8>, format| Version { revision: Revision::ZERO, format, body: body.into() };
        let mut versions = Versions::new();
        for (name, switch) in switches {
            versions.insert((Kind::Switch, name), version(serde_json::to_vec(&switch)?, None));
        }
        for (name, rule) in rules {
            floodwall_guard::Rule::from_json(&rule).map_err(|why| io::Error::other(format!("rules.{name}.{why}")))?;
            versions.insert((Kind::Rule, name), version(serde_json::to_vec(&rule)?, None));
        }
        versions
            .extend(configs.into_iter().map(|(name, file)| ((Kind::Config, name), version(file.bytes, file.format))));
        Ok::<_, io::Error>(versions)
    });
    read.await
        .unwrap_or_else(|panic| Err(panic.into()))
        .map_err(|cause| format!("{} cannot be used: {cause}", path.display()))
}

async fn modified(path: &Path) -> Option<SystemTime> {
    tokio::fs::metadata(path).await.ok()?.modified().ok()
}

/// Takes in all that is on disk but the cached configs, which are read when they are asked for.
pub(super) async fn read_all(feed: &Feed) -> Overrides {
    let (settings, mut overrides) = (feed.link.settings(), Overrides::default());
    overrides.read_if_changed(feed).await;
    let mut start = None;
    if let Some(path) = &settings.snapshot {
        // An export that failed leaves an empty file, which must not pass for a namespace without rules.
        match read_bundle(path, None).await {
            Ok(versions) => {
                start = Some((
                    Source::Snapshot,
                    Revision::ZERO,
                    feed.snapshot.get_or_init(|| versions).clone(),
                    modified(path).await,
                ))
            }
            Err(why) => {
                tracing::error!(why, "ignoring the snapshot");
                feed.progress.send_modify(|progress| progress.snapshot_error = Some(why));
            }
        }
    }
    if let Some((as_of, versions)) = Saved::load(feed, CACHE, BROADCAST).await {
        start = Some((Source::Cache, as_of, versions, settings.cache.load(CACHE, CONFIRMED).await));
    }
    if let Some((source, revision, versions, confirmed)) = start {
        let broadcast = versions.into_iter().filter(|((kind, _), _)| kind.is_broadcast());
        let mut held = feed.held.lock();
        held.receive(broadcast.map(|(key, version)| (key, Some(version))).collect(), true);
        held.end_drills(Utc::now() - DRILL_GRACE);
        held.unsaved.clear();
        feed.progress.send_modify(|progress| {
            (progress.source, progress.revision, progress.confirmed) = (Some(source), revision, confirmed)
        });
    }
    feed.progress.send_modify(|progress| progress.has_read_disk = true);
    overrides
}

/// A config from the cache, with the revision that it is as of, or else from the snapshot.
pub(super) async fn read_config(feed: &Feed, name: &DocumentName) -> (Revision, Option<Version>) {
    let key = (Kind::Config, name.clone());
    match Saved::load(feed, CONFIG_CACHE, name).await {
        Some((as_of, mut versions)) => (as_of, versions.remove(&key)),
        None => (Revision::ZERO, feed.snapshot.get().and_then(|snapshot| snapshot.get(&key).cloned())),
    }
}

/// Keeps the cache up to date, and the time at which the state was last right, until the client has closed.
pub(super) async fn keep_saving(feed: &Feed) {
    let (mut progress, closing) = (feed.progress.subscribe(), feed.link.closing());
    let (mut has_saved, mut confirmed_at) = (false, None::<Instant>);
    loop {
        let is_last = closing.run_until_cancelled(timeout(TICK, progress.changed())).await.is_none();
        if feed.is_live(&feed.progress.borrow()) {
            // Silently, since this is no news to anyone.
            feed.progress.send_if_modified(|progress| progress.confirmed.replace(SystemTime::now()).is_none());
        } else {
            feed.held.lock().end_drills(Utc::now() - DRILL_GRACE);
        }
        if feed.progress.borrow().source == Some(Source::Server) {
            let has_changed = save_changes(feed, !std::mem::replace(&mut has_saved, true)).await;
            if has_changed || is_last || confirmed_at.is_none_or(|at| at.elapsed() > SAVE_CONFIRMED_EVERY) {
                let confirmed = feed.progress.borrow().confirmed;
                feed.link.settings().cache.save(CACHE, CONFIRMED, confirmed).await;
                confirmed_at = Some(Instant::now());
                closing.run_until_cancelled(sleep(REST_AFTER_SAVING)).await;
            }
        }
        if is_last {
            return;
        }
    }
}

/// Returns whether there were any.
async fn save_changes(feed: &Feed, is_first: bool) -> bool {
    let mut files = Vec::new();
    {
        let mut held = feed.held.lock();
        let (unsaved, as_of) = (std::mem::take(&mut held.unsaved), feed.progress.borrow().revision);
        if is_first || unsaved.iter().any(|(kind, _)| kind.is_broadcast()) {
            let broadcast = held.good.iter().filter(|((kind, _), _)| kind.is_broadcast());
            files.push((CACHE, BROADCAST.to_owned(), Saved::of(as_of, broadcast)));
        }
        for key in unsaved.iter().filter(|(kind, _)| *kind == Kind::Config) {
            files.push((CONFIG_CACHE, key.1.to_string(), Saved::of(as_of, held.good.get_key_value(key))));
        }
    }
    let has_changed = !files.is_empty();
    for (kind, name, saved) in files {
        feed.link.settings().cache.save(kind, &name, saved).await;
    }
    has_changed
}

/// The override file, as it was when it was last read.
#[derive(Default)]
pub(super) struct Overrides {
    modified: Option<SystemTime>,
}

impl Overrides {
    pub(super) async fn keep_following(&mut self, feed: &Feed) {
        while feed.link.settings().overrides.is_some() {
            sleep(TICK / 2).await;
            self.read_if_changed(feed).await;
        }
    }

    async fn read_if_changed(&mut self, feed: &Feed) {
        let Some(path) = &feed.link.settings().overrides else { return };
        let modified = modified(path).await;
        if std::mem::replace(&mut self.modified, modified) == modified {
            return;
        }
        let read =
            if modified.is_some() { read_bundle(path, Some(Bundle::default())).await } else { Ok(Versions::new()) };
        let outcome = read.map(|versions| {
            tracing::warn!(?path, documents = versions.len(), "the local overrides have changed");
            feed.held.lock().set_overrides(versions);
        });
        let error = outcome.err().inspect(|why| tracing::error!(why, "the local overrides stay as they were"));
        feed.progress.send_modify(|progress| progress.override_error = error);
    }
}
