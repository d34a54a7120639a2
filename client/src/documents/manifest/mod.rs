//! The cache's copy of a client's documents, all as of one revision.
//!
//! A manifest names files by their content, so a change writes only the bodies that are new, and shows whole when
//! the manifest is replaced. An application's processes share the folder: writers take turns, and readers never wait.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, TryLockError};
use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use bytes::Bytes;
use chrono::{NaiveDate, TimeDelta};
use floodwall_model::DocumentName;
use floodwall_model::documents::MAX_FOLLOWED_CONFIGS;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128;

use super::held::{Key, Version, Versions};
use super::{Format, Kind};
use crate::Revision;
use crate::cache::{private_file, replace};

const MANIFEST: &str = "manifest.json";
const LOCK: &str = "lock";
/// A writer that is frozen must not hold up the others' closing.
const WAIT_FOR_TURN: Duration = Duration::from_secs(1);
const UNUSED_KEPT_FOR: TimeDelta = TimeDelta::days(30);

pub(super) type Configs<V = Version> = BTreeMap<DocumentName, Config<V>>;

/// What the cache holds.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Saved {
    pub(super) as_of: Revision,
    /// The switches and rules.
    pub(super) broadcast: Versions,
    pub(super) configs: Configs,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Config<V = Version> {
    /// None if it is deleted.
    pub(super) latest: Option<V>,
    /// The last version that code could use.
    pub(super) good: V,
    /// The last day on which a process's code wanted it.
    pub(super) used: NaiveDate,
}

#[derive(PartialEq, Serialize, Deserialize)]
struct Manifest {
    as_of: Revision,
    broadcast: Digest,
    configs: Configs<Filed>,
}

/// A version whose body has a file of its own.
#[derive(PartialEq, Serialize, Deserialize)]
struct Filed {
    revision: Revision,
    format: Option<Format>,
    body: Digest,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Digest(u128);

/// The files that a manifest names.
#[derive(Default)]
struct Bodies(BTreeMap<String, Bytes>);

impl Digest {
    fn file_name(self) -> String {
        format!("{:032x}", self.0)
    }

    fn read(self, folder: &Path) -> io::Result<Bytes> {
        let path = folder.join(self.file_name());
        let bytes = fs::read(&path)?;
        if xxh3_128(&bytes) != self.0 {
            // Or no writer would replace it.
            fs::remove_file(&path)?;
            return Err(io::Error::other(format!("{} is damaged", path.display())));
        }
        Ok(bytes.into())
    }
}

impl Bodies {
    fn add(&mut self, body: Bytes) -> Digest {
        let digest = Digest(xxh3_128(&body));
        self.0.insert(digest.file_name(), body);
        digest
    }

    fn file(&mut self, Version { revision, format, body }: Version) -> Filed {
        Filed { revision, format, body: self.add(body) }
    }
}

impl Config<Filed> {
    fn read(&self, folder: &Path) -> io::Result<Config> {
        let read = |&Filed { revision, format, body }: &Filed| {
            body.read(folder).map(|body| Version { revision, format, body })
        };
        let good = read(&self.good)?;
        let latest =
            self.latest.as_ref().map(|latest| if *latest == self.good { Ok(good.clone()) } else { read(latest) });
        Ok(Config { latest: latest.transpose()?, good, used: self.used })
    }
}

impl Manifest {
    fn read(folder: &Path) -> io::Result<Self> {
        Ok(serde_json::from_slice(&fs::read(folder.join(MANIFEST))?)?)
    }

    fn read_broadcast(&self, folder: &Path) -> io::Result<Versions> {
        let all: Vec<(Kind, DocumentName, Revision, String)> = serde_json::from_slice(&self.broadcast.read(folder)?)?;
        let version = |revision, json: String| Version { revision, format: None, body: json.into() };
        Ok(all.into_iter().map(|(kind, name, revision, json)| ((kind, name), version(revision, json))).collect())
    }
}

fn encode_broadcast(versions: &Versions) -> io::Result<Bytes> {
    let entry = |((kind, name), version): (&Key, &Version)| {
        (*kind, name.clone(), version.revision, String::from_utf8_lossy(&version.body).into_owned())
    };
    Ok(serde_json::to_vec(&versions.iter().map(entry).collect::<Vec<_>>())?.into())
}

/// Leaves out those that are damaged.
fn read_configs<'a>(folder: &Path, configs: impl Iterator<Item = (&'a DocumentName, &'a Config<Filed>)>) -> Configs {
    configs.filter_map(|(name, config)| Some((name.clone(), config.read(folder).ok()?))).collect()
}

