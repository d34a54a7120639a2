//! The etcd back end. Any number of servers share one etcd, under a key prefix.

mod config;
mod epoch;
mod keyspace;
mod maintenance;
mod members;
mod merging;
mod prefixes;
mod renewals;
mod watch;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use etcd_client::{GetOptions, GetResponse, SortOrder, SortTarget, TxnOp};
use floodwall_model::Revision;
use parking_lot::Mutex;

pub use self::config::EtcdConfig;
use self::epoch::Epoch;
pub use self::epoch::Progress;
use self::keyspace::Keyspace;
use self::maintenance::Status;
use self::members::{Member, Members, Repeat};
use self::merging::Merger;
use crate::contract::{Backend, Reader};
use crate::{Changes, Entry, Error, Guard, Key, Lease, LeaseId, Outcome, Page, Range, Space, Txn};

/// A page that would be larger is asked for again, with fewer keys.
const LARGEST_PAGE: usize = 32 << 20;

#[derive(Clone)]
pub(crate) struct Etcd(Arc<Shared>);

struct Shared {
    config: Arc<EtcdConfig>,
    members: Members,
    merger: Merger,
    status: Mutex<Status>,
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
        let etcd = Self(Arc::new(Shared { config, members, merger, status: Mutex::default(), plain, epoch }));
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
        let read = |member: Arc<Member>| async move {
            member.kv().max_decoding_message_size(LARGEST_PAGE).get(path, Some(options.clone())).await
        };
        self.0.members.call(Repeat::Freely, read).await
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
                Outcome::Written(revision) if txn.is_witnessed() => {
                    epoch.saw(*revision);
                    self.0.members.set_alarm(false);
                }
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
        options = options.with_revision(self.revision);
        if range.descending {
            options = options.with_sort(SortTarget::Key, SortOrder::Descend);
        }
        if range.keys_only {
            options = options.with_keys_only();
        }
        let mut limit = range.limit as i64;
        let mut found = loop {
            match self.etcd.read(self.keyspace.path(&low), options.clone().with_limit(limit)).await {
                Err(Error::TooLarge(_)) if limit > 1 => limit = (limit / 16).max(1),
                found => break found?,
            }
        };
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

    fn durable(&self) -> (Revision, Option<Guard>) {
        let Some(epoch) = self.epoch() else { return (Revision::ZERO, None) };
        let seen = epoch.seen();
        (seen, Some(Guard::Modified(epoch.key.clone(), seen)))
    }

    async fn go_back(&self, seen: Revision, guard: Guard) -> Result<(), Error> {
        self.go_back_from(seen, guard).await
    }

    fn space(&self) -> Space {
        self.0.status.lock().space(self.0.members.has_alarm())
    }

    async fn maintain(&self, leads: bool) -> Result<(), Error> {
        self.follow_status(leads).await
    }

    fn has_reliable_watches(&self) -> bool {
        self.0.status.lock().has_reliable_watches
    }

    async fn check_not_nested(&self) -> Result<(), Error> {
        let own = self.0.plain.path("");
        // A user that may not read above its prefix cannot tell.
        match self.store_above(own.trim_end_matches('/')).await.unwrap_or_default() {
            None => Ok(()),
            Some(outer) => Err(Error::CannotOpen(format!(
                "the prefix {own} lies inside the store at {outer}, whose restore would delete it; choose an \
                 --etcd-prefix beside that one"
            ))),
        }
    }

    async fn close(&self) -> Result<(), Error> {
        self.0.members.close();
        Ok(())
    }
}
