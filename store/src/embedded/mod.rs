//! The embedded back end: redb in a folder, with group commit, and lease timers in memory.

mod disk;
mod journal;
mod leases;
mod log;
mod tables;
mod writer;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use floodwall_model::Revision;
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

use self::disk::{Command, Reply};
use self::leases::Leases;
use self::log::Log;
use self::writer::Writer;
use crate::contract::{Backend, Reader};
use crate::{Changes, Durability, Error, Lease, LeaseId, Outcome, Txn};

/// How many calls may wait for the writer before further ones wait to be queued.
const QUEUE: usize = 4096;

pub(crate) struct Embedded {
    commands: mpsc::Sender<Command>,
    leases: Arc<Leases>,
    log: Arc<Log>,
}

impl Embedded {
    pub(crate) fn exists(folder: &Path) -> bool {
        folder.join(disk::FILE).exists()
    }

    /// New revisions will be above `floor`.
    pub(crate) async fn open(folder: &Path, floor: Revision) -> Result<Self, Error> {
        let (commands, queue) = mpsc::channel(QUEUE);
        let (leases, log) = (Arc::<Leases>::default(), Arc::<Log>::default());
        let writer = Writer::open(folder.to_owned(), floor, leases.clone(), log.clone()).await?;
        // It ends on `close`, or when the last handle is dropped. Should it panic, every call fails.
        tokio::spawn(writer.run(queue));
        Ok(Self { commands, leases, log })
    }

    async fn ask<T>(&self, command: impl FnOnce(Reply<T>) -> Command) -> Result<T, Error> {
        let (reply, answer) = oneshot::channel();
        self.commands.send(command(reply)).await.map_err(|_| closed())?;
        answer.await.map_err(|_| closed())?
    }
}

fn closed() -> Error {
    Error::Unavailable("it is closed".into())
}

/// Runs disk work off the runtime's threads.
async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> Result<T, Error> + Send + 'static) -> Result<T, Error> {
    tokio::task::spawn_blocking(work).await.map_err(Error::unavailable)?
}

#[async_trait]
impl Backend for Embedded {
    async fn pinned(&self) -> Result<(Revision, Box<dyn Reader>), Error> {
        let (revision, reader) = self.ask(Command::Read).await?;
        Ok((revision, Box::new(reader)))
    }

    async fn txn(&self, txn: Txn) -> Result<Outcome, Error> {
        self.ask(|reply| Command::Txn(txn, reply)).await
    }

    async fn grant(&self, ttl: Duration) -> Result<Lease, Error> {
        Ok(self.leases.grant(ttl, Instant::now()))
    }

    async fn renew(&self, lease: LeaseId) -> Result<(), Error> {
        self.leases.renew(lease, Instant::now())
    }

    async fn revoke(&self, lease: LeaseId) -> Result<(), Error> {
        self.ask(|reply| Command::Revoke(lease, Durability::BeforeReply, reply)).await.map(drop)
    }

    async fn watch(&self, after: Revision) -> Result<Changes, Error> {
        Ok(self.log.follow(after))
    }

    async fn close(&self) -> Result<(), Error> {
        self.ask(Command::Close).await
    }
}
