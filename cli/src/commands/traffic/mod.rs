//! Commands for limit checks and call statistics.

mod check;
mod statistics;

use std::process::ExitCode;

use anyhow::Result;
use clap::Subcommand;
use serde_json::Value;

use crate::output::{self, cell, plain};
use crate::remote::Remote;

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Ask whether a call may go ahead, and count it. Exits with 1 if a rule refuses it.
    Check(check::Arguments),
    /// Show the fleet's calls to each resource, or to one over time.
    Traffic(statistics::Arguments),
    /// Show who counts the rate and concurrency rules, and who has fallen back to a share.
    Limits,
}

impl Command {
    pub(crate) async fn run(self, remote: &Remote) -> Result<ExitCode> {
        match self {
            Self::Check(arguments) => arguments.run(remote).await,
            Self::Traffic(arguments) => arguments.run(remote).await.map(|()| ExitCode::SUCCESS),
            Self::Limits => remote.print(&remote.get(&["limits"]).await?, limits).map(|()| ExitCode::SUCCESS),
        }
    }
}

fn limits(reply: &Value) -> Result<()> {
    output::items(reply, ["rule", "in_use", "members", "silent", "held_back"])?;
    for server in reply["on_shares"].as_array().into_iter().flatten() {
        output::line(format!(
            "{} has enforced only its shares for {}s",
            plain(&cell(&server["node"])),
            server["seconds"]
        ))?;
    }
    output::line(format!("Counted by: {}", plain(&cell(&reply["owner"]))))
}
