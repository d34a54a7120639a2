//! Commands for the registry.

use std::process::ExitCode;

use anyhow::Result;
use clap::Subcommand;

use crate::remote::Remote;

#[derive(Subcommand)]
pub(crate) enum Command {}

impl Command {
    pub(crate) async fn run(self, _remote: &Remote) -> Result<ExitCode> {
        match self {}
    }
}
