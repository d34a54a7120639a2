//! `floodwall restore`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use chrono::Utc;
use clap::Args;
use floodwall_fleet::Servers;
use floodwall_model::{Problem, ProblemKind};
use floodwall_store::{BackupFile, Store};
use futures_util::TryStreamExt;

use crate::store_options::{StoreOptions, after_restore};
use crate::{backup_file, output};

#[derive(Args)]
pub(crate) struct Options {
    /// A file from `floodwall backup`.
    file: PathBuf,
    /// Go ahead even if the store there is not the one that the backup is of.
    #[arg(long)]
    replace: bool,
    #[command(flatten)]
    store: StoreOptions,
}

pub(super) async fn run(Options { file, replace, store }: Options) -> Result<()> {
    let backup = BackupFile::open(&file).map_err(|cause| Problem::new(ProblemKind::Invalid, cause.to_string()))?;
    let (header, keys, target) = (backup.header().clone(), backup.keys(), store.target(None));
    let current =
        target.open_existing().await.context("cannot save what is there now; if it is damaged, move it aside")?;
    if let Some(current) = current {
        let set_aside = set_aside(&current, &file, replace || current.id() == header.store_id).await;
        current.close().await?;
        set_aside?;
    }
    target.restore(backup, after_restore).await?;
    output::line(format!(
        "Restored {keys} keys of store {}, as of {}.",
        header.store_id,
        header.time.format("%F %T UTC")
    ))?;
    output::line("No IDs are issued for the next 5 minutes, and stock stays frozen until you confirm its count.")
}

/// Saves what the store holds now, unless it is not ours to replace.
async fn set_aside(current: &Store, beside: &Path, may_replace: bool) -> Result<()> {
    let conflict = |detail: String| Err(Problem::new(ProblemKind::Conflict, detail).into());
    if !may_replace {
        return conflict(format!(
            "another store is there ({}); choose an empty place, or pass --replace",
            current.id()
        ));
    }
    if let Some(node) = Servers::still_running(current).await? {
        return conflict(format!("server {node} is running on this store; stop all of them first"));
    }
    let path = beside.with_added_extension(format!("replaced-{}", Utc::now().format("%Y%m%dT%H%M%S%.3f")));
    backup_file::save(&path, current.backup().await?.err_into()).await?;
    output::line(format!("Saved what was there as {}.", path.display()))
}
