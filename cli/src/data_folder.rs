//! A data folder knows its store, so that a forgotten flag or an emptied etcd never leads to a new one.
//!
//! For a store on etcd it keeps that store's ID, and how far this server has followed it. By that, a restore of etcd
//! is noticed even if it happens while the server is stopped.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, bail};
use floodwall_store::{EmbeddedConfig, Found, Progress, Store, folder};
use serde::{Deserialize, Serialize};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::store_options::StoreOptions;

pub(crate) const ADMIN_TOKEN: &str = "admin-token";
const PROGRESS: &str = "etcd-progress.json";
const SAVE_EVERY: Duration = Duration::from_secs(1);

#[derive(Serialize, Deserialize)]
struct ProgressFile {
    #[serde(flatten)]
    progress: Progress,
    /// 0.1.0 does not set it, and let a folder go on to an embedded store with this file left in it.
    #[serde(default)]
    owns_folder: bool,
}

fn read(data_dir: &Path) -> Option<ProgressFile> {
    serde_json::from_slice(&std::fs::read(data_dir.join(PROGRESS)).ok()?).ok()
}

pub(crate) fn progress(data_dir: &Path) -> Option<Progress> {
    read(data_dir).map(|file| file.progress)
}

/// Whether the folder was last used with etcd. After a move to etcd, the embedded store still lies in it.
pub(crate) fn is_of_etcd(data_dir: &Path) -> bool {
    let written = |path: PathBuf| path.metadata().and_then(|file| file.modified()).ok();
    read(data_dir).is_some_and(|file| file.owns_folder)
        || written(data_dir.join(PROGRESS))
            .is_some_and(|time| Some(time) >= written(EmbeddedConfig::new(data_dir).data_file()))
}

/// Opens the store that the flags name, unless the folder knows another. It makes one only for a folder that has had none.
pub(crate) async fn open_store(options: &StoreOptions) -> Result<Store> {
    let data_dir = &options.data_dir;
    if !options.is_etcd() {
        check_embedded(data_dir)?;
        return Ok(options.target().open().await?);
    }
    check_etcd(options).await?;
    let store = options.target().open().await?;
    if let Some(Err(cause)) = store.progress().map(|progress| save(data_dir, &progress)) {
        tracing::warn!(%cause, ?data_dir, "cannot write the data folder, so it will not know its store");
    }
    Ok(store)
}

pub(crate) fn check_embedded(data_dir: &Path) -> Result<()> {
    let (data_file, folder) = (EmbeddedConfig::new(data_dir).data_file(), data_dir.display());
    if is_of_etcd(data_dir) {
        bail!(
            "the data folder {folder} belongs to a store on etcd, as its {PROGRESS} says. Pass --etcd, or choose \
             another --data-dir for an embedded store"
        );
    } else if data_dir.join(ADMIN_TOKEN).exists() && !data_file.exists() {
        bail!(
            "{} is missing, though the folder has had a store: it holds {ADMIN_TOKEN}. Put the file back, pass --etcd \
             if the store is there, or run `floodwall restore` with a backup. For a new store, choose another --data-dir",
            data_file.display()
        );
    }
    Ok(())
}

async fn check_etcd(options: &StoreOptions) -> Result<()> {
    let (data_dir, folder) = (&options.data_dir, options.data_dir.display());
    let Some(evidence) = [data_dir.join(PROGRESS), options.embedded_config().data_file(), data_dir.join(ADMIN_TOKEN)]
        .into_iter()
        .find(|path| path.exists())
    else {
        return Ok(());
    };
    let found = match options.target().inspect().await? {
        Found::Store(id) => id,
        // Opening says what to do.
        Found::UnfinishedRestore(_) => return Ok(()),
        Found::Nothing => bail!(
            "etcd holds no store at this prefix, though the data folder has had one: it holds {}. Check --etcd and \
             --etcd-prefix, or run `floodwall restore` with a backup. For a new store, choose another --data-dir",
            evidence.display()
        ),
    };
    match progress(data_dir).map(|progress| progress.store_id) {
        Some(known) if known == found => Ok(()),
        Some(known) if is_of_etcd(data_dir) => bail!(
            "etcd holds store {found}, and the data folder {folder} belongs to store {known}. Check --etcd and \
             --etcd-prefix. If the store was replaced on purpose, delete {}",
            evidence.display()
        ),
        _ => match options.embedded().inspect().await? {
            Found::Store(known) if known != found => bail!(
                "etcd holds store {found}, and the data folder {folder} holds the embedded store {known}. Leave out \
                 --etcd, or choose another --data-dir"
            ),
            _ => Ok(()),
        },
    }
}

/// Makes the folder belong to the store on etcd that has this ID, or else to its embedded store.
pub(crate) fn assign(data_dir: &Path, etcd_store: Option<&str>) -> io::Result<()> {
    match etcd_store {
        Some(id) => save(data_dir, &Progress { store_id: id.into(), revision: Default::default(), writes: 0 }),
        None if data_dir.join(PROGRESS).exists() => std::fs::remove_file(data_dir.join(PROGRESS)),
        None => Ok(()),
    }
}

pub(crate) async fn keep_saving_progress(store: Store, data_dir: PathBuf, stop: CancellationToken) {
    let (mut saved, mut has_warned) = (None, false);
    loop {
        let stopping = stop.run_until_cancelled(sleep(SAVE_EVERY)).await.is_none();
        if let Some(progress) = store.progress().filter(|progress| Some(progress) != saved.as_ref()) {
            saved = Some(progress.clone());
            let folder = data_dir.clone();
            if let Ok(Err(cause)) = tokio::task::spawn_blocking(move || save(&folder, &progress)).await
                && !std::mem::replace(&mut has_warned, true)
            {
                tracing::warn!(%cause, ?data_dir, "cannot save this server's progress in the data folder");
            }
        }
        if stopping {
            return;
        }
    }
}

fn save(data_dir: &Path, progress: &Progress) -> io::Result<()> {
    folder::create(data_dir)?;
    let draft = folder::draft(data_dir)?;
    serde_json::to_writer(&draft, &ProgressFile { progress: progress.clone(), owns_folder: true })?;
    folder::publish(draft, &data_dir.join(PROGRESS)).map(drop)
}
