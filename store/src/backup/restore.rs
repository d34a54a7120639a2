//! Replaces a store's content with a backup.
//!
//! The store loses its identity with the first write and gets the backup's with the last, so no server
//! can open it half restored.

use std::path::PathBuf;

use chrono::Utc;
use floodwall_model::Revision;

use super::BackupFile;
use crate::contract::Backend;
use crate::embedded::Embedded;
use crate::etcd::Etcd;
use crate::identity::{EPOCHS, Identity, restoring_key};
use crate::{AfterRestore, Durability, Error, EtcdConfig, Key, Op, Range, Restored, Store, Txn};

/// Where a store is, or is to be.
#[derive(Clone)]
pub enum Target {
    /// In this folder.
    Embedded(PathBuf),
    /// On this etcd.
    Etcd(Box<EtcdConfig>),
}

impl Target {
    /// Opens the store, making it if need be.
    pub async fn open(&self) -> Result<Store, Error> {
        match self {
            Self::Embedded(folder) => Store::embedded(folder).await,
            Self::Etcd(config) => Store::etcd(*config.clone()).await,
        }
    }

    /// Opens the store if there is one.
    pub async fn open_existing(&self) -> Result<Option<Store>, Error> {
        if matches!(self, Self::Embedded(folder) if !Embedded::exists(folder)) {
            return Ok(None);
        }
        let backend = self.backend(Revision::ZERO).await?;
        let identity = Identity::read(&*backend).await;
        backend.close().await?;
        match identity? {
            Some(_) => self.open().await.map(Some),
            None => Ok(None),
        }
    }

    async fn backend(&self, floor: Revision) -> Result<Box<dyn Backend>, Error> {
        Ok(match self {
            Self::Embedded(folder) => Box::new(Embedded::open(folder, floor).await?),
            Self::Etcd(config) => Box::new(Etcd::connect(*config.clone()).await?),
        })
    }

    /// Deletes all that is there, and writes `backup` and then `after_restore`. No server may be running on it.
    ///
    /// Keys are written in their old order, those of one revision together, and all get new revisions
    /// above any that a client can hold.
    pub async fn restore(&self, mut backup: BackupFile, after_restore: AfterRestore) -> Result<(), Error> {
        let restored = Restored { time: Utc::now(), unannounced: false };
        let floor = restored.revision_floor(backup.header().revision);
        let backend = self.backend(floor).await?;
        let write = async |ops, durability| backend.txn(Txn { durability, ..Txn::new([], ops) }).await;

        let mut disown = deletes(&*backend, Key::new(EPOCHS)).await?;
        disown.extend([Op::Delete(Identity::key()), Op::put_json(restoring_key(), &restored.time, None)]);
        write(disown, Durability::BeforeReply).await?;
        while let doomed = deletes(&*backend, Key::new("")).await?
            && !doomed.is_empty()
        {
            write(doomed, Durability::Soon).await?;
        }

        let index = std::mem::take(&mut backup.index);
        for together in index.chunk_by(|(a, _), (b, _)| a == b).flat_map(|keys| keys.chunks(Txn::MAX_PARTS)) {
            let puts = together.iter().map(|(_, position)| backup.put_at(*position)).collect::<Result<_, _>>()?;
            write(puts, Durability::Soon).await?;
        }

        let identity = Identity { id: backup.header().store_id.clone(), format: backup.header().floodwall_backup };
        let mut finish = after_restore(Utc::now());
        finish.extend(identity.ops(floor));
        finish.extend([Op::put_json(Restored::key(), &restored, None), Op::Delete(restoring_key())]);
        write(finish, Durability::BeforeReply).await?;
        backend.close().await
    }
}

/// As many deletes of the keys below `under` as fit in a transaction.
async fn deletes(backend: &dyn Backend, under: Key) -> Result<Vec<Op>, Error> {
    let page = backend.latest().await?.range(&Range { keys_only: true, ..Range::new(under, Txn::MAX_PARTS) }).await?;
    Ok(page.entries.into_iter().map(|entry| entry.key).filter(|key| *key != restoring_key()).map(Op::Delete).collect())
}
