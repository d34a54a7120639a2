//! Runs batches of commands against the redb file. Everything here blocks.
//!
//! One write transaction stays open across batches, so later guards see their writes, and the journal puts
//! them on disk meanwhile. A crash loses those that had no need to be there yet, whose revisions clients may
//! have seen: an unclean start therefore skips further ahead than it can have reached.

use std::fs::File;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;
use std::sync::Arc;

use floodwall_model::Revision;
use redb::backends::FileBackend;
use redb::{Database, DatabaseError, ReadableDatabase, ReadableTable, WriteTransaction};
use tokio::sync::oneshot;

use super::journal::{self, Journal};
use super::leases::Leases;
use super::tables::{Committed, KEYS, STATE, Tables};
use crate::{Change, Durability, Error, Lease, LeaseId, Op, Outcome, Txn};

pub(super) const FILE: &str = "store.redb";
/// The operating system caches the file too, so this need only hold the trees' upper pages.
const CACHE_BYTES: usize = 4 << 20;
const MOST_UNFLUSHED_REVISIONS: u64 = 50_000;
const UNCLEAN_SKIP: u64 = 2 * MOST_UNFLUSHED_REVISIONS;

pub(super) type Reply<T> = oneshot::Sender<Result<T, Error>>;

pub(super) enum Command {
    Txn(Txn, Reply<Outcome>),
    Revoke(LeaseId, Durability, Reply<Outcome>),
    Read(Reply<(Revision, Committed)>),
    Close(Reply<()>),
}

/// Commands that run together, and what came of them. Nobody may hear of it before the run has ended well.
#[derive(Default)]
pub(super) struct Batch {
    pub(super) commands: std::collections::VecDeque<Command>,
    pub(super) flush: bool,
    pub(super) changes: Vec<Change>,
    pub(super) outcomes: Vec<(Reply<Outcome>, Result<Outcome, Error>)>,
    pub(super) readers: Vec<Reply<(Revision, Committed)>>,
    pub(super) closers: Vec<Reply<()>>,
}

pub(super) struct Disk {
    // Declared before the database, which waits for it when dropped.
    open_write: Option<WriteTransaction>,
    database: Database,
    revision: Revision,
    committed: Revision,
    journal: Journal,
    /// Whether the file still says that it was closed in order.
    marked_clean: bool,
}

impl Disk {
    /// Opens the file, and returns the leases that hold keys in it.
    pub(super) fn open(folder: &Path, floor: Revision) -> Result<(Self, Vec<Lease>), Error> {
        let cannot = |cause: &dyn std::fmt::Display| {
            Error::CannotOpen(format!("cannot open the data folder {}: {cause}", folder.display()))
        };
        std::fs::DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(|cause| cannot(&cause))?;
        // They hold every config, and the folder may be one that others can read.
        let open = |name| {
            let file =
                File::options().read(true).write(true).create(true).truncate(false).mode(0o600).open(folder.join(name));
            file.map_err(|cause| cannot(&cause))
        };
        let file = FileBackend::new(open(FILE)?);
        let database = match Database::builder().set_cache_size(CACHE_BYTES).create_with_backend(file) {
            Err(DatabaseError::DatabaseAlreadyOpen) => {
                return Err(cannot(&"another server is using it; stop that one, or choose another --data-dir"));
            }
            opened => opened.map_err(|cause| cannot(&cause))?,
        };
        let journal = open(journal::FILE)?;
        // A synced file is still lost in a power cut if its name is not.
        File::open(folder).and_then(|folder| folder.sync_all()).map_err(|cause| cannot(&cause))?;
        Self::resume(database, journal, floor).map_err(|cause| cannot(&cause))
    }

    fn resume(database: Database, journal: File, floor: Revision) -> Result<(Self, Vec<Lease>), redb::Error> {
        let write = database.begin_write()?;
        let state = write.open_table(STATE)?.get(())?.map(|state| state.value());
        let mut tables = Tables::open(&write)?;
        let revision = match state {
            Some((revision, true)) => Revision(revision),
            Some((committed, false)) => {
                let redo = |op, revision, ttl| tables.write(op, revision, ttl).map(drop);
                Revision(journal::replay(&journal, Revision(committed), redo)?.0 + UNCLEAN_SKIP)
            }
            None => Revision::ZERO,
        }
        .max(floor);
        let leases = tables.leases()?;
        drop(tables);
        let marked_clean = state.is_some_and(|(_, clean)| clean);
        if marked_clean {
            write.abort()?;
        } else {
            commit(write, revision, false)?;
        }
        let journal = Journal::start(journal, revision)?;
        Ok((Self { open_write: None, database, revision, committed: revision, journal, marked_clean }, leases))
    }

    pub(super) fn revision(&self) -> Revision {
        self.revision
    }

    pub(super) fn has_unflushed(&self) -> bool {
        self.revision > self.journal.synced()
    }

    /// After an error this must be dropped, and the file opened again.
    pub(super) fn run(&mut self, batch: &mut Batch, leases: &Leases) -> Result<(), redb::Error> {
        let write = self.open_write.take().map_or_else(|| self.database.begin_write(), Ok)?;
        let mut tables = Tables::open(&write)?;
        while let Some(command) = batch.commands.pop_front() {
            let (txn, reply) = match command {
                Command::Txn(txn, reply) => (txn, reply),
                Command::Revoke(lease, durability, reply) => {
                    leases.forget(lease);
                    let deletes: Vec<_> = tables.keys_of(lease)?.into_iter().map(Op::Delete).collect();
                    (Txn { durability, ..Txn::new([], deletes) }, reply)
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
        drop(tables);
        self.open_write = Some(write);

        let closing = !batch.closers.is_empty();
        // Readers see only what redb has committed, and a journal counts only once redb is marked unclean.
        let commit_wanted = self.revision > self.committed && (self.marked_clean || !batch.readers.is_empty());
        let overdue = self.revision.0 - self.journal.synced().0 >= MOST_UNFLUSHED_REVISIONS;
        let sync_wanted = self.has_unflushed() && (batch.flush || overdue);
        if commit_wanted || (closing && !self.marked_clean) || (sync_wanted && !self.journal.sync(self.revision)?) {
            commit(self.open_write.take().expect("it was put back above"), self.revision, closing)?;
            (self.committed, self.marked_clean) = (self.revision, closing);
            self.journal.rewind(self.revision);
        }
        Ok(())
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
        Ok((self.committed, Committed(Arc::new(self.database.begin_read()?.open_table(KEYS)?))))
    }
}

fn commit(write: WriteTransaction, revision: Revision, clean: bool) -> Result<(), redb::Error> {
    write.open_table(STATE)?.insert((), (revision.0, clean))?;
    Ok(write.commit()?)
}
