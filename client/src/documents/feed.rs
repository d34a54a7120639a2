//! Fills what a client holds from the servers and from disk, and knows how fresh that is.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use chrono::NaiveDate;
use floodwall_model::DocumentName;
use floodwall_model::documents::MAX_FOLLOWED_CONFIGS;
use floodwall_proto::v1::DocumentPush;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::timeout;

use super::held::{Held, Key, Version, Versions};
use super::local::Overrides;
use super::{Document, Freshness, Kind, Source, disk, stream};
use crate::link::Link;
use crate::{Error, ErrorKind, Revision, Status};

/// How long an application that may be about to exit is held up, to tell a server of a rejection.
const TELL_REJECTION_WITHIN: Duration = Duration::from_secs(1);

pub(super) type Totals = Box<dyn Fn() -> (u64, u64) + Send + Sync>;

/// Why a config is followed.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum WantedBy {
    /// This process's code has asked for it.
    Code,
    /// Another process's has, last on the day `used`.
    Cache { used: NaiveDate },
}

/// How far the feed has got. Whoever waits for it, reports it or saves it follows this.
#[derive(Default)]
pub(super) struct Progress {
    pub(super) has_read_disk: bool,
    pub(super) source: Option<Source>,
    pub(super) revision: Revision,
    /// Whether a stream is open, and has had its first push.
    pub(super) is_streaming: bool,
    /// When the state was last known to be right.
    pub(super) confirmed: Option<SystemTime>,
    /// The configs to ask for.
    pub(super) wanted: BTreeMap<DocumentName, WantedBy>,
    /// Those that a server has answered for.
    pub(super) answered: BTreeSet<DocumentName>,
    /// How many of [`Held::rejections`] a server has heard of.
    pub(super) rejections_heard: u64,
    pub(super) override_error: Option<String>,
    /// Why the snapshot is of no use.
    pub(super) snapshot_error: Option<String>,
}

pub(super) struct Feed {
    pub(super) link: Link,
    pub(super) held: Mutex<Held>,
    pub(super) progress: watch::Sender<Progress>,
    /// The documents of the snapshot file, if the client has one.
    pub(super) snapshot: OnceLock<Versions>,
    pub(super) totals: OnceLock<Totals>,
}

impl Feed {
    pub(super) fn start(link: Link) -> Arc<Self> {
        let (held, progress, snapshot, totals) = Default::default();
        let feed = Arc::new(Self { link, held, progress, snapshot, totals });
        let running = feed.clone();
        feed.link.spawn_to_the_end(async move {
            let mut overrides = Overrides::default();
            overrides.read_if_changed(&running).await;
            disk::read(&running).await;
            let streaming = running.link.keep_open("documents", |connection| stream::session(&running, connection));
            let following = async { tokio::join!(streaming, overrides.keep_following(&running)) };
            let closed = async {
                running.link.closing().cancelled().await;
                running.until_rejections_are_heard().await;
            };
            let following = async {
                tokio::select! {
                    _ = following => {}
                    () = closed => {}
                }
            };
            tokio::join!(following, disk::keep_saving(&running));
        });
        feed
    }

    /// Has the server told of, and the cache given, a change that was made to what is held.
    pub(super) fn announce(&self) {
        self.progress.send_modify(|_| {});
    }

    pub(super) fn is_live(&self, progress: &Progress) -> bool {
        progress.is_streaming && matches!(self.link.status(), Status::Connected { stale: false, .. })
    }

    pub(super) fn freshness(&self) -> Option<Freshness> {
        let progress = self.progress.borrow();
        let age = progress.confirmed.and_then(|confirmed| confirmed.elapsed().ok()).unwrap_or_default();
        Some(Freshness {
            source: progress.source?,
            revision: progress.revision,
            stale_for: Some(age).filter(|_| !self.is_live(&progress)),
            override_error: progress.override_error.clone(),
        })
    }

