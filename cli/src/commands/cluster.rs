//! Commands that show the cluster itself.

use std::process::ExitCode;

use anyhow::Result;
use clap::Subcommand;
use serde_json::Value;

use crate::output;
use crate::remote::Remote;

#[derive(Subcommand)]
pub(crate) enum Command {
    /// List the servers that share the store.
    Servers,
    /// List the SDK clients that are connected.
    Clients,
    /// List what needs attention now.
    Alerts,
}

impl Command {
    pub(crate) async fn run(self, remote: &Remote) -> Result<ExitCode> {
        let (route, for_people): (_, fn(&Value) -> Result<()>) = match self {
            Self::Servers => ("servers", |reply| output::items(reply, ["node", "url", "version", "started", "leader"])),
            Self::Clients => ("clients", |reply| output::items(reply, ["id", "app", "server", "since", "labels"])),
            Self::Alerts => ("alerts", |reply| output::items(reply, ["kind", "namespace", "subject", "message"])),
        };
        remote.print(&remote.get(&[route]).await?, for_people)?;
        Ok(ExitCode::SUCCESS)
    }
}
