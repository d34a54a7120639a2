//! Runs batches of commands against the redb file. Everything here blocks.
//!
//! One write transaction stays open across batches, so later guards see their writes, and the journal puts
//! them on disk meanwhile. A crash loses those that had no need to be there yet, whose revisions clients may
//! have seen: an unclean start therefore skips further ahead than it can have reached.

use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use floodwall_model::Revision;
use redb::{CompactionError, CompactionMode, Database, ReadableDatabase, WriteTransaction};
use tokio::sync::oneshot;

use super::EmbeddedConfig;
use super::files::{self, DATA};
use super::header::Header;
use super::journal::Journal;
use super::leases::Leases;
use super::reserve::Reserve;
use super::tables::{Committed, KEYS, Tables};
use crate::{AfterRestore, Change, Durability, Error, Guard, LeaseId, Op, Outcome, Restored, Space, Txn};

const MOST_UNFLUSHED_REVISIONS: u64 = 50_000;
pub(super) const UNCLEAN_SKIP: u64 = 2 * MOST_UNFLUSHED_REVISIONS;
/// Deletes free pages inside the file. With less than this free on the volume, it is compacted to give them back.
const COMPACT_BELOW: u64 = 32 << 20;
const COMPACT_AFTER_DELETING: u64 = 512 << 10;

pub(super) type Reply<T> = oneshot::Sender<Result<T, Error>>;

pub(super) enum Command {
    Txn(Txn, Reply<Outcome>),
    Revoke(LeaseId, Durability, Reply<Outcome>),
    /// Does all that a restore does, if the guard holds. A client has seen this revision.
    GoBack(Revision, Guard, Reply<Outcome>),
    Read(Reply<(Revision, Committed)>),
    Close(Reply<()>),
}

/// Commands that run together, and what came of them. Nobody may hear of it before the run has ended well.
#[derive(Default)]
pub(super) struct Batch {
    pub(super) commands: std::collections::VecDeque<Command>,
    pub(super) flush: bool,
    /// Whether the revisions of all keys have changed, so that watchers must list again.
    pub(super) renumbered: bool,
    pub(super) changes: Vec<Change>,
    pub(super) outcomes: Vec<(Reply<Outcome>, Result<Outcome, Error>)>,
    pub(super) readers: Vec<Reply<(Revision, Committed)>>,
    pub(super) closers: Vec<Reply<()>>,
}

pub(super) struct Disk {
    // Declared before the database, which waits for it when dropped.
    open_write: Option<WriteTransaction>,
    database: Database,
    config: EmbeddedConfig,
    /// As of the last commit.
    header: Header,
    revision: Revision,
    journal: Journal,
    /// The revision in the marker's name.
    marked: Revision,
    reserve: Reserve,
    space: Space,
    /// Since the last compaction.
    deleted_bytes: u64,
}

impl Disk {
    pub(super) fn new(
        config: EmbeddedConfig,
        database: Database,
        header: Header,
        journal: Journal,
        mut reserve: Reserve,
    ) -> std::io::Result<Self> {
        files::set_marker(&config.folder, header.revision)?;
        let (revision, space, deleted_bytes) = (header.revision, reserve.adjust()?, COMPACT_AFTER_DELETING);
        let (open_write, marked) = (None, revision);
        Ok(Self { open_write, database, config, header, revision, journal, marked, reserve, space, deleted_bytes })
    }

    pub(super) fn revision(&self) -> Revision {
        self.revision
    }

    /// The newest revision that is on disk.
    pub(super) fn synced(&self) -> Revision {
        self.journal.synced()
    }

    pub(super) fn space(&self) -> Space {
        self.space
    }

    /// Whether there are writes that the disk or the marker lacks.
    pub(super) fn needs_flush(&self) -> bool {
        self.revision > self.marked
    }

    /// After an error this must be dropped, and the file opened again.
    pub(super) fn run(&mut self, batch: &mut Batch, leases: &Leases) -> Result<(), redb::Error> {
        let is_timed = batch.flush;
        self.space = self.reserve.adjust()?;
        let gone_back_from = self.run_commands(batch, leases)?;

        let closing = !batch.closers.is_empty();
        let compacting = self.space.free < COMPACT_BELOW && self.deleted_bytes >= COMPACT_AFTER_DELETING;
        // Readers see only what redb has committed.
        let commit_wanted = self.revision > self.header.revision && !batch.readers.is_empty();
        let overdue = self.revision.0 - self.synced().0 >= MOST_UNFLUSHED_REVISIONS;
        let sync_wanted = self.revision > self.synced() && (batch.flush || overdue);
        let must_commit = closing || compacting || gone_back_from.is_some() || commit_wanted;
        if must_commit || (sync_wanted && !self.journal.sync(self.revision)?) {
            let write = self.open_write.take().expect("running the commands has put it back");
            (self.header.revision, self.header.is_clean) = (self.revision, closing);
            if let Some(seen) = gone_back_from {
                renumber(&write, &mut self.header, seen, self.config.after_restore)?;
                (self.revision, batch.renumbered) = (self.header.revision, true);
            }
            self.header.commit(write)?;
            self.journal.rewind(self.revision)?;
        }
        if compacting {
            self.compact()?;
        }
        if !batch.changes.is_empty() {
            self.space = self.reserve.adjust()?;
            // A write to a file that has lost its name would be gone at the next start.
            let inode = self.config.folder.join(DATA).metadata().ok().map(|file| file.ino());
            if inode != self.header.file.map(|file| file.inode) {
                return Err(std::io::Error::other(super::MOVED).into());
            }
        }
        if (is_timed || closing) && self.synced() > self.marked {
            files::set_marker(&self.config.folder, self.synced())?;
            self.marked = self.synced();
        }
        Ok(())
    }