    pub(super) fn receive(&self, push: DocumentPush) {
        if push.receipt > 0 {
            return self.progress.send_modify(|progress| progress.rejections_heard = push.receipt);
        }
        let revision = Revision(push.revision);
        let (mut held, mut changes, mut answered) = (self.held.lock(), BTreeMap::new(), Vec::new());
        for wire in push.documents {
            let deleted = wire.deleted;
            let Ok(Document { kind, name, revision, format, body }) = wire.try_into() else { continue };
            let Ok(name) = DocumentName::new(&name) else { continue };
            if kind == Kind::Config {
                if !self.progress.borrow().wanted.contains_key(&name) {
                    continue;
                }
                answered.push(name.clone());
            }
            changes.insert((kind, name), (!deleted).then_some(Version { revision, format, body }));
        }
        held.receive(changes, push.complete);
        self.progress.send_modify(|progress| {
            progress.answered.extend(answered);
            (progress.source, progress.is_streaming) = (Some(Source::Server), true);
            (progress.revision, progress.confirmed) = (revision.max(progress.revision), Some(SystemTime::now()));
        });
    }

    pub(super) async fn until(&self, patience: Duration, holds: impl Fn(&Progress) -> bool) -> bool {
        let mut progress = self.progress.subscribe();
        timeout(patience, async { progress.wait_for(holds).await.is_ok() }).await.unwrap_or(false)
    }

    /// Waits briefly for the server to hear of all that was rejected, since that may abort a rollout.
    pub(super) async fn until_rejections_are_heard(&self) {
        let made = self.held.lock().rejections;
        self.until(TELL_REJECTION_WITHIN, |progress| progress.rejections_heard >= made || !progress.is_streaming).await;
    }

    /// Waits for a server to have `answered`, though hardly at all if there is a fallback.
    async fn wait_for_server(
        &self,
        what: &str,
        has_fallback: bool,
        answered: impl Fn(&Progress) -> bool,
    ) -> Result<(), Error> {
        let patience = self.link.settings().timeout;
        let answer = self.until(patience, answered);
        if has_fallback {
            self.link.wait_briefly(answer).await;
            return Ok(());
        } else if answer.await {
            return Ok(());
        }
        let servers = match self.link.status() {
            Status::Disconnected { cause: Some(cause), .. } => cause.detail,
            _ => format!("no server has answered within {patience:.1?}"),
        };
        let snapshot = self.progress.borrow().snapshot_error.clone();
        let disk =
            snapshot.unwrap_or_else(|| "neither the cache nor a snapshot (FLOODWALL_SNAPSHOT) has a copy".into());
        Err(Error::new(ErrorKind::Unavailable, format!("cannot get {what}: {servers}; and {disk}")))
    }

    /// Waits for the switches and rules. If only `wanted` is, its override will do as a fallback.
    pub(super) async fn ready(&self, wanted: Option<&Key>) -> Result<(), Error> {
        self.link.ensure_open()?;
        self.until(Duration::MAX, |progress| progress.has_read_disk).await;
        let is_held = wanted.is_some_and(|key| self.held.lock().in_force(key).is_some());
        let has_fallback = is_held || self.progress.borrow().source.is_some();
        self.wait_for_server("the switches and rules", has_fallback, |progress| progress.source == Some(Source::Server))
            .await
    }

    /// Starts to follow a config, and waits for whatever there is of it.
    pub(super) async fn fetch_config(&self, name: &DocumentName) -> Result<(), Error> {
        self.link.ensure_open()?;
        self.until(Duration::MAX, |progress| progress.has_read_disk).await;
        self.want(name)?;
        let has_fallback = self.held.lock().in_force(&(Kind::Config, name.clone())).is_some();
        self.wait_for_server(&format!("config \"{name}\""), has_fallback, |progress| progress.answered.contains(name))
            .await
    }

    fn want(&self, name: &DocumentName) -> Result<(), Error> {
        let (mut held, mut is_full) = (self.held.lock(), false);
        self.progress.send_if_modified(|Progress { wanted, answered, .. }| {
            if !wanted.contains_key(name) && wanted.len() >= MAX_FOLLOWED_CONFIGS {
                for (unread, _) in wanted.extract_if(.., |_, wanted_by| *wanted_by != WantedBy::Code) {
                    held.forget(&unread);
                    answered.remove(&unread);
                }
                is_full = wanted.len() >= MAX_FOLLOWED_CONFIGS;
            }
            !is_full && wanted.insert(name.clone(), WantedBy::Code).is_none()
        });
        if is_full {
            let detail = format!("a client may follow at most {MAX_FOLLOWED_CONFIGS} configs");
            return Err(Error::new(ErrorKind::Exhausted, detail));
        }
        if let Some(version) = self.snapshot.get().and_then(|snapshot| snapshot.get(&(Kind::Config, name.clone()))) {
            held.offer(name, version.clone());
        }
        Ok(())
    }
}
