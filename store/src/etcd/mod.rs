//! The etcd back end. Any number of servers share one etcd, under a key prefix.

mod config;
mod epoch;
mod keyspace;
mod members;
mod merging;
mod renewals;
mod watch;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use etcd_client::{GetOptions, GetResponse, SortOrder, SortTarget, TxnOp};
use floodwall_model::Revision;
use parking_lot::Mutex;

pub use self::config::{AfterRestore, EtcdConfig};
use self::epoch::Epoch;
pub use self::epoch::Progress;
use self::keyspace::Keyspace;
use self::members::{Member, Members, Repeat};
use self::merging::Merger;
use crate::contract::{Backend, Reader};
use crate::{Changes, Entry, Error, Key, Lease, LeaseId, Outcome, Page, Range, Txn};

#[derive(Clone)]
pub(crate) struct Etcd(Arc<Shared>);

struct Shared {
    config: Arc<EtcdConfig>,
    members: Members,
    merger: Merger,
    /// The prefix, with revisions as etcd counts them.
    plain: Keyspace,
    /// Known from the first pinned read on. Until then, as while a store is made or restored, nothing is guarded.
    epoch: Mutex<Option<Arc<Epoch>>>,
}

/// Reads at one of etcd's own revisions, or at the newest if that is 0.
struct At {
    etcd: Etcd,
    keyspace: Keyspace,
    revision: i64,
}

impl Etcd {
    pub(crate) async fn connect(config: EtcdConfig) -> Result<Self, Error> {
        let (plain, config) = (Keyspace::new(&config.prefix)?, Arc::new(config));
        let (members, merger, epoch) = (Members::new(config.clone())?, Merger::default(), Mutex::default());
        let etcd = Self(Arc::new(Shared { config, members, merger, plain, epoch }));
        match etcd.read(etcd.0.plain.path(""), GetOptions::new()).await {
            Err(Error::Unavailable(cause)) => {
                Err(Error::CannotOpen(format!("cannot use etcd at {}: {cause}", etcd.0.config.endpoints.join(", "))))
            }
            reached => reached.map(|_| etcd),
        }
    }

    fn epoch(&self) -> Option<Arc<Epoch>> {
        self.0.epoch.lock().clone()
    }

    async fn read(&self, path: String, options: GetOptions) -> Result<GetResponse, Error> {
        let (path, options) = (&*path, &options);
        self.0
            .members
            .call(Repeat::Freely, |member| async move { member.kv().get(path, Some(options.clone())).await })
            .await
    }

    async fn send_alone(&self, txn: &Txn) -> Result<Outcome, Error> {
        let epoch = self.epoch();
        self.send(epoch.as_ref().map_or(&self.0.plain, |epoch| &epoch.keyspace), txn, epoch.as_deref()).await
    }

    async fn send(&self, keyspace: &Keyspace, txn: &Txn, epoch: Option<&Epoch>) -> Result<Outcome, Error> {
        let seen = epoch.map(|epoch| (&epoch.key, epoch.seen()));
        let send = |member: Arc<Member>| async move { member.kv().txn(keyspace.request(txn, seen)).await };
        let mut outcome = keyspace.outcome(&self.0.members.call(Repeat::IfNotSent, send).await?);
        if let (Some(epoch), Some((_, seen))) = (epoch, seen) {
            match &mut outcome {
                Outcome::Written(revision) if txn.is_witnessed() => epoch.saw(*revision),
                Outcome::Refused(found) => {
                    let lost = || {
                        Error::Unavailable("etcd has lost writes, as after a restore, or holds another store".into())
                    };
                    found.pop().flatten().filter(|entry| entry.modified >= seen).ok_or_else(lost)?;
                }
                _ => {}
            }
        }
        Ok(outcome)
    }
}

