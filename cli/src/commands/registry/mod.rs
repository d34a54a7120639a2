//! Commands for the registry.

mod register;
mod services;
mod steer;

use std::process::ExitCode;

use anyhow::Result;
use clap::Subcommand;

use crate::remote::Remote;

#[derive(Subcommand)]
pub(crate) enum Command {
    Register(Box<register::Register>),
    /// List or watch services, or one service's instances.
    #[command(after_help = "Examples:\n  floodwall services\n  floodwall services shop --zone eu-1 --watch --json")]
    Services(services::Options),
    /// Isolate an instance, and with --wait, wait until no connected caller sends to it.
    #[command(after_help = "Example:\n  floodwall drain shop shop-1 --wait && systemctl restart shop")]
    Drain(steer::Drain),
    /// Hide an instance from its callers, also across its restarts, until `resume`.
    #[command(after_help = "Example:\n  floodwall isolate shop shop-1 --reason \"bad disk\"")]
    Isolate(steer::Target),
    /// Put an isolated or drained instance back in service.
    #[command(after_help = "Example:\n  floodwall resume shop shop-1")]
    Resume(steer::Target),
    /// Override an instance's weight.
    #[command(after_help = "Examples:\n  floodwall weight shop shop-1 5\n  floodwall weight shop shop-1 --reset")]
    Weight(steer::Weight),
    /// End the eviction guard's hold on a service, which evicts its suspects.
    #[command(after_help = "Example:\n  floodwall release shop --reason \"the rack is gone\"")]
    Release(steer::Release),
}

impl Command {
    pub(crate) async fn run(self, remote: &Remote) -> Result<ExitCode> {
        match self {
            Self::Register(register) => return register.run(remote).await,
            Self::Services(options) => services::run(options, remote).await?,
            Self::Drain(drain) => return drain.run(remote).await,
            Self::Isolate(target) => target.isolate(remote, true).await?,
            Self::Resume(target) => target.isolate(remote, false).await?,
            Self::Weight(weight) => weight.run(remote).await?,
            Self::Release(release) => release.run(remote).await?,
        }
        Ok(ExitCode::SUCCESS)
    }
}
