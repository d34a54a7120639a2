//! `floodwall restore`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use chrono::Utc;
use clap::Args;
use floodwall_access::{Act, Audit, Caller};
use floodwall_fleet::Servers;
use floodwall_model::{Problem, ProblemKind};
use floodwall_store::{BackupFile, BackupHeader, Found, Key, Mirror, Restore, SavedStore, Target, Txn};
use futures_util::TryStreamExt;

use crate::store_options::StoreOptions;
use crate::{backup_file, data_folder, output};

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

fn conflict<T>(detail: String) -> Result<T> {
    Err(Problem::new(ProblemKind::Conflict, detail).into())
}

pub(super) async fn run(options: Options) -> Result<()> {
    let Options { file, store, .. } = &options;
    let backup = BackupFile::open(file).map_err(|cause| Problem::new(ProblemKind::Invalid, cause.to_string()))?;
    let (header, keys, target) = (backup.header().clone(), backup.keys(), store.target());
    let Previous { saved, claims_folder } = options.save_previous(&header).await?;
    let mut restore = Restore { saved, is_ordered, ..Restore::of(backup) };
    let has_kept = keep_what_must_not_go_back(&mut restore)?;
    target.restore(restore).await?;
    if claims_folder {
        let is_a_move = store.is_etcd() && !data_folder::is_of_etcd(&store.data_dir);
        data_folder::assign(&store.data_dir, store.is_etcd().then_some(&header.store_id))
            .with_context(|| format!("the store is restored, but {} cannot be written", store.data_dir.display()))?;
        if is_a_move {
            output::line(format!("The data folder {} now belongs to the store on etcd.", store.data_dir.display()))?;
        }
    }

    let as_of = header.time.format("%F %T UTC");
    let act = Act::new("backup.restore", None, &header.store_id).with_detail(format!("to {as_of}"));
    let mirror = Mirror::new(target.open().await?, &mut Default::default());
    let auditing = async { Ok(Audit::new(mirror.clone()).commit(&Caller::system(), [act], Txn::default()).await?) };
    super::with_mirror(mirror.clone(), Vec::new(), auditing).await?;
    output::line(format!("Restored {keys} keys of store {}, as of {as_of}.", header.store_id))?;
    if has_kept {
        output::line("Tokens, ID generators and reservations, and the audit trail have not gone back.")?;
    } else {
        output::line("The store's last state is not known, so no IDs are issued for the next 5 minutes.")?;
        output::line("Revoke again any token that was revoked after the backup.")?;
    }
    output::line("Stock stays frozen until you confirm its count.")
}

/// History goes by revision, and so does the choice between durable instances of one ID.
fn is_ordered(key: &Key) -> bool {
    matches!(key.root(), "documents" | "registry")
}

/// Amends the backup from the saved store, if that is the same one. Returns whether that was its last state.
fn keep_what_must_not_go_back(restore: &mut Restore) -> Result<bool> {
    let saved = restore.saved.as_ref().filter(|saved| saved.file.exists());
    let (previous, mut is_last) = (saved.map(|saved| BackupFile::open(&saved.file)).transpose()?, false);
    if let Some(mut previous) = previous.filter(|it| it.header().store_id == restore.backup.header().store_id) {
        let is_kept = |key: &Key| matches!(key.root(), "access" | "audit" | "ids");
        let (then, now) = (restore.backup.values(is_kept)?, previous.values(is_kept)?);
        restore.amendments = floodwall_access::keep_through_restore(&then, &now);
        restore.amendments.extend(floodwall_idgen::keep_through_restore(&then, &now));
        // An older state lacks reservations, just as the backup does.
        is_last = previous.header().revision >= restore.newest_seen
            && saved.is_some_and(|saved| !saved.had_gone_back)
            && !floodwall_idgen::is_unused_since_a_pause(&now);
        restore.newest_seen = restore.newest_seen.max(previous.header().revision);
    }
    if !is_last {
        let block = floodwall_idgen::block_claims(Utc::now());
        restore.amendments.retain(|op| op.key() != block.key());
        restore.amendments.push(block);
    }
    restore.amendments.push(floodwall_limits::stock::freeze_all());
    Ok(is_last)
}

/// The store from before the restore.
struct Previous {
    saved: Option<SavedStore>,
    /// Whether the data folder belonged to it, and so belongs to the restored one.
    claims_folder: bool,
}

impl Options {
    async fn save_previous(&self, backup: &BackupHeader) -> Result<Previous> {
        let (id, target, data_dir) = (backup.store_id.as_str(), self.store.target(), &self.store.data_dir);
        let leaves_etcd = !self.store.is_etcd() && data_folder::is_of_etcd(data_dir);
        if leaves_etcd && !self.replace {
            let folder = data_dir.display();
            return conflict(format!("{folder} belongs to a store on etcd; pass --etcd, or --replace to leave etcd"));
        }
        let found = target.inspect().await.context("cannot save what is there now")?;
        let followed = data_folder::progress(data_dir).map(|progress| Found::Store(progress.store_id));
        let claims_folder = !self.store.is_etcd() || followed.as_ref() == Some(&found);
        let saved = match found {
            Found::Store(there) if there != id && !self.replace => {
                return conflict(format!("another store is there ({there}); choose an empty place, or pass --replace"));
            }
            // What is left from before a move to etcd is not the store's last state.
            Found::Store(_) if leaves_etcd => self.save(&target, backup).await.map(|_| None)?,
            Found::Store(there) if there == id => Some(self.save(&target, backup).await?),
            Found::UnfinishedRestore(saved) => {
                return Ok(Previous { saved, claims_folder: claims_folder || self.is_a_move(id).await });
            }
            other => {
                if other != Found::Nothing {
                    self.save(&target, backup).await?;
                }
                if self.is_a_move(id).await {
                    let saved = self.save(&self.store.embedded(), backup).await?;
                    return Ok(Previous { saved: Some(saved), claims_folder: true });
                }
                None
            }
        };
        Ok(Previous { saved, claims_folder })
    }

    /// Whether this goes to etcd, from the stopped embedded store in the data folder.
    async fn is_a_move(&self, id: &str) -> bool {
        if !self.store.is_etcd() || data_folder::is_of_etcd(&self.store.data_dir) {
            return false;
        }
        let found = self.store.embedded().inspect().await;
        found.inspect_err(|cause| eprintln!("warning: {cause}")).is_ok_and(|found| found == Found::Store(id.into()))
    }

    /// Saves the store at `target` beside the backup, unless a server is running on it.
    async fn save(&self, target: &Target, backup: &BackupHeader) -> Result<SavedStore> {
        let store = target.open().await?;
        let saving = async {
            if let Some(node) = Servers::still_running(&store).await? {
                return conflict(format!("server {node} is running on this store; stop all of them first"));
            }
            let path = replaced_name(&std::path::absolute(&self.file)?);
            backup_file::save(&path, store.backup().await?.err_into()).await?;
            output::line(format!("Saved what was there as {}.", path.display()))?;
            let had_gone_back = store.restored().await?.is_some_and(|it| it.is_news() || it.is_of_another_copy(backup));
            Ok(SavedStore { file: path, had_gone_back })
        };
        let saved = saving.await;
        store.close().await?;
        saved
    }
}

fn replaced_name(backup: &Path) -> PathBuf {
    backup.with_added_extension(format!("replaced-{}", Utc::now().format("%Y%m%dT%H%M%S%.3f")))
}
