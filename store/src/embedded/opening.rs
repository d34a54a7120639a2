//! Opens the data folder: refuses damage, replays the journal, and notices an earlier copy. These calls block.

use std::fs::File;
use std::io;

use floodwall_model::Revision;
use redb::{Database, DatabaseError, StorageError};

use super::checked::CheckedFile;
use super::disk::{Disk, UNCLEAN_SKIP};
use super::files::{self, DATA, FileId, JOURNAL};
use super::header::Header;
use super::journal::{self, Journal};
use super::reserve::Reserve;
use super::tables::Tables;
use super::{Accept, EmbeddedConfig};
use crate::identity::{Restoring, check_format};
use crate::{Error, FORMAT_VERSION, Lease, Op, folder};

/// The operating system caches the file too, so this need only hold the trees' upper pages.
const CACHE_BYTES: usize = 4 << 20;
const RESTORE: &str = "Move the store.* files out of the folder, and run `floodwall restore` with a backup";
const ACCEPT_LOSS: &str = "`floodwall accept-loss` opens it without those writes, as after a restore";

/// Any error turns into its text.
type Refusal = Box<dyn std::error::Error>;

/// What a running server knows of its store, when it opens that again after an error.
#[derive(Clone, Copy)]
pub(super) struct Known {
    pub(super) file: FileId,
    pub(super) revision: Revision,
}

pub(super) struct Opened {
    pub(super) disk: Disk,
    /// Those that hold keys.
    pub(super) leases: Vec<Lease>,
    pub(super) found: Known,
}

/// New revisions will be above `floor`.
pub(super) fn open(config: &EmbeddedConfig, floor: Revision, known: Option<Known>) -> Result<Opened, Error> {
    try_open(config, floor, known)
        .map_err(|cause| Error::CannotOpen(format!("cannot open the data folder {}: {cause}", config.folder.display())))
}

fn try_open(config: &EmbeddedConfig, floor: Revision, known: Option<Known>) -> Result<Opened, Refusal> {
    let folder = &config.folder;
    let file = match (files::open(&folder.join(DATA))?, known) {
        (Some(file), None) => file,
        (Some(file), Some(known)) if FileId::of(&file)?.is(known.file) => file,
        (_, Some(_)) => return Err(super::MOVED.into()),
        (None, None) => create(config)?,
    };
    let file_id = FileId::of(&file)?;
    // First, since opening writes, and may need its space.
    let reserve = Reserve::open(folder)?;
    let database = open_database(file)?;
    let write = database.begin_write()?;
    let mut header = Header::read(&write)?.ok_or_else(|| damaged("it holds no store"))?;
    check_format(header.format)?;

    let mut tables = Tables::open(&write, header.shift)?;
    let Replayed { revision: recovered, journal, has_lost } = replay(config, &header, &mut tables)?;
    let leases = tables.leases()?;
    drop(tables);

    let newest_known = files::markers(folder)?.into_iter().chain(known.map(|known| known.revision)).max();
    let is_earlier = newest_known > Some(recovered);
    if is_earlier && config.accept == Accept::Move {
        return Err("it was not moved, but has been overwritten with an earlier copy. Start the server: it treats \
                    that as a restore"
            .into());
    }
    let gone_back = match config.accept {
        _ if has_lost || is_earlier => Some("it has lost writes"),
        Accept::Move => None,
        _ => header.file.filter(|written| !written.is(file_id)).map(|_| "it is a copy"),
    };

    // Each start takes a revision, so that the marker soon differs from that in any copy.
    header.revision = Revision(recovered.0 + if header.is_clean { 1 } else { UNCLEAN_SKIP }).max(floor);
    header.file = Some(file_id);
    if let Some(cause) = gone_back {
        tracing::error!(folder = %folder.display(), cause, "the store may have gone back in time; treating that as a restore");
        super::disk::renumber(&write, &mut header, newest_known.unwrap_or_default(), config.after_restore)?;
    }
    // Marked as clean at first, so that a crash while the journal is being made does not look like its loss.
    let journal = journal.filter(|_| header.salt != 0);
    if journal.is_none() {
        header.salt = fastrand::u64(1..);
    }
    (header.format, header.is_clean) = (FORMAT_VERSION, true);
    header.commit(write)?;
    let journal = journal.map_or_else(|| journal::create(folder, header.salt), Ok)?;
    let journal = Journal::start(journal, header.salt, header.revision)?;
    header.is_clean = false;
    header.commit(database.begin_write()?)?;

    let found = Known { file: file_id, revision: if gone_back.is_some() { header.revision } else { recovered } };
    Ok(Opened { disk: Disk::new(config.clone(), database, header, journal, reserve)?, leases, found })
}