#[async_trait]
impl Reader for At {
    async fn get_all(&self, keys: Vec<Key>) -> Result<Vec<Option<Entry>>, Error> {
        let options = GetOptions::new().with_revision(self.revision);
        let reads: Vec<_> =
            keys.iter().map(|key| TxnOp::get(self.keyspace.path(key.as_str()), Some(options.clone()))).collect();
        let request = &etcd_client::Txn::new().and_then(reads);
        let read = |member: Arc<Member>| async move { member.kv().txn(request.clone()).await };
        Ok(self.keyspace.entries(&self.etcd.0.members.call(Repeat::Freely, read).await?))
    }

    /// No transaction, since etcd 3.4 may refuse any once it is past its quota, and a server must still start.
    async fn get(&self, key: &Key) -> Result<Option<Entry>, Error> {
        let mut found =
            self.etcd.read(self.keyspace.path(key.as_str()), GetOptions::new().with_revision(self.revision)).await?;
        Ok(found.take_kvs().pop().map(|stored| self.keyspace.entry(stored.0)))
    }

    async fn range(&self, range: &Range) -> Result<Page, Error> {
        let (low, high) = range.bounds();
        let mut options = GetOptions::new().with_range(self.keyspace.path(&high));
        options = options.with_limit(range.limit as i64).with_revision(self.revision);
        if range.descending {
            options = options.with_sort(SortTarget::Key, SortOrder::Descend);
        }
        if range.keys_only {
            options = options.with_keys_only();
        }
        let mut found = self.etcd.read(self.keyspace.path(&low), options).await?;
        let entries = found.take_kvs().into_iter().map(|stored| self.keyspace.entry(stored.0)).collect();
        Ok(Page { entries, more: found.more() })
    }
}

#[async_trait]
impl Backend for Etcd {
    async fn pinned(&self) -> Result<(Revision, Box<dyn Reader>), Error> {
        let (epoch, newest) = self.confirm_epoch().await?;
        let (keyspace, revision) = (epoch.keyspace.clone(), newest.0.cast_signed());
        Ok((keyspace.public(revision), Box::new(At { etcd: self.clone(), keyspace, revision })))
    }

    async fn latest(&self) -> Result<Box<dyn Reader>, Error> {
        let keyspace = self.epoch().map_or_else(|| self.0.plain.clone(), |epoch| epoch.keyspace.clone());
        Ok(Box::new(At { etcd: self.clone(), keyspace, revision: 0 }))
    }

    async fn txn(&self, txn: Txn) -> Result<Outcome, Error> {
        if txn.may_share_revision { self.send_in_a_group(txn).await } else { self.send_alone(&txn).await }
    }

    async fn grant(&self, ttl: Duration) -> Result<Lease, Error> {
        let seconds = ttl.as_millis().div_ceil(1000) as i64;
        // A lease that is granted twice holds no key, and runs out by itself.
        let grant = |member: Arc<Member>| async move { member.lease().grant(seconds, None).await };
        let granted = self.0.members.call(Repeat::Freely, grant).await?;
        Ok(Lease { id: LeaseId(granted.id()), ttl: Duration::from_secs(granted.ttl().cast_unsigned()) })
    }

    async fn renew(&self, lease: LeaseId) -> Result<(), Error> {
        let renew = |member: Arc<Member>| async move { member.renewals.renew(member.lease(), lease).await };
        self.0.members.call(Repeat::Freely, renew).await?.then_some(()).ok_or(Error::LeaseGone)
    }

    async fn revoke(&self, lease: LeaseId) -> Result<(), Error> {
        match self.0.members.call(Repeat::Freely, |member| async move { member.lease().revoke(lease.0).await }).await {
            Ok(_) | Err(Error::LeaseGone) => Ok(()),
            Err(error) => Err(error),
        }
    }

    async fn watch(&self, after: Revision) -> Result<Changes, Error> {
        watch::open(&self.0.members, self.confirm_epoch().await?.0, after).await
    }

    fn progress(&self) -> Option<Progress> {
        self.epoch().map(|epoch| epoch.progress())
    }

    async fn close(&self) -> Result<(), Error> {
        self.0.members.close();
        Ok(())
    }
}