    fn compact(&mut self) -> Result<(), redb::Error> {
        self.reserve.release()?;
        match self.database.compact(CompactionMode::Balanced) {
            // A backup is being read. The next batch tries again.
            Err(CompactionError::TransactionInProgress) => {}
            compacted => self.deleted_bytes = compacted.map(|_| 0)?,
        }
        self.space = self.reserve.adjust()?;
        Ok(())
    }

    /// Returns the revision that a client has seen, if the store is to be treated as restored.
    fn run_commands(&mut self, batch: &mut Batch, leases: &Leases) -> Result<Option<Revision>, redb::Error> {
        let write = self.open_write.take().map_or_else(|| self.database.begin_write(), Ok)?;
        let (mut tables, mut gone_back_from) = (Tables::open(&write, self.header.shift)?, None);
        while let Some(command) = batch.commands.pop_front() {
            let (txn, reply) = match command {
                Command::Txn(txn, reply) => (txn, reply),
                Command::Revoke(lease, durability, reply) => {
                    leases.forget(lease);
                    let deletes: Vec<_> = tables.keys_of(lease)?.into_iter().map(Op::Delete).collect();
                    (Txn { durability, ..Txn::new([], deletes) }, reply)
                }
                Command::GoBack(seen, guard, reply) => {
                    gone_back_from = gone_back_from.max(tables.hold(&[guard])?.then_some(seen));
                    (Txn::default(), reply)
                }
                Command::Read(reply) => {
                    batch.readers.push(reply);
                    continue;
                }
                Command::Close(reply) => {
                    batch.closers.push(reply);
                    continue;
                }
            };
            // Also when it changes nothing: its caller may rely on the state that it met.
            batch.flush |= txn.durability == Durability::BeforeReply;
            let outcome = self.transact(&mut tables, txn, leases, &mut batch.changes)?;
            batch.outcomes.push((reply, outcome));
        }
        self.deleted_bytes += tables.deleted_bytes;
        drop(tables);
        self.open_write = Some(write);
        Ok(gone_back_from)
    }

    fn transact(
        &mut self,
        tables: &mut Tables<'_>,
        txn: Txn,
        leases: &Leases,
        changes: &mut Vec<Change>,
    ) -> redb::Result<Result<Outcome, Error>> {
        if !tables.hold(&txn.guards)? {
            let found = txn.otherwise.iter().map(|key| tables.get(key)).collect::<redb::Result<_>>()?;
            return Ok(Ok(Outcome::Refused(found)));
        }
        if txn.ops.iter().filter_map(Op::lease).any(|lease| leases.ttl(lease).is_none()) {
            return Ok(Err(Error::LeaseGone));
        }
        let (revision, mut events) = (self.revision.next(), Vec::with_capacity(txn.ops.len()));
        for op in txn.ops {
            let ttl = op.lease().and_then(|lease| leases.ttl(lease)).unwrap_or_default();
            events.extend(tables.write(op, revision, ttl)?.inspect(|event| self.journal.add(event, revision, ttl)));
        }
        if events.is_empty() {
            return Ok(Ok(Outcome::Unchanged));
        }
        self.revision = revision;
        changes.push(Change { revision, events });
        Ok(Ok(Outcome::Written(revision)))
    }

    /// The keys as of the last commit.
    pub(super) fn committed(&self) -> Result<(Revision, Committed), redb::Error> {
        let table = Arc::new(self.database.begin_read()?.open_table(KEYS)?);
        Ok((self.header.revision, Committed { table, shift: self.header.shift }))
    }
}

/// Does what a restore does, to keys that are in place already: raises them above `seen`, and makes them safe.
pub(super) fn renumber(
    write: &WriteTransaction,
    header: &mut Header,
    seen: Revision,
    after_restore: AfterRestore,
) -> Result<(), redb::Error> {
    let restored = Restored::now(true);
    let oldest = Tables::open(write, header.shift)?.oldest_revision()?.unwrap_or(header.revision);
    let raise = restored.revision_floor(seen.max(header.revision)).0 - oldest.0;
    (header.shift, header.revision) = (header.shift + raise, Revision(header.revision.0 + raise + 1));
    let mut tables = Tables::open(write, header.shift)?;
    for op in restored.ops(after_restore) {
        tables.write(op, header.revision, Default::default())?;
    }
    Ok(())
}
