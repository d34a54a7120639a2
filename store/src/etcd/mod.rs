//! The etcd back end. Any number of servers share one etcd, under a key prefix.

mod keyspace;
mod members;
mod renewals;
mod watch;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use etcd_client::{GetOptions, GetResponse, SortOrder, SortTarget};
use floodwall_model::Revision;

use self::keyspace::{Keyspace, revision_of};
use self::members::{Members, Repeat};
use crate::contract::{Backend, Reader};
use crate::{Changes, Entry, Error, Key, Lease, LeaseId, Outcome, Page, Range, Txn};

/// Where etcd is, and how to sign in.
#[derive(Clone)]
pub struct EtcdConfig {
    /// Members' client URLs. One is used at a time, and the next when it fails.
    pub endpoints: Vec<String>,
    /// The path that all keys lie below.
    pub prefix: String,
    /// A user name and password, if etcd wants them.
    pub user: Option<(String, String)>,
}

impl EtcdConfig {
    /// The prefix that is used unless another is chosen.
    pub const DEFAULT_PREFIX: &str = "/floodwall";

    /// The default prefix at `endpoints`, with no user.
    pub fn new(endpoints: Vec<String>) -> Self {
        Self { endpoints, prefix: Self::DEFAULT_PREFIX.into(), user: None }
    }
}

#[derive(Clone)]
pub(crate) struct Etcd {
    members: Arc<Members>,
    keyspace: Keyspace,
    /// The revision to read at, or 0 for the newest.
    at: i64,
}

impl Etcd {
    pub(crate) async fn connect(config: EtcdConfig) -> Result<Self, Error> {
        let keyspace = Keyspace::new(&config.prefix)?;
        let endpoints = config.endpoints.join(", ");
        let etcd = Self { members: Arc::new(Members::new(config)?), keyspace, at: 0 };
        match etcd.pinned().await {
            Err(Error::Unavailable(cause)) => {
                Err(Error::CannotOpen(format!("cannot use etcd at {endpoints}: {cause}")))
            }
            reached => reached.map(|_| etcd),
        }
    }

    async fn read(&self, key: String, options: GetOptions) -> Result<GetResponse, Error> {
        let (key, options) = (&key, &options.with_revision(self.at));
        self.members
            .call(Repeat::Freely, |member| async move { member.kv().get(&**key, Some(options.clone())).await })
            .await
    }
}

#[async_trait]
impl Reader for Etcd {
    async fn get(&self, key: &Key) -> Result<Option<Entry>, Error> {
        let mut found = self.read(self.keyspace.path(key.as_str()), GetOptions::new()).await?;
        Ok(found.take_kvs().pop().map(|stored| self.keyspace.entry(stored.0)))
    }

    async fn range(&self, range: &Range) -> Result<Page, Error> {
        let (low, high) = range.bounds();
        let mut options = GetOptions::new().with_range(self.keyspace.path(&high)).with_limit(range.limit as i64);
        if range.descending {
            options = options.with_sort(SortTarget::Key, SortOrder::Descend);
        }
        if range.keys_only {
            options = options.with_keys_only();
        }
        let mut found = self.read(self.keyspace.path(&low), options).await?;
        let entries = found.take_kvs().into_iter().map(|stored| self.keyspace.entry(stored.0)).collect();
        Ok(Page { entries, more: found.more() })
    }
}

#[async_trait]
impl Backend for Etcd {
    async fn pinned(&self) -> Result<(Revision, Box<dyn Reader>), Error> {
        let revision = revision_of(self.read(self.keyspace.path(""), GetOptions::new()).await?.header());
        Ok((revision, Box::new(Self { at: revision.0.cast_signed(), ..self.clone() })))
    }

    async fn latest(&self) -> Result<Box<dyn Reader>, Error> {
        Ok(Box::new(self.clone()))
    }

    async fn txn(&self, txn: Txn) -> Result<Outcome, Error> {
        let txn = &txn;
        let send = |member: Arc<members::Member>| async move { member.kv().txn(self.keyspace.request(txn)).await };
        Ok(self.keyspace.outcome(&self.members.call(Repeat::IfNotSent, send).await?))
    }

    async fn grant(&self, ttl: Duration) -> Result<Lease, Error> {
        let seconds = ttl.as_millis().div_ceil(1000) as i64;
        // A lease that is granted twice holds no key, and runs out by itself.
        let granted =
            self.members.call(Repeat::Freely, |member| async move { member.lease().grant(seconds, None).await });
        let granted = granted.await?;
        Ok(Lease { id: LeaseId(granted.id()), ttl: Duration::from_secs(granted.ttl().cast_unsigned()) })
    }

    async fn renew(&self, lease: LeaseId) -> Result<(), Error> {
        let renew = |member: Arc<members::Member>| async move { member.renewals.renew(member.lease(), lease).await };
        self.members.call(Repeat::Freely, renew).await?.then_some(()).ok_or(Error::LeaseGone)
    }

    async fn revoke(&self, lease: LeaseId) -> Result<(), Error> {
        match self.members.call(Repeat::Freely, |member| async move { member.lease().revoke(lease.0).await }).await {
            Ok(_) | Err(Error::LeaseGone) => Ok(()),
            Err(error) => Err(error),
        }
    }

    async fn watch(&self, after: Revision) -> Result<Changes, Error> {
        watch::open(self.members.clone(), self.keyspace.clone(), after).await
    }

    async fn close(&self) -> Result<(), Error> {
        self.members.close();
        Ok(())
    }
}