fn damaged(cause: impl std::fmt::Display) -> Refusal {
    format!("{DATA} is damaged: {cause}. {RESTORE}").into()
}

/// The file gets its name only once it holds a store, so an empty one is always damage.
fn create(EmbeddedConfig { folder, accept, .. }: &EmbeddedConfig) -> Result<File, Refusal> {
    folder::create(folder)?;
    let had_store = folder.join(JOURNAL).exists() || !files::markers(folder)?.is_empty();
    if had_store && *accept != Accept::Replacement {
        return Err(format!("{DATA} is missing. Put it back, or run `floodwall restore` with a backup").into());
    }
    let draft = folder::draft(folder)?;
    let database = Database::builder().create_with_backend(CheckedFile::new(draft.reopen()?))?;
    let (write, mut header) = (database.begin_write()?, Header::NEW);
    if *accept == Accept::Replacement {
        // Marked from the start, so that no server takes it for a new store if the restore gets no further.
        header.revision = header.revision.next();
        let mark = Op::put_json(Restoring::key(), &Restoring::default(), None);
        Tables::open(&write, header.shift)?.write(mark, header.revision, Default::default())?;
        // It is of the file that is gone.
        drop(std::fs::remove_file(folder.join(JOURNAL)));
    }
    header.commit(write)?;
    database.close()?;
    let file = draft.persist_noclobber(folder.join(DATA))?;
    folder::sync(folder)?;
    Ok(file)
}

fn open_database(file: File) -> Result<Database, Refusal> {
    if file.metadata()?.len() == 0 {
        return Err(damaged("it is empty"));
    }
    let mut builder = Database::builder();
    builder.set_cache_size(CACHE_BYTES).set_check_integrity_on_open(true);
    builder.create_with_backend(CheckedFile::new(file)).map_err(|cause| match cause {
        DatabaseError::DatabaseAlreadyOpen => {
            "another server is using it; stop that one, or choose another --data-dir".into()
        }
        DatabaseError::Storage(StorageError::Io(cause)) if cause.raw_os_error().is_some() => cause.into(),
        cause => damaged(cause),
    })
}

struct Replayed {
    /// The last that was on disk.
    revision: Revision,
    /// Unless it is missing or damaged.
    journal: Option<File>,
    has_lost: bool,
}

fn replay(config: &EmbeddedConfig, header: &Header, tables: &mut Tables<'_>) -> Result<Replayed, Refusal> {
    let file = files::open(&config.folder.join(JOURNAL))?;
    let bytes = file.as_ref().map(journal::read).transpose()?;
    let mut revision = header.revision;
    let trouble = match bytes.filter(|bytes| journal::is_whole(bytes, header.salt)) {
        None if header.is_clean => return Ok(Replayed { revision, journal: None, has_lost: false }),
        None if file.is_none() => format!("{JOURNAL} is missing"),
        None => format!("{JOURNAL} is cut short, or is of another store"),
        Some(bytes) => {
            let redo = |op, at, ttl| {
                revision = at;
                tables.write(op, at, ttl).map(drop).map_err(io::Error::other)
            };
            if journal::replay(&bytes, header.salt, header.revision, redo)? {
                return Ok(Replayed { revision, journal: file, has_lost: false });
            }
            format!("{JOURNAL} is damaged, or {DATA} is damaged or older than it")
        }
    };
    if config.accept == Accept::Loss {
        return Ok(Replayed { revision, journal: None, has_lost: true });
    }
    Err(format!("{trouble}, so acknowledged writes may be lost. {RESTORE}. If there is none, {ACCEPT_LOSS}").into())
}
