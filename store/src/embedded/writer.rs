//! The one task that writes: it gathers waiting commands into a batch, runs that off the runtime, and
//! then tells callers and watchers. Whatever arrives during one sync shares the next.

use std::sync::Arc;
use std::time::Duration;

use floodwall_model::Revision;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep_until};

use super::disk::{Batch, Command, Disk};
use super::opening::{self, Known};
use super::{Accept, EmbeddedConfig, Shared, off_thread};
use crate::{Durability, Error};

const MOST_PER_BATCH: usize = 1024;
/// Half of the second that the contract allows, which leaves the other half for the sync.
const FLUSH_WITHIN: Duration = Duration::from_millis(500);
const REOPEN_EVERY: Duration = Duration::from_secs(1);

pub(super) struct Writer {
    config: EmbeddedConfig,
    shared: Arc<Shared>,
    known: Known,
    /// After a disk error, that error stands here until the file opens again.
    disk: Result<Disk, Error>,
    /// When to flush, or to open the file again.
    due: Option<Instant>,
}

impl Writer {
    pub(super) async fn open(config: EmbeddedConfig, floor: Revision, shared: Arc<Shared>) -> Result<Self, Error> {
        let (disk, known) = open_disk(config.clone(), floor, None, &shared).await?;
        Ok(Self {
            config: EmbeddedConfig { accept: Accept::Nothing, ..config },
            shared,
            known,
            disk: Ok(disk),
            due: None,
        })
    }

    async fn open_again(&mut self) {
        match open_disk(self.config.clone(), Revision::ZERO, Some(self.known), &self.shared).await {
            Ok((disk, known)) => {
                tracing::info!("the data folder can be written again");
                (self.disk, self.known) = (Ok(disk), known);
            }
            Err(cause) => self.disk = Err(Error::unavailable(cause)),
        }
    }

    pub(super) async fn run(mut self, mut queue: mpsc::Receiver<Command>) {
        while let Some(mut batch) = self.gather(&mut queue).await {
            if self.disk.is_err() && batch.flush {
                self.open_again().await;
            }
            if batch.commands.is_empty() && !batch.flush {
                continue;
            }
            batch = self.execute(batch).await;
            let closers = std::mem::take(&mut batch.closers);
            self.announce(batch);
            if !closers.is_empty() {
                self.shared.log.close();
                // The file is unlocked before anyone hears that it is closed.
                let closed = off_thread(move || self.disk.map(drop)).await;
                return closers.into_iter().for_each(|reply| drop(reply.send(closed.clone())));
            }
        }
        self.shared.log.close();
    }

    /// Waits for work. Returns nothing once every handle is gone.
    async fn gather(&mut self, queue: &mut mpsc::Receiver<Command>) -> Option<Batch> {
        let mut batch = Batch::default();
        let next_expiry = self.shared.leases.next_check().filter(|_| self.disk.is_ok());
        let wake = self.due.into_iter().chain(next_expiry).min();
        tokio::select! {
            command = queue.recv() => batch.commands.push_back(command?),
            () = sleep_until(wake.unwrap_or_else(Instant::now)), if wake.is_some() => {}
            () = self.shared.leases.sooner.notified() => {}
        }
        // Requests that have already arrived get to join, which saves them a thread switch each.
        tokio::task::yield_now().await;
        batch.commands.extend(std::iter::from_fn(|| queue.try_recv().ok()).take(MOST_PER_BATCH));

        let now = Instant::now();
        if self.disk.is_ok() {
            let ended = self.shared.leases.expire(now, MOST_PER_BATCH).into_iter();
            batch.commands.extend(ended.map(|lease| Command::Revoke(lease, Durability::Soon, oneshot::channel().0)));
        }
        batch.flush = self.due.take_if(|due| *due <= now).is_some();
        Some(batch)
    }

    async fn execute(&mut self, mut batch: Batch) -> Batch {
        let (disk, shared) = (std::mem::replace(&mut self.disk, Err(super::closed())), self.shared.clone());
        let was_open = disk.is_ok();
        let ran = off_thread(move || {
            let disk = disk
                .and_then(|mut disk| disk.run(&mut batch, &shared.leases).map(|()| disk).map_err(Error::unavailable));
            Ok((disk, batch))
        });
        (self.disk, batch) = ran.await.unwrap_or_else(|panic| (Err(panic), Batch::default()));
        match &self.disk {
            Ok(disk) => {
                self.due = disk.needs_flush().then(|| self.due.unwrap_or(Instant::now() + FLUSH_WITHIN));
                // Until the first write it stays at what the start found, which is before the revisions that it skips.
                if batch.flush || batch.renumbered {
                    self.known.revision = disk.synced();
                }
                *self.shared.status.lock() = (self.known.revision, disk.space());
            }
            Err(cause) => {
                if was_open {
                    tracing::error!(%cause, folder = %self.config.folder.display(), "cannot write the data folder");
                }
                self.due = self.due.or(Some(Instant::now() + REOPEN_EVERY));
                refuse(&mut batch, cause);
            }
        }
        batch
    }

    fn announce(&self, batch: Batch) {
        match &self.disk {
            Ok(disk) if batch.renumbered => self.shared.log.restart(disk.revision()),
            _ => self.shared.log.append(batch.changes),
        }
        for (reply, outcome) in batch.outcomes {
            drop(reply.send(outcome));
        }
        for reply in batch.readers {
            let disk = self.disk.as_ref().map_err(Error::clone);
            drop(reply.send(disk.and_then(|disk| disk.committed().map_err(Error::unavailable))));
        }
    }
}

async fn open_disk(
    config: EmbeddedConfig,
    floor: Revision,
    known: Option<Known>,
    shared: &Shared,
) -> Result<(Disk, Known), Error> {
    let opening::Opened { disk, leases, found } = off_thread(move || opening::open(&config, floor, known)).await?;
    shared.leases.resume(leases, Instant::now());
    shared.log.restart(disk.revision());
    *shared.status.lock() = (found.revision, disk.space());
    Ok((disk, found))
}

/// Turns a batch that did not reach the disk into one where every command failed.
fn refuse(batch: &mut Batch, cause: &Error) {
    batch.changes.clear();
    batch.outcomes.iter_mut().for_each(|(_, outcome)| *outcome = Err(cause.clone()));
    for command in batch.commands.drain(..) {
        match command {
            Command::Txn(_, reply) | Command::Revoke(_, _, reply) | Command::GoBack(_, _, reply) => {
                batch.outcomes.push((reply, Err(cause.clone())))
            }
            Command::Read(reply) => batch.readers.push(reply),
            Command::Close(reply) => batch.closers.push(reply),
        }
    }
}
