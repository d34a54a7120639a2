//! What a store says of itself: its random ID, its format version, and whether it has been restored.
//!
//! These keys lie under `store/`, which a backup leaves out and a restore writes anew.

use chrono::{DateTime, Utc};
use floodwall_model::{Revision, random_hex};
use serde::{Deserialize, Serialize};

use crate::contract::Backend;
use crate::{Error, Guard, Key, Op, Outcome, Txn};

/// The version of the stored keys and values that this build reads and writes.
pub const FORMAT_VERSION: u32 = 1;

pub(crate) const OWN_KEYS: &str = "store";
pub(crate) const EPOCHS: &str = "store/epoch";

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
    /// True if it was done to etcd directly, and a server found out.
    pub unannounced: bool,
}

impl Restored {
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
pub(crate) fn restoring_key() -> Key {
    Key::new("store/restoring")
}

impl Identity {
    pub(crate) fn key() -> Key {
        Key::new("store/identity")
    }

    pub(crate) async fn read(backend: &dyn Backend) -> Result<Option<Self>, Error> {
        let entry = backend.latest().await?.get(&Self::key()).await?;
        entry.map(|entry| entry.json::<Self>()?.supported()).transpose()
    }

    pub(crate) async fn read_or_create(backend: &dyn Backend) -> Result<Self, Error> {
        loop {
            if let Some(identity) = Self::read(backend).await? {
                return Ok(identity);
            }
            let fresh = Self { id: random_hex::<16>(), format: FORMAT_VERSION };
            let guards = [Guard::absent(Self::key()), Guard::absent(restoring_key())];
            match backend
                .txn(Txn { otherwise: vec![restoring_key()], ..Txn::new(guards, fresh.ops(Revision::ZERO)) })
                .await?
            {
                Outcome::Refused(found) if found[0].is_some() => {
                    return Err(Error::CannotOpen("a restore into this store has not finished; run it again".into()));
                }
                Outcome::Refused(_) => {}
                Outcome::Written(_) | Outcome::Unchanged => return Ok(fresh),
            }
        }
    }

    /// The writes that make a store this one.
    pub(crate) fn ops(&self, floor: Revision) -> [Op; 2] {
        [Op::put_json(Self::key(), self, None), Op::put_json(epoch_key(&self.id, floor), &0, None)]
    }

    pub(crate) fn supported(self) -> Result<Self, Error> {
        if self.format > FORMAT_VERSION {
            return Err(Error::CannotOpen(format!(
                "the data has format version {}, and this Floodwall reads up to {FORMAT_VERSION}; run a newer release",
                self.format
            )));
        }
        Ok(self)
    }
}
