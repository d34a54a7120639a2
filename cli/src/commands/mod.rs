//! The commands that talk to a running server, by feature.

mod access;
mod cluster;
mod documents;
mod ids;
mod import;
mod quotas;
mod registry;
mod stock;
mod traffic;
mod why;

use std::process::ExitCode;

use anyhow::Result;
use clap::{Args, Subcommand};

use crate::remote::Remote;

#[derive(Subcommand)]
pub(crate) enum Command {
    #[command(flatten)]
    Ids(ids::Command),
    #[command(flatten)]
    Registry(registry::Command),
    #[command(flatten)]
    Documents(documents::Command),
    #[command(flatten)]
    Import(import::Command),
    #[command(flatten)]
    Traffic(traffic::Command),
    /// Run flash sales: stock, tickets and winners.
    #[command(subcommand)]
    Stock(stock::Command),
    /// Show and set how much each namespace may store.
    #[command(subcommand)]
    Quota(quotas::Command),
    #[command(flatten)]
    Access(access::Command),
    #[command(flatten)]
    Cluster(cluster::Command),
}

/// Gives each of these commands the connection options, which would mislead on `serve`.
pub(crate) fn with_remote_options(all: clap::Command) -> clap::Command {
    all.mut_subcommands(|command| {
        if !Command::has_subcommand(command.get_name()) {
            return command;
        }
        // Adding the options would also bring their struct's description.
        let (about, long_about) = (command.get_about().cloned(), command.get_long_about().cloned());
        Remote::augment_args(command)
            .about(about.unwrap_or_default())
            .long_about(clap::builder::Resettable::from(long_about))
    })
}

impl Command {
    pub(crate) async fn run(self, remote: &Remote) -> Result<ExitCode> {
        match self {
            Self::Ids(command) => command.run(remote).await,
            Self::Registry(command) => command.run(remote).await,
            Self::Documents(command) => command.run(remote).await,
            Self::Import(command) => command.run(remote).await,
            Self::Traffic(command) => command.run(remote).await,
            Self::Stock(command) => command.run(remote).await,
            Self::Quota(command) => command.run(remote).await,
            Self::Access(command) => command.run(remote).await,
            Self::Cluster(command) => command.run(remote).await,
        }
    }
}
