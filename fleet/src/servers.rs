//! The servers that share a store. Each holds one leased key, and the one that has held it longest leads.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use chrono::{DateTime, Utc};
use floodwall_model::{NodeName, Revision, random_hex};
use floodwall_store::{Durability, Entry, Error, Event, Guard, Health, Key, LeaseId, Mirror, Op, Snapshot, Txn, View};
use parking_lot::{Mutex, RwLock};
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

const SERVERS: &str = "fleet/servers";
/// How long a dead leader's work waits for a successor.
const TTL: Duration = Duration::from_secs(5);
const RENEW_EVERY: Duration = Duration::from_secs(1);

/// One running server.
#[derive(Clone, Debug, Serialize, utoipa::ToSchema)]
pub struct Server {
    /// Its name, which outlives restarts.
    pub node: NodeName,
    /// Where the other servers reach it.
    pub url: String,
    /// Its release.
    pub version: String,
    /// When it started.
    pub started: DateTime<Utc>,
    /// Whether it does the work that only one server may do.
    pub leader: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Record {
    pub(crate) node: NodeName,
    pub(crate) url: String,
    version: String,
    started: DateTime<Utc>,
    /// What this server asks of those that call it. Only those who can read the store know it.
    pub(crate) secret: String,
}

/// The set of servers, and this one's place in it.
pub struct Servers {
    mirror: Mirror,
    key: Key,
    me: Record,
    lease: Mutex<Option<LeaseId>>,
    /// Each server with the revision at which it joined.
    members: RwLock<BTreeMap<Key, (Revision, Record)>>,
    count: Gauge,
    leading: Gauge,
}

impl Servers {
    /// Describes this server. Others see it from [`Self::join`] on.
    pub fn new(mirror: Mirror, node: NodeName, url: String, metrics: &mut Registry) -> Arc<Self> {
        let (count, leading) = (Gauge::default(), Gauge::default());
        metrics.register("servers", "Servers that share this store", count.clone());
        metrics.register("leader", "1 on the elected server", leading.clone());
        let version = env!("CARGO_PKG_VERSION").into();
        Arc::new(Self {
            mirror,
            key: Key::new(SERVERS).join(&random_hex::<8>()),
            me: Record { node, url, version, started: Utc::now(), secret: random_hex::<24>() },
            lease: Mutex::default(),
            members: RwLock::default(),
            count,
            leading,
        })
    }

    /// This server's name.
    pub fn node(&self) -> &NodeName {
        &self.me.node
    }

    /// Every running server, the longest-serving first.
    pub fn list(&self) -> Vec<Server> {
        let mut members: Vec<_> = self.members.read().values().cloned().collect();
        members.sort_by_key(|(joined, _)| *joined);
        let describe = |(rank, (_, Record { node, url, version, started, .. }))| Server {
            node,
            url,
            version,
            started,
            leader: rank == 0,
        };
        members.into_iter().enumerate().map(describe).collect()
    }

    /// If this server leads, the guard to put on each write that only the leader may make. It fails once
    /// the lead is lost, even if this server was paused and has not noticed.
    pub fn leadership(&self) -> Option<Guard> {
        self.leading_since()
            .filter(|_| self.mirror.health() != Health::Stale)
            .map(|at| Guard::Modified(self.key.clone(), at))
    }

    fn leading_since(&self) -> Option<Revision> {
        let members = self.members.read();
        let (key, (joined, _)) = members.iter().min_by_key(|(_, (joined, _))| *joined)?;
        (*key == self.key).then_some(*joined)
    }

    /// The revision at which a server last joined. It rises whenever one starts or comes back.
    pub fn last_joined(&self) -> Revision {
        self.members.read().values().map(|(joined, _)| *joined).max().unwrap_or_default()
    }

    /// Whether `secret` shows that its bearer shares the store.
    pub fn admits(&self, secret: &str) -> bool {
        self.me.secret.as_bytes().ct_eq(secret.as_bytes()).into()
    }

    pub(crate) fn others(&self) -> Vec<Record> {
        self.members.read().iter().filter(|(key, _)| **key != self.key).map(|(_, (_, record))| record.clone()).collect()
    }

    /// Makes this server known to the others.
    pub async fn join(&self) -> Result<(), Error> {
        let lease = self.mirror.store().grant(TTL).await?.id;
        let mut ops = vec![Op::put_json(self.key.clone(), &self.me, Some(lease))];
        if !self.mirror.store().is_shared() {
            // Any other is this server before a crash, and would hold the lead until its lease ran out.
            ops.extend(self.members.read().keys().filter(|key| **key != self.key).cloned().map(Op::Delete));
        }
        self.mirror.commit(Txn { durability: Durability::Soon, ..Txn::new([], ops) }).await?;
        *self.lease.lock() = Some(lease);
        Ok(())
    }

    /// Stays joined until `stop`, then leaves.
    pub async fn run(self: Arc<Self>, stop: CancellationToken) {
        while let Some(outcome) = stop.run_until_cancelled(self.stay_joined()).await {
            if let Err(cause) = outcome {
                tracing::debug!(%cause, "cannot renew this server's place");
            }
        }
        let lease = self.lease.lock().take();
        if let Some(lease) = lease
            && let Err(cause) = self.mirror.store().revoke(lease).await
        {
            tracing::warn!(%cause, "cannot leave; the other servers will notice within {TTL:?}");
        }
    }

    async fn stay_joined(&self) -> Result<(), Error> {
        sleep(RENEW_EVERY).await;
        let lease = self.lease.lock().filter(|_| self.members.read().contains_key(&self.key));
        let Some(lease) = lease else { return self.join().await };
        match self.mirror.store().renew(lease).await {
            Err(Error::LeaseGone) => self.join().await,
            renewed => renewed,
        }
    }
}

fn add(members: &mut BTreeMap<Key, (Revision, Record)>, entry: &Entry) {
    match entry.json() {
        Ok(record) => drop(members.insert(entry.key.clone(), (entry.modified, record))),
        Err(cause) => tracing::error!(%cause, "ignoring a server"),
    }
}

#[async_trait]
impl View for Servers {
    fn root(&self) -> &'static str {
        "fleet"
    }

    async fn load(&self, snapshot: &Snapshot) -> Result<(), Error> {
        let mut members = BTreeMap::new();
        snapshot.each(Key::new(SERVERS), |entry| add(&mut members, &entry)).await?;
        *self.members.write() = members;
        self.publish();
        Ok(())
    }

    fn apply(&self, _: Revision, events: &[Event]) {
        let mut members = self.members.write();
        for event in events {
            match event {
                Event::Put(entry) => add(&mut members, entry),
                Event::Delete(key) => drop(members.remove(key)),
            }
        }
    }

    fn publish(&self) {
        self.count.set(self.members.read().len() as i64);
        self.leading.set(self.leading_since().is_some().into());
    }
}
