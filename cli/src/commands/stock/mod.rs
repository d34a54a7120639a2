//! `floodwall stock`.

mod buying;
mod managing;

use std::process::ExitCode;

use anyhow::Result;
use clap::Subcommand;

use crate::remote::Remote;

#[derive(Subcommand)]
pub(crate) enum Command {
    #[command(flatten)]
    Managing(managing::Command),
    #[command(flatten)]
    Buying(buying::Command),
}

impl Command {
    pub(crate) async fn run(self, remote: &Remote) -> Result<ExitCode> {
        match self {
            Self::Managing(command) => command.run(remote).await?,
            Self::Buying(command) => command.run(remote).await?,
        }
        Ok(ExitCode::SUCCESS)
    }
}
