//! The one task that writes: it gathers waiting commands into a batch, runs that off the runtime, and
//! then tells callers and watchers. Whatever arrives during one sync shares the next.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use floodwall_model::Revision;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep_until};

use super::disk::{Batch, Command, Disk};
use super::leases::Leases;
use super::log::Log;
use super::off_thread;
use crate::{Durability, Error};

const MOST_PER_BATCH: usize = 1024;
/// Half of the second that the contract allows, which leaves the other half for the sync.
const FLUSH_WITHIN: Duration = Duration::from_millis(500);
const REOPEN_EVERY: Duration = Duration::from_secs(1);

pub(super) struct Writer {
    folder: PathBuf,
    floor: Revision,
    leases: Arc<Leases>,
    log: Arc<Log>,
    /// After a disk error, that error stands here until the file opens again.
    disk: Result<Disk, Error>,
    /// When to flush, or to open the file again.
    due: Option<Instant>,
}

impl Writer {
    pub(super) async fn open(
        folder: PathBuf,
        floor: Revision,
        leases: Arc<Leases>,
        log: Arc<Log>,
    ) -> Result<Self, Error> {
        let mut writer = Self { folder, floor, leases, log, disk: Err(super::closed()), due: None };
        writer.open_disk().await?;
        Ok(writer)
    }

    async fn open_disk(&mut self) -> Result<(), Error> {
        let (folder, floor) = (self.folder.clone(), self.floor);
        let (disk, leases) = off_thread(move || Disk::open(&folder, floor)).await?;
        self.leases.resume(leases, Instant::now());
        self.log.restart(disk.revision());
        self.disk = Ok(disk);
        Ok(())
    }

    pub(super) async fn run(mut self, mut queue: mpsc::Receiver<Command>) {
        while let Some(mut batch) = self.gather(&mut queue).await {
            if self.disk.is_err() && batch.flush && self.open_disk().await.is_ok() {
                tracing::info!("the data folder can be written again");
            }
            if batch.commands.is_empty() && !batch.flush {
                continue;
            }
            batch = self.execute(batch).await;
            let closers = std::mem::take(&mut batch.closers);
            self.announce(batch);
            if !closers.is_empty() {
                self.log.close();
                // The file is unlocked before anyone hears that it is closed.
                let closed = off_thread(move || self.disk.map(drop)).await;
                return closers.into_iter().for_each(|reply| drop(reply.send(closed.clone())));
            }
        }
        self.log.close();
    }

    /// Waits for work. Returns nothing once every handle is gone.
    async fn gather(&mut self, queue: &mut mpsc::Receiver<Command>) -> Option<Batch> {
        let mut batch = Batch::default();
        let next_expiry = self.leases.next_check().filter(|_| self.disk.is_ok());
        let wake = self.due.into_iter().chain(next_expiry).min();
        tokio::select! {
            command = queue.recv() => batch.commands.push_back(command?),
            () = sleep_until(wake.unwrap_or_else(Instant::now)), if wake.is_some() => {}
            () = self.leases.sooner.notified() => {}
        }
        // Requests that have already arrived get to join, which saves them a thread switch each.
        tokio::task::yield_now().await;
        batch.commands.extend(std::iter::from_fn(|| queue.try_recv().ok()).take(MOST_PER_BATCH));

        let now = Instant::now();
        if self.disk.is_ok() {
            let ended = self.leases.expire(now, MOST_PER_BATCH).into_iter();
            batch.commands.extend(ended.map(|lease| Command::Revoke(lease, Durability::Soon, oneshot::channel().0)));
        }
        batch.flush = self.due.take_if(|due| *due <= now).is_some();
        Some(batch)
    }

    async fn execute(&mut self, mut batch: Batch) -> Batch {
        let (disk, leases) = (std::mem::replace(&mut self.disk, Err(super::closed())), self.leases.clone());
        let was_open = disk.is_ok();
        let ran = off_thread(move || {
            let disk =
                disk.and_then(|mut disk| disk.run(&mut batch, &leases).map(|()| disk).map_err(Error::unavailable));
            Ok((disk, batch))
        });
        (self.disk, batch) = ran.await.unwrap_or_else(|panic| (Err(panic), Batch::default()));
        match &self.disk {
            Ok(disk) if !disk.has_unflushed() => self.due = None,
            Ok(_) => self.due = self.due.or(Some(Instant::now() + FLUSH_WITHIN)),
            Err(cause) => {
                if was_open {
                    tracing::error!(%cause, folder = %self.folder.display(), "cannot write the data folder");
                }
                self.due = self.due.or(Some(Instant::now() + REOPEN_EVERY));
                refuse(&mut batch, cause);
            }
        }
        batch
    }

    fn announce(&self, batch: Batch) {
        self.log.append(batch.changes);
        for (reply, outcome) in batch.outcomes {
            drop(reply.send(outcome));
        }
        for reply in batch.readers {
            let disk = self.disk.as_ref().map_err(Error::clone);
            drop(reply.send(disk.and_then(|disk| disk.committed().map_err(Error::unavailable))));
        }
    }
}

/// Turns a batch that did not reach the disk into one where every command failed.
fn refuse(batch: &mut Batch, cause: &Error) {
    batch.changes.clear();
    batch.outcomes.iter_mut().for_each(|(_, outcome)| *outcome = Err(cause.clone()));
    for command in batch.commands.drain(..) {
        match command {
            Command::Txn(_, reply) | Command::Revoke(_, _, reply) => batch.outcomes.push((reply, Err(cause.clone()))),
            Command::Read(reply) => batch.readers.push(reply),
            Command::Close(reply) => batch.closers.push(reply),
        }
    }
}
