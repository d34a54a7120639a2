//! `floodwall rule`.

use std::process::ExitCode;

use anyhow::Result;
use clap::Subcommand;
use floodwall_switches::Kind;

use super::every_kind::Delivery;
use super::put::Put;
use crate::remote::Remote;

#[derive(Subcommand)]
pub(crate) enum RuleCommand {
    /// Write a rule from a JSON or YAML file.
    #[command(
        after_help = "Example:\n  echo '{kind: rate, resource: checkout, limit: 100, per: 1s}' | floodwall rule put checkout"
    )]
    Put(Put),
    #[command(flatten)]
    Delivery(Delivery),
}

impl RuleCommand {
    pub(super) async fn run(self, remote: &Remote) -> Result<ExitCode> {
        match self {
            Self::Put(put) => put.run(remote, Kind::Rule, None).await,
            Self::Delivery(command) => command.run(remote, Kind::Rule).await,
        }
    }
}
