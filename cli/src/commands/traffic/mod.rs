//! Commands for limit checks and call statistics.

mod check;
mod statistics;

use std::process::ExitCode;

use anyhow::Result;
use clap::Subcommand;

use crate::remote::Remote;

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Ask whether a call may go ahead, and count it. Exits with 1 if a rule refuses it.
    Check(check::Arguments),
    /// Show the fleet's calls to each resource, or to one over time.
    Traffic(statistics::Arguments),
}

impl Command {
    pub(crate) async fn run(self, remote: &Remote) -> Result<ExitCode> {
        match self {
            Self::Check(arguments) => arguments.run(remote).await,
            Self::Traffic(arguments) => arguments.run(remote).await.map(|()| ExitCode::SUCCESS),
        }
    }
}
