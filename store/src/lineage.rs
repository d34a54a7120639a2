//! Tells from a client's word that the store has gone back, where nothing else can: after a volume's rollback.
//!
//! Each start of a server is recorded, with the last durable revision before it. A server gives its clients its
//! newest durable revision and the latest start, signed. A history that has lost that start, or that ended before
//! that revision, is not the one that the client saw. Comparing revisions alone would not do, since a store that
//! has gone back soon passes the same numbers again.

use async_trait::async_trait;
use bytes::Bytes;
use floodwall_model::{Revision, random_hex};
use hmac::{Hmac, KeyInit, Mac};
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};
use sha2::Sha256;

use crate::identity::{Identity, OWN_KEYS};
use crate::{Entry, Error, Event, FORMAT_VERSION, Guard, Key, Op, Snapshot, Store, Txn, View};

/// A client that has been away for more starts than this proves nothing.
const KEPT_STARTS: usize = 200;
const SIGNED_BYTES: usize = 16;

pub(crate) fn starts_key() -> Key {
    Key::new("store/starts")
}

/// Backups hold it, so that a rollback to before a restore is noticed too.
pub(crate) fn signing_key() -> Key {
    Key::new("store/signing-key")
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Start {
    id: u64,
    /// No durable write lies between this revision and the record of the start.
    after: Revision,
}

/// The store's starts, oldest first, and its signing key. A restore clears the starts.
#[derive(Clone, Default)]
pub(crate) struct Lineage {
    starts: Vec<Start>,
    written: Revision,
    secret: Option<Bytes>,
}

impl Lineage {
    async fn read(snapshot: &Snapshot) -> Result<Self, Error> {
        let mut lineage = Self::default();
        for key in [starts_key(), signing_key()] {
            lineage.set(&key, snapshot.get(&key).await?.as_ref());
        }
        Ok(lineage)
    }

    fn set(&mut self, key: &Key, entry: Option<&Entry>) {
        if *key == starts_key() {
            self.starts = entry.and_then(|entry| entry.json().ok()).unwrap_or_default();
            self.written = entry.map_or(Revision::ZERO, |entry| entry.modified);
        } else if *key == signing_key() {
            self.secret = entry.map(|entry| entry.value.clone());
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.starts.is_empty()
    }

    fn mac(&self, message: &[u8]) -> Option<Hmac<Sha256>> {
        Some(Hmac::new_from_slice(self.secret.as_ref()?).ok()?.chain_update(message))
    }

    /// `revision` must be durable, and this must show all starts up to it.
    pub(crate) fn sign(&self, revision: Revision) -> Option<Bytes> {
        let start = self.starts.iter().rfind(|start| start.after < revision)?;
        let message = [start.id, revision.0].map(u64::to_be_bytes).concat();
        Some([&message, &self.mac(&message)?.finalize().into_bytes()[..]].concat().into())
    }

    /// The revision in `signed`, if a server of this store has signed it and this history lacks it.
    pub(crate) fn lacks(&self, signed: &[u8], durable: Revision) -> Option<Revision> {
        let (message, signature) = signed.split_at_checked(SIGNED_BYTES)?;
        self.mac(message)?.verify_slice(signature).ok()?;
        let [id, revision] = [0, 1].map(|place| u64::from_be_bytes(message.as_chunks().0[place]));
        let reaches = match self.starts.iter().position(|start| start.id == id) {
            Some(place) => self.starts.get(place + 1).map_or(durable, |next| next.after),
            None => self.starts.first()?.after,
        };
        Some(Revision(revision)).filter(|revision| *revision > reaches)
    }
}

impl Store {
    /// Records this server's start, and brings the format version up to date with it.
    pub(crate) async fn record_start(&self) -> Result<(), Error> {
        let Lineage { mut starts, written, secret } = Lineage::read(&self.snapshot().await?).await?;
        let (after, unchanged) = self.backend.durable();
        // If that guard fails, other servers are writing, and the start of one of them stands for this history.
        let mut txn = Txn::new(Vec::from_iter(unchanged.filter(|_| !starts.is_empty())), []);
        starts.drain(..starts.len().saturating_sub(KEPT_STARTS - 1));
        starts.push(Start { id: fastrand::u64(..), after });
        txn.guards.push(Guard::Modified(starts_key(), written));
        txn.ops.push(Op::put_json(starts_key(), &starts, None));
        txn.ops.push(Op::put_json(Identity::key(), &Identity { id: self.id().into(), format: FORMAT_VERSION }, None));
        txn.ops.extend(secret.is_none().then(|| Op::put_json(signing_key(), &random_hex::<32>(), None)));
        self.txn(txn).await.map(drop)
    }

    /// Treats the store as restored if it lacks the revision in `signed`, and returns whether it did.
    pub(crate) async fn go_back_unless_it_has(&self, signed: &[u8]) -> Result<bool, Error> {
        let lineage = Lineage::read(&self.snapshot().await?).await?;
        let Some(seen) = lineage.lacks(signed, self.backend.durable().0) else { return Ok(false) };
        tracing::error!(%seen, "the store lacks a revision that a server has signed; treating that as a restore");
        // The guard makes it happen once, however many clients tell.
        self.backend.go_back(seen, Guard::Modified(starts_key(), lineage.written)).await.map(|()| true)
    }
}

#[async_trait]
impl View for RwLock<Lineage> {
    fn root(&self) -> &'static str {
        OWN_KEYS
    }

    async fn load(&self, snapshot: &Snapshot) -> Result<(), Error> {
        *self.write() = Lineage::read(snapshot).await?;
        Ok(())
    }

    fn apply(&self, _: Revision, events: &[Event]) {
        for event in events {
            self.write().set(event.key(), event.entry());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lineage(starts: &[(u64, u64)]) -> Lineage {
        let starts = starts.iter().map(|(id, after)| Start { id: *id, after: Revision(*after) }).collect();
        Lineage { starts, written: Revision::ZERO, secret: Some("secret".into()) }
    }

    #[test]
    fn only_a_history_that_has_lost_the_signed_revision_lacks_it() {
        let signed = lineage(&[(1, 0), (2, 100)]).sign(Revision(150)).unwrap();
        for (starts, durable, lacks) in [
            (&[(1, 0), (2, 100)][..], 150, false),
            (&[(1, 0), (2, 100), (3, 150)], 900, false),
            // That start is forgotten, or a restore has cleared it.
            (&[(3, 150)], 900, false),
            (&[(1, 0), (2, 100)], 149, true),
            (&[(1, 0), (2, 100), (3, 120)], 900, true),
            (&[(1, 0), (4, 100)], 900, true),
        ] {
            assert_eq!(lineage(starts).lacks(&signed, Revision(durable)).is_some(), lacks, "{starts:?}");
        }
    }

    #[test]
    fn a_revision_that_no_server_has_signed_does_not_count() {
        let (signed, behind) = (lineage(&[(1, 0)]).sign(Revision(150)).unwrap(), lineage(&[(1, 0)]));
        assert_eq!(behind.lacks(&signed, Revision(1)), Some(Revision(150)));
        for at in 0..signed.len() {
            let mut forged = signed.to_vec();
            forged[at] ^= 1;
            assert_eq!(behind.lacks(&forged, Revision(1)).or(behind.lacks(&signed[..at], Revision(1))), None);
        }
    }
}
