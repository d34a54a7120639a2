//! Replaces a store's content with a backup.
//!
//! The store loses its identity with the first write and gets the backup's with the last, so no server
//! can open it half restored.

use floodwall_model::Revision;

use super::BackupFile;
use crate::contract::Backend;
use crate::identity::{EPOCHS, Identity, Restoring};
use crate::snapshot::Scan;
use crate::{Accept, Durability, EmbeddedConfig, Error, FORMAT_VERSION, Key, Op, Restored, SavedStore, Target, Txn};

/// A backup, and how the restored store is to differ from it.
pub struct Restore {
    /// The backup.
    pub backup: BackupFile,
    /// Where the store that it replaces is saved, for another run if this one is interrupted.
    pub saved: Option<SavedStore>,
    /// The newest revision that a client is known to hold.
    pub newest_seen: Revision,
    /// Written after the backup's keys, in order. No key may appear twice.
    pub amendments: Vec<Op>,
    /// Whether it matters that a key was written before or after another. The others share transactions.
    pub is_ordered: fn(&Key) -> bool,
}

impl Restore {
    /// `backup` as it is.
    pub fn of(backup: BackupFile) -> Self {
        Self {
            newest_seen: backup.header().revision,
            backup,
            saved: None,
            amendments: Vec::new(),
            is_ordered: |_| true,
        }
    }
}

impl Target {
    /// Deletes all that is there, and writes the backup. No server may be running on it.
    ///
    /// Keys are written in their old order, those of one revision together, and all get new revisions
    /// above any that a client can hold.
    pub async fn restore(&self, restore: Restore) -> Result<(), Error> {
        let restored = Restored::now(false);
        let floor = restored.revision_floor(restore.newest_seen);
        let target = match self {
            Self::Embedded(config) => &Self::Embedded(EmbeddedConfig { accept: Accept::Replacement, ..config.clone() }),
            etcd => etcd,
        };
        let backend = target.backend(floor).await?;
        let written = replace(&*backend, restore, restored, floor).await;
        backend.close().await.and(written)
    }
}

async fn replace(backend: &dyn Backend, restore: Restore, restored: Restored, floor: Revision) -> Result<(), Error> {
    let Restore { mut backup, saved, amendments, is_ordered, .. } = restore;
    if Identity::read(backend).await?.is_none() && Restoring::read(backend).await?.is_none() {
        Identity::check_vacant(backend).await?;
    }
    let (epochs, doomed) = keys_in(backend).await?;
    let mut disown: Vec<_> = epochs.into_iter().map(Op::Delete).collect();
    disown.extend([Op::Delete(Identity::key()), Op::put_json(Restoring::key(), &Restoring { saved }, None)]);
    backend.txn(Txn::new([], disown)).await?;

    let mut writer = Writer { backend, ops: Vec::new(), bytes: 0 };
    for key in doomed {
        writer.add(vec![Op::Delete(key)]).await?;
    }
    writer.flush().await?;
    let (index, mut holds_ordered) = (std::mem::take(&mut backup.index), false);
    for together in index.chunk_by(|(a, _), (b, _)| a == b).flat_map(|keys| keys.chunks(Txn::MAX_PARTS)) {
        let puts: Vec<_> = together.iter().map(|(_, position)| backup.put_at(*position)).collect::<Result<_, _>>()?;
        if puts.iter().any(|put| is_ordered(put.key())) && std::mem::replace(&mut holds_ordered, true) {
            writer.flush().await?;
        }
        writer.add(puts).await?;
    }
    writer.flush().await?;
    for op in amendments {
        writer.add(vec![op]).await?;
    }
    writer.flush().await?;

    let identity = Identity { id: backup.header().store_id.clone(), format: FORMAT_VERSION };
    let mut finish = identity.ops(floor).to_vec();
    finish.extend([Op::put_json(Restored::key(), &restored, None), Op::Delete(Restoring::key())]);
    backend.txn(Txn::new([], finish)).await.map(drop)
}

/// The epoch keys, and all others but the mark of a restore. It fails if some are another store's.
async fn keys_in(backend: &dyn Backend) -> Result<(Vec<Key>, Vec<Key>), Error> {
    let (reader, mut scan, mut keys) = (backend.latest().await?, Scan::new(Key::new("")), Vec::new());
    let nested = format!("/{}", Identity::key());
    while let Some(entries) = scan.next(&*reader).await? {
        for entry in entries.into_iter().filter(|entry| entry.key != Restoring::key()) {
            if let Some(inner) = entry.key.as_str().strip_suffix(&nested).filter(|_| Identity::is_in(&entry.value)) {
                return Err(Error::CannotOpen(format!(
                    "another store lies below this one's prefix, at {inner}, and a restore would delete it; move that \
                     one to a prefix of its own first"
                )));
            }
            keys.push(entry.key);
        }
    }
    Ok(keys.into_iter().partition(|key| key.below::<2>(EPOCHS).is_some()))
}

/// Fills transactions, since each costs etcd far more than a key does.
struct Writer<'a> {
    backend: &'a dyn Backend,
    ops: Vec<Op>,
    bytes: usize,
}

impl Writer<'_> {
    /// `together` go into one transaction.
    async fn add(&mut self, together: Vec<Op>) -> Result<(), Error> {
        let txn = Txn::new([], together);
        if self.ops.len() + txn.ops.len() > Txn::MAX_PARTS || self.bytes + txn.bytes() > Txn::MAX_BYTES {
            self.flush().await?;
        }
        self.bytes += txn.bytes();
        self.ops.extend(txn.ops);
        Ok(())
    }

    async fn flush(&mut self) -> Result<(), Error> {
        self.bytes = 0;
        if !self.ops.is_empty() {
            self.backend
                .txn(Txn { durability: Durability::Soon, ..Txn::new([], std::mem::take(&mut self.ops)) })
                .await?;
        }
        Ok(())
    }
}
