//! Commands for the cluster itself.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::Subcommand;
use floodwall_store::BackupHeader;
use futures_util::stream;
use reqwest::Method;
use serde_json::{Value, json};

use crate::remote::Remote;
use crate::{backup_file, output};

const BACKUP_WITHIN: Duration = Duration::from_secs(3600);

#[derive(Subcommand)]
pub(crate) enum Command {
    /// List the servers that share the store.
    Servers,
    /// List the SDK clients that are connected.
    Clients,
    /// List what needs attention now.
    Alerts,
    /// Save all that the store holds, as of one moment, while the servers run.
    Backup {
        /// Where to save it. It holds every config, so only its owner can read it.
        file: PathBuf,
    },
}

impl Command {
    pub(crate) async fn run(self, remote: &Remote) -> Result<ExitCode> {
        let (route, for_people): (_, fn(&Value) -> Result<()>) = match self {
            Self::Servers => ("servers", |reply| output::items(reply, ["node", "url", "version", "started", "leader"])),
            Self::Clients => ("clients", |reply| output::items(reply, ["id", "app", "server", "since", "labels"])),
            Self::Alerts => ("alerts", |reply| output::items(reply, ["kind", "namespace", "subject", "message"])),
            Self::Backup { file } => return back_up(remote, &file).await,
        };
        remote.print(&remote.get(&[route]).await?, for_people)?;
        Ok(ExitCode::SUCCESS)
    }
}

async fn back_up(remote: &Remote, file: &Path) -> Result<ExitCode> {
    let reply = remote.send_global(Method::GET, &["backup"], |request| request.timeout(BACKUP_WITHIN)).await?;
    let chunks = stream::try_unfold(reply, async |mut reply| Ok(reply.chunk().await?.map(|chunk| (chunk, reply))));
    let backup = backup_file::save(file, chunks).await?;
    let (keys, BackupHeader { store_id, revision, .. }) = (backup.keys(), backup.header());
    remote.print(&json!({"keys": keys, "store_id": store_id, "revision": revision}), |_| {
        output::line(format!("Saved {keys} keys, as of revision {revision}, to {}.", file.display()))
    })?;
    Ok(ExitCode::SUCCESS)
}
