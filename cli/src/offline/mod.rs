//! Commands that work on the store itself, and so need no server and no token.

mod recover;
mod restore;

use anyhow::Result;
use clap::Subcommand;

use crate::store_options::StoreOptions;

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Replace a store's content with a backup. Stop its servers first.
    #[command(after_help = "What the store holds now is saved beside FILE first.\n\n\
                            Example:\n  floodwall restore monday.backup --etcd http://127.0.0.1:2379")]
    Restore(restore::Options),
    /// Make and print a new admin token, when all are lost. On the embedded store, stop the server first.
    RecoverAdmin(StoreOptions),
}

impl Command {
    pub(crate) async fn run(self) -> Result<()> {
        match self {
            Self::Restore(options) => restore::run(options).await,
            Self::RecoverAdmin(store) => recover::run(&store).await,
        }
    }
}
