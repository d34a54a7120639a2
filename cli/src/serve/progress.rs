//! Remembers in the data folder how far this server has followed etcd, so that a restore of etcd is noticed
//! even if it happens while the server is stopped.

use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use floodwall_store::{Progress, Store};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

const FILE: &str = "etcd-progress.json";
const SAVE_EVERY: Duration = Duration::from_secs(1);

pub(super) fn recall(data_dir: &Path) -> Option<Progress> {
    serde_json::from_slice(&std::fs::read(data_dir.join(FILE)).ok()?).ok()
}

pub(super) async fn remember(store: Store, data_dir: PathBuf, stop: CancellationToken) {
    let (mut saved, mut has_warned) = (None, false);
    loop {
        let stopping = stop.run_until_cancelled(sleep(SAVE_EVERY)).await.is_none();
        if let Some(progress) = store.progress().filter(|progress| Some(progress) != saved.as_ref()) {
            saved = Some(progress.clone());
            let folder = data_dir.clone();
            if let Ok(Err(cause)) = tokio::task::spawn_blocking(move || save(&folder, &progress)).await
                && !std::mem::replace(&mut has_warned, true)
            {
                tracing::warn!(%cause, ?data_dir, "cannot write the data folder; a restore of etcd while stopped will go unnoticed");
            }
        }
        if stopping {
            return;
        }
    }
}

fn save(data_dir: &Path, progress: &Progress) -> io::Result<()> {
    std::fs::DirBuilder::new().recursive(true).mode(0o700).create(data_dir)?;
    let file = tempfile::NamedTempFile::new_in(data_dir)?;
    serde_json::to_writer(&file, progress)?;
    file.persist(data_dir.join(FILE))?;
    Ok(())
}
