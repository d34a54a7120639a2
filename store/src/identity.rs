//! What a store says of itself: its random ID, its format version, and whether it has been restored.
//!
//! These keys lie under `store/`, which a backup leaves out and a restore writes anew.

use std::path::PathBuf;

use chrono::{DateTime, Utc};
use floodwall_model::{Revision, clock, random_hex};
use serde::{Deserialize, Serialize};

use crate::contract::Backend;
use crate::lineage::starts_key;
use crate::{BackupHeader, Error, Guard, Key, Op, Outcome, Range, Txn};

/// The version of the stored keys and values that this build reads and writes.
pub const FORMAT_VERSION: u32 = 2;

pub(crate) const OWN_KEYS: &str = "store";
pub(crate) const EPOCHS: &str = "store/epoch";

/// Gives the writes that make a store safe to use after it has gone back to an earlier state.
pub type AfterRestore = fn(DateTime<Utc>) -> Vec<Op>;

#[derive(Serialize, Deserialize)]
pub(crate) struct Identity {
    pub(crate) id: String,
    pub(crate) format: u32,
}

/// The last time that a store went back to an earlier state.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Restored {
    /// When that was dealt with.
    pub time: DateTime<Utc>,
    /// True if it was done without `floodwall restore`, and a server found out.
    pub unannounced: bool,
}

impl Restored {
    pub(crate) fn now(unannounced: bool) -> Self {
        Self { time: clock::now(), unannounced }
    }

    /// Whether operators have yet to hear of it: it was not their command, and is under a day old.
    pub fn is_news(&self) -> bool {
        self.unannounced && (clock::now() - self.time).num_days() < 1
    }

    /// Whether `backup` was taken since then, but of another copy of the store: its revision was never raised.
    pub fn is_of_another_copy(&self, backup: &BackupHeader) -> bool {
        backup.time > self.time && backup.revision < self.revision_floor(Revision::ZERO)
    }

    /// What to write to a store that is found to have gone back.
    pub(crate) fn ops(&self, after_restore: AfterRestore) -> Vec<Op> {
        [after_restore(self.time), vec![Op::put_json(Self::key(), self, None), Op::Delete(starts_key())]].concat()
    }

    pub(crate) fn key() -> Key {
        Key::new("store/restored")
    }

    /// A revision above any that a client can hold, whichever backups were restored before: the time in
    /// microseconds, since no store makes a million revisions a second.
    pub(crate) fn revision_floor(&self, newest_known: Revision) -> Revision {
        Revision(self.time.timestamp_micros().cast_unsigned().max(newest_known.0 + 1_000_000_000))
    }
}

/// Names one store between two restores. On etcd, `floor` is added to etcd's own revisions.
pub(crate) fn epoch_key(id: &str, floor: Revision) -> Key {
    Key::new(EPOCHS).join(id).join_number(floor.0)
}

/// Stands from the first write of a restore to its last.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Restoring {
    pub(crate) saved: Option<SavedStore>,
}

/// The store that a restore replaces.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SavedStore {
    /// A backup of it.
    pub file: PathBuf,
    /// Whether it is known to be an earlier state itself.
    pub had_gone_back: bool,
}

impl Restoring {
    pub(crate) fn key() -> Key {
        Key::new("store/restoring")
    }

    /// Format 1 kept only a time here.
    pub(crate) async fn read(backend: &dyn Backend) -> Result<Option<Self>, Error> {
        Ok(backend.latest().await?.get(&Self::key()).await?.map(|entry| entry.json().unwrap_or_default()))
    }
}

impl Identity {
    pub(crate) fn key() -> Key {
        Key::new("store/identity")
    }

    /// Whether `value` is a store's identity.
    pub(crate) fn is_in(value: &[u8]) -> bool {
        serde_json::from_slice::<Self>(value).is_ok()
    }

    pub(crate) async fn read(backend: &dyn Backend) -> Result<Option<Self>, Error> {
        let Some(entry) = backend.latest().await?.get(&Self::key()).await? else { return Ok(None) };
        let identity = entry.json::<Self>()?;
        check_format(identity.format).map(|()| Some(identity))
    }

    pub(crate) async fn read_or_create(backend: &dyn Backend) -> Result<Self, Error> {
        loop {
            if let Some(identity) = Self::read(backend).await? {
                return Ok(identity);
            } else if Restoring::read(backend).await?.is_some() {
                return Err(Error::CannotOpen("a restore into this store has not finished; run it again".into()));
            } else if let Err(taken) = Self::check_vacant(backend).await {
                // Another server may have made the store meanwhile.
                return Self::read(backend).await?.ok_or(taken);
            }
            let fresh = Self { id: random_hex::<16>(), format: FORMAT_VERSION };
            let guards = [Guard::absent(Self::key()), Guard::absent(Restoring::key())];
            if let Outcome::Written(_) = backend.txn(Txn::new(guards, fresh.ops(Revision::ZERO))).await? {
                return Ok(fresh);
            }
        }
    }

    /// Fails unless a new store here would have the place to itself. A restore deletes all that lies in it.
    pub(crate) async fn check_vacant(backend: &dyn Backend) -> Result<(), Error> {
        let first = Range { keys_only: true, ..Range::new(Key::new(""), 1) };
        match backend.latest().await?.range(&first).await?.entries.pop() {
            None => backend.check_not_nested().await,
            Some(entry) => Err(Error::CannotOpen(format!(
                "there is no store at this prefix, but there are keys below it, such as {:?}. They may be of a store \
                 with a longer prefix, or of another program; choose an --etcd-prefix with nothing below it",
                entry.key.as_str()
            ))),
        }
    }

    /// The writes that make a store this one.
    pub(crate) fn ops(&self, floor: Revision) -> [Op; 2] {
        [Op::put_json(Self::key(), self, None), Op::put_json(epoch_key(&self.id, floor), &0, None)]
    }
}

pub(crate) fn check_format(format: u32) -> Result<(), Error> {
    if format > FORMAT_VERSION {
        return Err(Error::CannotOpen(format!(
            "the data has format version {format}, and this Floodwall reads up to {FORMAT_VERSION}; run a newer release"
        )));
    }
    Ok(())
}
