//! `floodwall config`.

use std::process::ExitCode;

use anyhow::Result;
use clap::Subcommand;
use floodwall_switches::{Format, Kind};

use super::every_kind::Delivery;
use super::put::Put;
use super::watch::WatchOptions;
use crate::remote::Remote;

#[derive(Subcommand)]
pub(crate) enum ConfigCommand {
    /// Store a file byte for byte. Broken JSON, YAML or TOML is refused.
    #[command(
        after_help = "Example:\n  floodwall config put shop/app.yaml app.yaml --rollout-percent 10 --abort-on-rejection"
    )]
    Put {
        #[command(flatten)]
        put: Put,
        /// json, yaml, toml or raw, for this and later versions [default: by the end of the name].
        #[arg(long)]
        format: Option<Format>,
    },
    /// Keep a file up to date, for a program with no SDK.
    #[command(after_help = "Example:\n  floodwall config watch nginx.conf /etc/nginx/nginx.conf -- nginx -s reload")]
    Watch(WatchOptions),
    #[command(flatten)]
    Delivery(Delivery),
}

impl ConfigCommand {
    pub(super) async fn run(self, remote: &Remote) -> Result<ExitCode> {
        match self {
            Self::Put { put, format } => put.run(remote, Kind::Config, format).await,
            Self::Watch(options) => options.run(remote).await.map(|()| ExitCode::SUCCESS),
            Self::Delivery(command) => command.run(remote, Kind::Config).await,
        }
    }
}
