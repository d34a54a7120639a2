//! The files that an operator gives a client: the snapshot and the override file.

use std::io;
use std::path::Path;
use std::time::{Duration, SystemTime};

use floodwall_model::documents::Bundle;
use tokio::task::spawn_blocking;
use tokio::time::sleep;

use super::feed::Feed;
use super::held::{Version, Versions};
use super::{Format, Kind};
use crate::Revision;

const LOOK_AT_OVERRIDES_EVERY: Duration = Duration::from_millis(500);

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
            floodwall_guard::Rule::from_json(&rule.unpack())
                .map_err(|why| io::Error::other(format!("rules.{name}.{why}")))?;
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

/// The snapshot's documents and its age, if the client has one that can be used.
pub(super) async fn read_snapshot(feed: &Feed) -> Option<(&Versions, Option<SystemTime>)> {
    let path = feed.link.settings().snapshot.as_ref()?;
    // An export that failed leaves an empty file, which must not pass for a namespace without rules.
    match read_bundle(path, None).await {
        Ok(versions) => Some((feed.snapshot.get_or_init(|| versions), modified(path).await)),
        Err(why) => {
            tracing::error!(why, "ignoring the snapshot");
            feed.progress.send_modify(|progress| progress.snapshot_error = Some(why));
            None
        }
    }
}

/// The override file, as it was when it was last read.
#[derive(Default)]
pub(super) struct Overrides {
    modified: Option<SystemTime>,
}

impl Overrides {
    pub(super) async fn keep_following(&mut self, feed: &Feed) {
        while feed.link.settings().overrides.is_some() {
            sleep(LOOK_AT_OVERRIDES_EVERY).await;
            self.read_if_changed(feed).await;
        }
    }

    pub(super) async fn read_if_changed(&mut self, feed: &Feed) {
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