pub(super) fn load(folder: &Path) -> io::Result<Saved> {
    let mut manifest = Manifest::read(folder)?;
    loop {
        let (broadcast, configs) = (manifest.read_broadcast(folder), read_configs(folder, manifest.configs.iter()));
        if broadcast.is_err() || configs.len() < manifest.configs.len() {
            // Another process may have saved, and tidied up, meanwhile.
            let now = Manifest::read(folder)?;
            if now != manifest {
                manifest = now;
                continue;
            }
            tracing::warn!(?folder, "ignoring the damaged files of the cache");
        }
        return Ok(Saved { as_of: manifest.as_of, broadcast: broadcast?, configs });
    }
}

/// Saves `state`, unless the folder has all of it as of a later revision.
///
/// If the folder has configs in use that `state` lacks, it returns those and saves nothing: dropping them would fail a
/// restart, and keeping them as they are could show half of a change. They are dropped only if they do not fit
/// beside those `followed`.
pub(super) fn save(
    folder: &Path,
    state: Saved,
    followed: &BTreeSet<DocumentName>,
    today: NaiveDate,
) -> io::Result<Configs> {
    fs::create_dir_all(folder)?;
    let _turn = take_turn(folder)?;
    let earlier = Manifest::read(folder).ok();
    let is_in_use = |used| today - used <= UNUSED_KEPT_FOR;
    let earlier_configs = earlier.iter().flat_map(|earlier| &earlier.configs);
    let lacking = earlier_configs.filter(|(name, config)| is_in_use(config.used) && !state.configs.contains_key(*name));
    if followed.len() + lacking.clone().filter(|(name, _)| !followed.contains(*name)).count() <= MAX_FOLLOWED_CONFIGS {
        let lacking = read_configs(folder, lacking);
        if !lacking.is_empty() {
            return Ok(lacking);
        }
    }

    let (mut bodies, mut configs) = (Bodies::default(), Configs::new());
    for (name, Config { latest, good, used }) in state.configs {
        let used = earlier.as_ref().and_then(|it| it.configs.get(&name)).map_or(used, |config| used.max(config.used));
        if is_in_use(used) {
            configs.insert(name, Config { latest: latest.map(|it| bodies.file(it)), good: bodies.file(good), used });
        }
    }
    let manifest = Manifest { as_of: state.as_of, broadcast: bodies.add(encode_broadcast(&state.broadcast)?), configs };
    let is_overtaken = |earlier: &Manifest| {
        earlier.as_of > manifest.as_of && manifest.configs.keys().all(|name| earlier.configs.contains_key(name))
    };
    if !earlier.as_ref().is_some_and(is_overtaken) {
        for (name, body) in bodies.0.iter().filter(|(name, _)| !folder.join(name).exists()) {
            replace(&folder.join(name), body)?;
        }
        if earlier.as_ref() != Some(&manifest) {
            replace(&folder.join(MANIFEST), &serde_json::to_vec(&manifest)?)?;
            tidy(folder, &bodies)?;
        }
    }
    Ok(Configs::new())
}

/// The turn lasts until the file is closed, as it is when its process dies.
fn take_turn(folder: &Path) -> io::Result<File> {
    let (lock, started) = (private_file(&folder.join(LOCK))?, Instant::now());
    loop {
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) if started.elapsed() < WAIT_FOR_TURN => {
                std::thread::sleep(Duration::from_millis(5));
            }
            Err(TryLockError::Error(cause)) if cause.kind() == io::ErrorKind::Unsupported => return Ok(lock),
            locked => return Ok(locked.map(|()| lock)?),
        }
    }
}

/// Removes the bodies that are no longer named, and what crashed writers have left.
fn tidy(folder: &Path, bodies: &Bodies) -> io::Result<()> {
    // After a power cut, the old manifest must not be back without its bodies. Not every system can sync a folder.
    drop(File::open(folder).and_then(|folder| folder.sync_all()));
    for entry in fs::read_dir(folder)? {
        let name = entry?.file_name();
        if !name.to_str().is_some_and(|name| [MANIFEST, LOCK].contains(&name) || bodies.0.contains_key(name)) {
            fs::remove_file(folder.join(name))?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests;
