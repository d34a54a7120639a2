//! The servers that share a store. Each holds one leased key, and the one that has held it longest leads.

mod owners;
mod roster;

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use chrono::{DateTime, Utc};
use floodwall_model::{NodeName, Revision, clock, random_hex};
use floodwall_store::{Durability, Error, Guard, Health, Key, LeaseId, Mirror, Op, Range, Store, Txn};
use parking_lot::{Mutex, RwLock};
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::owners::Appointments;
pub(crate) use self::owners::no_owner;
pub use self::owners::{Subject, Tenure};
pub(crate) use self::roster::Member;
use self::roster::Roster;
use crate::Ask;

const SERVERS: &str = "fleet/servers";
/// How long a dead leader's or owner's work waits for a successor.
const TTL: Duration = Duration::from_secs(5);
const RENEW_EVERY: Duration = Duration::from_secs(1);
/// How long a stopping server keeps its subjects for their last writes.
const LINGER: Duration = Duration::from_secs(1);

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

/// How the other servers reach one.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Address {
    /// Where it listens.
    pub url: String,
    /// The one certificate to accept there, as PEM, if it speaks TLS.
    pub certificate: Option<Arc<str>>,
}

impl From<String> for Address {
    fn from(url: String) -> Self {
        Self { url, certificate: None }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Record {
    pub(crate) node: NodeName,
    address: Address,
    version: String,
    started: DateTime<Utc>,
    /// What this server asks of those that call it. Only those who can read the store know it.
    pub(crate) secret: String,
}

impl Record {
    pub(crate) fn ask(&self, topic: &'static str, body: Bytes) -> Ask {
        Ask { to: self.address.clone(), secret: self.secret.clone(), topic, body }
    }
}

/// This server's lease.
#[derive(Clone, Copy)]
struct Place {
    lease: LeaseId,
    /// Counted from before the grant or renewal was sent, so the store's own timer ends later.
    until: Instant,
}

/// The set of servers, and this one's place in it.
pub struct Servers {
    pub(crate) mirror: Mirror,
    key: Key,
    me: Record,
    place: RwLock<Option<Place>>,
    roster: RwLock<Roster>,
    appointments: Mutex<Appointments>,
    last_writes: TaskTracker,
    count: Gauge,
    leading: Gauge,
}

impl Servers {
    /// Describes this server. Others see it from [`Self::join`] on.
    pub fn new(mirror: Mirror, node: NodeName, address: impl Into<Address>, metrics: &mut Registry) -> Arc<Self> {
        let (count, leading) = (Gauge::default(), Gauge::default());
        metrics.register("servers", "Servers that share this store", count.clone());
        metrics.register("leader", "1 on the elected server", leading.clone());
        let version = env!("CARGO_PKG_VERSION").into();
        Arc::new(Self {
            mirror,
            key: Key::new(SERVERS).join(&random_hex::<8>()),
            me: Record { node, address: address.into(), version, started: clock::now(), secret: random_hex::<24>() },
            place: RwLock::default(),
            roster: RwLock::default(),
            appointments: Mutex::default(),
            last_writes: TaskTracker::new(),
            count,
            leading,
        })
    }

    /// A server that is running on `store`, if any is. Dead ones are given the time to lose their place.
    pub async fn still_running(store: &Store) -> Result<Option<NodeName>, Error> {
        let started = Instant::now();
        // Opening the embedded store has locked any server out.
        while store.is_shared()
            && let Some(entry) = store.range(&Range::new(Key::new(SERVERS), 1)).await?.entries.pop()
        {
            if started.elapsed() > TTL * 2 {
                return Ok(Some(entry.json::<Record>()?.node));
            }
            sleep(RENEW_EVERY / 4).await;
        }
        Ok(None)
    }

    /// This server's name.
    pub fn node(&self) -> &NodeName {
        &self.me.node
    }

    /// Where the others reach it. Unlike a name, which is by default the host's, no two servers can share this.
    pub fn url(&self) -> &str {
        &self.me.address.url
    }

    /// Every running server, the longest-serving first.
    pub fn list(&self) -> Vec<Server> {
        let mut members: Vec<_> = self.roster.read().members.values().cloned().collect();
        members.sort_by_key(|member| member.joined);
        let describe = |(rank, member): (usize, Arc<Member>)| {
            let Record { node, address: Address { url, .. }, version, started, .. } = member.record.clone();
            Server { node, url, version, started, leader: rank == 0 }
        };
        members.into_iter().enumerate().map(describe).collect()
    }

    /// How many servers are running.
    pub fn count(&self) -> usize {
        self.roster.read().members.len()
    }

    /// If this server leads, the guard to put on each write that only the leader may make. It fails once
    /// the lead is lost, even if this server was paused and has not noticed.
    pub fn leadership(&self) -> Option<Guard> {
        self.leading_since()
            .filter(|_| self.mirror.health() != Health::Stale)
            .map(|at| Guard::Modified(self.key.clone(), at))
    }

    fn leading_since(&self) -> Option<Revision> {
        let roster = self.roster.read();
        let (key, member) = roster.members.iter().min_by_key(|(_, member)| member.joined)?;
        (*key == self.key).then_some(member.joined)
    }

    /// The revision at which a server last joined. It rises whenever one starts or comes back.
    pub fn last_joined(&self) -> Revision {
        self.roster.read().members.values().map(|member| member.joined).max().unwrap_or_default()
    }

    /// A number that changes whenever a server joins or leaves, or a subject loses its owner.
    pub fn roster_version(&self) -> u64 {
        self.roster.read().version
    }

    /// Whether `secret` shows that its bearer shares the store.
    pub fn admits(&self, secret: &str) -> bool {
        self.me.secret.as_bytes().ct_eq(secret.as_bytes()).into()
    }

    pub(crate) fn others(&self) -> Vec<Arc<Member>> {
        self.roster
            .read()
            .members
            .iter()
            .filter(|(key, _)| **key != self.key)
            .map(|(_, member)| member.clone())
            .collect()
    }

    /// The servers that joined before this one, but for itself before a crash.
    pub(crate) fn seniors(&self) -> Vec<Arc<Member>> {
        let joined = self.roster.read().members.get(&self.key).map(|member| member.joined);
        let mut others = self.others();
        others.retain(|other| joined.is_none_or(|own| other.joined <= own) && other.record.address.url != self.url());
        others
    }

    /// Makes this server known to the others.
    pub async fn join(&self) -> Result<(), Error> {
        let until = Instant::now() + TTL;
        let lease = self.mirror.store().grant(TTL).await?.id;
        let mut ops = vec![Op::put_json(self.key.clone(), &self.me, Some(lease))];
        if !self.mirror.store().is_shared() {
            // Any other is this server before a crash, and would hold the lead until its lease ran out.
            ops.extend(self.roster.read().members.keys().filter(|key| **key != self.key).cloned().map(Op::Delete));
        }
        // Set first: once the key is written, this server's earlier subjects may be given away, and new ones to it.
        *self.place.write() = Some(Place { lease, until });
        self.mirror.commit(Txn { durability: Durability::Soon, ..Txn::new([], ops) }).await.map(drop)
    }

    /// Wraps a task that makes last writes as an owner when the server stops. Leaving waits briefly for it.
    pub fn before_leaving<F: Future>(&self, task: F) -> impl Future<Output = F::Output> + use<F> {
        self.last_writes.track_future(task)
    }

    /// Stays joined until `stop`, then leaves.
    pub async fn run(self: Arc<Self>, stop: CancellationToken) {
        while let Some(outcome) = stop.run_until_cancelled(self.stay_joined()).await {
            if let Err(cause) = outcome {
                tracing::debug!(%cause, "cannot renew this server's place");
            }
        }
        self.last_writes.close();
        if timeout(LINGER, self.last_writes.wait()).await.is_err() {
            tracing::warn!("leaving before all last writes are done");
        }
        let place = self.place.write().take();
        if let Some(Place { lease, .. }) = place
            && let Err(cause) = self.mirror.store().revoke(lease).await
        {
            tracing::warn!(%cause, "cannot leave; the other servers will notice within {TTL:?}");
        }
    }

    async fn stay_joined(&self) -> Result<(), Error> {
        sleep(RENEW_EVERY).await;
        let listed = self.roster.read().members.get(&self.key).and_then(|member| member.lease);
        let place = self.place.read().filter(|place| Some(place.lease) == listed);
        let Some(Place { lease, .. }) = place else { return self.join().await };
        let until = Instant::now() + TTL;
        match self.mirror.store().renew(lease).await {
            Err(Error::LeaseGone) => self.join().await,
            renewed => renewed.map(|()| *self.place.write() = Some(Place { lease, until })),
        }
    }
}
