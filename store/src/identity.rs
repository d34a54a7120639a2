//! A store's random ID and format version, written once when it is first opened.

use floodwall_model::random_hex;
use serde::{Deserialize, Serialize};

use crate::contract::Backend;
use crate::{Error, Guard, Key, Op, Outcome, Txn};

/// The version of the stored keys and values that this build reads and writes.
pub const FORMAT_VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
pub(crate) struct Identity {
    pub(crate) id: String,
    format: u32,
}

impl Identity {
    fn key() -> Key {
        Key::new("store/identity")
    }

    /// A key that only this store has, so that a guard can tell it from any other.
    pub(crate) fn witness(id: &str) -> Key {
        Key::new("store/is").join(id)
    }

    /// The error for finding another store, or an emptied one, in place of store `id`.
    pub(crate) fn replaced(id: &str) -> Error {
        Error::Unavailable(format!(
            "it is no longer store {id}; bring that one back, or restart this server to use the new one"
        ))
    }

    pub(crate) async fn read_or_create(backend: &dyn Backend) -> Result<Self, Error> {
        loop {
            if let Some(entry) = backend.latest().await?.get(&Self::key()).await? {
                return entry.json::<Self>()?.supported();
            }
            let fresh = Self { id: random_hex::<16>(), format: FORMAT_VERSION };
            let ops = [Op::put_json(Self::key(), &fresh, None), Op::put_json(Self::witness(&fresh.id), &true, None)];
            let create = Txn::new([Guard::absent(Self::key())], ops);
            if let Outcome::Written(_) = backend.txn(create).await? {
                return Ok(fresh);
            }
        }
    }

    fn supported(self) -> Result<Self, Error> {
        if self.format > FORMAT_VERSION {
            return Err(Error::CannotOpen(format!(
                "the store has format version {}, and this Floodwall reads up to {FORMAT_VERSION}; run a newer release",
                self.format
            )));
        }
        Ok(self)
    }
}
