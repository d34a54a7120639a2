//! The embedded back end: redb in a folder, with group commit, and lease timers in memory.

mod checked;
mod disk;
mod files;
mod header;
mod journal;
mod leases;
mod log;
mod opening;
mod reserve;
mod tables;
mod writer;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use floodwall_model::Revision;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

use self::disk::{Command, Reply};
use self::leases::Leases;
use self::log::Log;
use self::writer::Writer;
use crate::contract::{Backend, Reader};
use crate::{AfterRestore, Changes, Durability, Error, Guard, Lease, LeaseId, Outcome, Space, Txn};

/// How many calls may wait for the writer before further ones wait to be queued.
const QUEUE: usize = 4096;

const MOVED: &str =
    "store.redb has been moved, deleted or replaced under the running server. Put it back, or stop the server";

/// Where the embedded store is, and how to open it.
#[derive(Clone)]
pub struct EmbeddedConfig {
    /// The data folder.
    pub folder: PathBuf,
    /// What the operator has said of it.
    pub accept: Accept,
    /// What to write on finding that it has gone back in time.
    pub after_restore: AfterRestore,
}

/// What an operator knows of a data folder, and the server cannot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Accept {
    /// Nothing: damage is refused, and a copy is treated as a restore.
    Nothing,
    /// It was moved here, and no later state exists.
    Move,
    /// The writes of a missing or damaged journal are given up.
    Loss,
    /// A restore is about to fill it, so a data file that is missing is made anew.
    Replacement,
}

impl EmbeddedConfig {
    /// The store in `folder`, and nothing else.
    pub fn new(folder: &Path) -> Self {
        Self { folder: folder.to_owned(), accept: Accept::Nothing, after_restore: |_| Vec::new() }
    }

    /// Where the keys are, or will be.
    pub fn data_file(&self) -> PathBuf {
        self.folder.join(files::DATA)
    }
}

pub(crate) struct Embedded {
    commands: mpsc::Sender<Command>,
    shared: Arc<Shared>,
}

/// What the writer shares with the handle.
struct Shared {
    leases: Leases,
    log: Log,
    /// The newest revision on disk, and the space that is left.
    status: Mutex<(Revision, Space)>,
}

impl Embedded {
    /// New revisions will be above `floor`.
    pub(crate) async fn open(config: EmbeddedConfig, floor: Revision) -> Result<Self, Error> {
        let (commands, queue) = mpsc::channel(QUEUE);
        let status = Mutex::new((Revision::ZERO, Space::UNKNOWN));
        let shared = Arc::new(Shared { leases: Leases::default(), log: Log::default(), status });
        let writer = Writer::open(config, floor, shared.clone()).await?;
        // It ends on `close`, or when the last handle is dropped. Should it panic, every call fails.
        tokio::spawn(writer.run(queue));
        Ok(Self { commands, shared })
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
        Ok(self.shared.leases.grant(ttl, Instant::now()))
    }

    async fn renew(&self, lease: LeaseId) -> Result<(), Error> {
        self.shared.leases.renew(lease, Instant::now())
    }

    async fn revoke(&self, lease: LeaseId) -> Result<(), Error> {
        self.ask(|reply| Command::Revoke(lease, Durability::BeforeReply, reply)).await.map(drop)
    }

    async fn watch(&self, after: Revision) -> Result<Changes, Error> {
        Ok(self.shared.log.follow(after))
    }

    fn durable(&self) -> (Revision, Option<Guard>) {
        (self.shared.status.lock().0, None)
    }

    async fn go_back(&self, seen: Revision, guard: Guard) -> Result<(), Error> {
        self.ask(|reply| Command::GoBack(seen, guard, reply)).await.map(drop)
    }

    fn space(&self) -> Space {
        self.shared.status.lock().1
    }

    async fn close(&self) -> Result<(), Error> {
        self.ask(Command::Close).await
    }
}
