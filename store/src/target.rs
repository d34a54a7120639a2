//! Where a store is, and what is found there.

use floodwall_model::Revision;

use crate::contract::Backend;
use crate::embedded::Embedded;
use crate::etcd::Etcd;
use crate::identity::{Identity, Restoring};
use crate::{EmbeddedConfig, Error, EtcdConfig, SavedStore, Store};

/// Where a store is, or is to be.
#[derive(Clone)]
pub enum Target {
    /// In a folder.
    Embedded(EmbeddedConfig),
    /// On an etcd.
    Etcd(Box<EtcdConfig>),
}

/// What a [`Target`] holds.
#[derive(Debug, PartialEq, Eq)]
pub enum Found {
    /// No store.
    Nothing,
    /// The store of this ID.
    Store(String),
    /// A restore that was interrupted, with what it had saved.
    UnfinishedRestore(Option<SavedStore>),
}

impl Target {
    /// Opens the store, making it if there never was one.
    pub async fn open(&self) -> Result<Store, Error> {
        Store::open(self.backend(Revision::ZERO).await?.into(), matches!(self, Self::Etcd(_))).await
    }

    /// Looks, and makes no store.
    pub async fn inspect(&self) -> Result<Found, Error> {
        if matches!(self, Self::Embedded(config) if config.data_file().try_exists().is_ok_and(|exists| !exists)) {
            return Ok(Found::Nothing);
        }
        let backend = self.backend(Revision::ZERO).await?;
        let found = async {
            Ok(match Identity::read(&*backend).await? {
                Some(identity) => Found::Store(identity.id),
                None => {
                    Restoring::read(&*backend).await?.map_or(Found::Nothing, |it| Found::UnfinishedRestore(it.saved))
                }
            })
        };
        let found = found.await;
        backend.close().await.and(found)
    }

    /// New revisions will be above `floor`.
    pub(crate) async fn backend(&self, floor: Revision) -> Result<Box<dyn Backend>, Error> {
        Ok(match self {
            Self::Embedded(config) => Box::new(Embedded::open(config.clone(), floor).await?),
            Self::Etcd(config) => Box::new(Etcd::connect(*config.clone()).await?),
        })
    }
}
