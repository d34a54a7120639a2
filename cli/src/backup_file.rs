//! Saves a backup so that its name never stands for half of one.

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use bytes::Bytes;
use floodwall_store::BackupFile;
use futures_util::{Stream, TryStreamExt};

/// Writes `chunks` beside `path`, checks them, and only then moves them there. Only the owner can read the file.
pub(crate) async fn save(path: &Path, chunks: impl Stream<Item = Result<Bytes>>) -> Result<BackupFile> {
    let cannot_write = || format!("cannot write {}", path.display());
    let folder = std::path::absolute(path)?.parent().with_context(cannot_write)?.to_owned();
    let mut file = tempfile::NamedTempFile::new_in(&folder).with_context(cannot_write)?;
    let mut chunks = std::pin::pin!(chunks);
    while let Some(chunk) = chunks.try_next().await.context("the backup broke off")? {
        file.write_all(&chunk).with_context(cannot_write)?;
    }
    file.as_file().sync_all().with_context(cannot_write)?;
    let backup = BackupFile::open(file.path())?;
    file.persist(path).with_context(cannot_write)?;
    // A restore deletes the store next, and a power cut must not take this name too.
    std::fs::File::open(folder).and_then(|folder| folder.sync_all()).with_context(cannot_write)?;
    Ok(backup)
}
