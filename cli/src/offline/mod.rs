//! Commands that work on the store itself, and so need no server and no token.

mod accept;
mod recover;
mod restore;

use std::sync::Arc;

use anyhow::Result;
use clap::Subcommand;
use floodwall_store::{Accept, Feed, Mirror, View};
use tokio_util::sync::CancellationToken;

use crate::store_options::StoreOptions;

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Replace a store's content with a backup. Stop its servers first.
    #[command(after_help = "What the store holds now is saved beside FILE first.\n\n\
                            Example:\n  floodwall restore monday.backup --etcd http://127.0.0.1:2379")]
    Restore(restore::Options),
    /// Make and print a new admin token, when all are lost. On the embedded store, stop the server first.
    RecoverAdmin(StoreOptions),
    /// Say that a data folder was moved here on purpose, before the server's first start on it.
    #[command(after_help = "A server takes a copied folder for an old backup: it pauses IDs, and freezes stock. Use \
                            this only if the old server was stopped before the copy, and never starts again.")]
    AcceptMove(StoreOptions),
    /// Open a data folder whose journal is missing or damaged, giving up the writes in it.
    #[command(after_help = "This counts as a restore: IDs pause, and stock is frozen.")]
    AcceptLoss(StoreOptions),
}

impl Command {
    pub(crate) async fn run(self) -> Result<()> {
        match self {
            Self::Restore(options) => restore::run(options).await,
            Self::RecoverAdmin(store) => recover::run(&store).await,
            Self::AcceptMove(store) => accept::run(&store, Accept::Move).await,
            Self::AcceptLoss(store) => accept::run(&store, Accept::Loss).await,
        }
    }
}

/// Runs `work` while `views` follow the store, and then closes that.
async fn with_mirror<T>(mirror: Mirror, views: Vec<Arc<dyn View>>, work: impl Future<Output = Result<T>>) -> Result<T> {
    let following = tokio::spawn(Feed::load(mirror.clone(), views).await?.run(CancellationToken::new()));
    let done = work.await;
    following.abort();
    mirror.store().close().await?;
    done
}
