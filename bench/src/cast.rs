//! The servers of a group of rows, and the doors to them. Each starts when a row first needs it, and serves the next too.

use std::cell::RefCell;
use std::collections::HashSet;
use std::rc::Rc;

use anyhow::{Context, Result, anyhow, bail};
use floodwall_client::Client;
use floodwall_harness::{ADMIN_TOKEN, Backing, Etcd, Process, Server};
use tokio::sync::OnceCell;

use crate::bare::Bare;
use crate::load::{CPU_PER_CALL, Workload};
use crate::peers::Peer;
use crate::report::{Goal, ON_ETCD, Role, Row};
use crate::side::Side;
use crate::stage::{OnLoadCore, Stage, caught};

/// Of etcd's own cost for a write or a heartbeat, with Floodwall in front of it.
pub(crate) const OVER_ETCD: f64 = 1.3;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Host {
    Embedded,
    OnEtcd,
    Nacos,
    Consul,
    Etcd,
    Redis,
    SyncingRedis,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Protocol {
    Rest,
    Grpc,
    Consul,
    Nacos,
    Etcd,
    Redis,
}

/// A server, and one way to talk to it.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Door {
    pub(crate) name: &'static str,
    pub(crate) host: Host,
    pub(crate) protocol: Protocol,
}

pub(crate) const REST: Door = Door { name: "REST", host: Host::Embedded, protocol: Protocol::Rest };
pub(crate) const GRPC: Door = Door { name: "gRPC", protocol: Protocol::Grpc, ..REST };
pub(crate) const CONSUL_API: Door = Door { name: "Consul API", protocol: Protocol::Consul, ..REST };
pub(crate) const SDK: Door = Door { name: "SDK", ..GRPC };
pub(crate) const REST_ON_ETCD: Door = Door { name: "REST on etcd", host: Host::OnEtcd, ..REST };
pub(crate) const GRPC_ON_ETCD: Door = Door { name: "gRPC on etcd", host: Host::OnEtcd, ..GRPC };
pub(crate) const SDK_ON_ETCD: Door = Door { name: "SDK on etcd", host: Host::OnEtcd, ..GRPC };
pub(crate) const NACOS: Door = Door { name: "r-nacos", host: Host::Nacos, protocol: Protocol::Nacos };
pub(crate) const CONSUL: Door = Door { name: "Consul", host: Host::Consul, protocol: Protocol::Consul };
pub(crate) const ETCD: Door = Door { name: "etcd", host: Host::Etcd, protocol: Protocol::Etcd };
pub(crate) const REDIS: Door = Door { name: "Redis", host: Host::Redis, protocol: Protocol::Redis };
pub(crate) const SYNCING_REDIS: Door = Door { name: "syncing Redis", host: Host::SyncingRedis, ..REDIS };

/// For an operation at its usual size.
pub(crate) const EVERY_DOOR: &[Door] = &[REST, GRPC, CONSUL_API, REST_ON_ETCD, GRPC_ON_ETCD, NACOS, CONSUL, ETCD];
/// For its variations. Consul is never the best peer, and its turns and fills take the longest.
pub(crate) const MAIN_DOORS: &[Door] = &[REST, GRPC, REST_ON_ETCD, NACOS, ETCD];

/// What kind of work an operation is, which sets the goal of each door.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Work {
    /// Answered from memory, whatever the store.
    Read,
    /// Goes to etcd, but waits for no disk on the embedded store.
    Write,
    /// On disk before the reply.
    Durable,
    /// Off the hot path, and without a peer.
    Occasional,
}

impl Door {
    pub(crate) fn role(self, work: Work) -> Role {
        Role::Ours(match (self.host, work) {
            (Host::Nacos | Host::Redis, _) => return Role::Peer,
            (Host::Consul | Host::Etcd | Host::SyncingRedis, _) => return Role::SyncingPeer,
            (_, Work::Occasional) => Goal::None,
            (Host::OnEtcd, Work::Read) => Goal::same_as(self.name.trim_end_matches(ON_ETCD)),
            (Host::OnEtcd, _) => Goal::Within(OVER_ETCD, ETCD.name.into()),
            // No other peer takes these requests, or sends replies as large.
            (Host::Embedded, _) if self.protocol == Protocol::Consul => Goal::Within(0.5, CONSUL.name.into()),
            (Host::Embedded, Work::Durable) => Goal::Durable,
            (Host::Embedded, _) => Goal::Lead,
        })
    }
}

pub(crate) enum Running {
    Floodwall(Box<Server>, Backing),
    Peer(Box<Peer>),
    Etcd(Etcd),
}

impl Running {
    async fn start(stage: &Stage, host: Host) -> Result<Self> {
        let floodwall = async |backing| Ok(Self::Floodwall(stage.floodwall(&backing).await?.into(), backing));
        let peer = |peer: Peer| Self::Peer(peer.into());
        match host {
            Host::Embedded => floodwall(Backing::Embedded).await,
            Host::OnEtcd => floodwall(Backing::Etcd(stage.etcd().await)).await,
            Host::Nacos => Peer::rnacos().await.map(peer),
            Host::Consul => Peer::consul().await.map(peer),
            Host::Etcd => Ok(Self::Etcd(stage.etcd().await)),
            Host::Redis => Peer::redis(&[]).await.map(peer),
            Host::SyncingRedis => Peer::redis(&["--appendonly", "yes", "--appendfsync", "always"]).await.map(peer),
        }
    }

    pub(crate) fn url(&self) -> &str {
        match self {
            Self::Floodwall(server, _) => &server.url,
            Self::Peer(peer) => &peer.url,
            Self::Etcd(etcd) => &etcd.urls[0],
        }
    }

    /// The one that is called comes first.
    pub(crate) fn processes(&self) -> Vec<&Process> {
        match self {
            Self::Floodwall(server, Backing::Embedded) => vec![&server.process],
            Self::Floodwall(server, Backing::Etcd(etcd)) => vec![&server.process, &etcd.members[0]],
            Self::Peer(peer) => vec![&peer.process],
            Self::Etcd(etcd) => vec![&etcd.members[0]],
        }
    }
}

pub(crate) struct Cast<'a> {
    pub(crate) stage: &'a Stage,
    /// One that cannot start is not tried again, since each try may take a while.
    hosts: [OnceCell<Result<Running>>; Host::SyncingRedis as usize + 1],
    bare: OnceCell<Bare>,
    done: RefCell<HashSet<(Host, String)>>,
}

impl<'a> Cast<'a> {
    pub(crate) fn new(stage: &'a Stage) -> Self {
        Self { stage, hosts: Default::default(), bare: OnceCell::new(), done: RefCell::default() }
    }

    pub(crate) async fn behind(&self, door: Door) -> Result<&Running> {
        let start = || caught(Box::pin(Running::start(self.stage, door.host)));
        let started = self.hosts[door.host as usize].get_or_init(start).await;
        started.as_ref().map_err(|error| anyhow!("cannot start the server behind {}: {error:#}", door.name))
    }

    pub(crate) async fn url(&self, door: Door) -> Result<&str> {
        Ok(self.behind(door).await?.url())
    }

    pub(crate) async fn floodwall(&self, door: Door) -> Result<&Server> {
        let Running::Floodwall(server, _) = self.behind(door).await? else { bail!("{} is a peer", door.name) };
        Ok(server)
    }

    pub(crate) async fn client(&self, door: Door) -> Result<Client> {
        connect([self.url(door).await?]).await
    }

    pub(crate) async fn bare(&self) -> Result<&Bare> {
        self.bare.get_or_try_init(Bare::start).await
    }

    /// Runs `filling` unless an earlier row has put `what` into that door's server.
    pub(crate) async fn once(&self, door: Door, what: &str, filling: impl Future<Output = Result<()>>) -> Result<()> {
        let key = (door.host, what.to_owned());
        if !self.done.borrow().contains(&key) {
            let _pinned = OnLoadCore::enter()?;
            filling.await.with_context(|| format!("filling with {what}"))?;
            self.done.borrow_mut().insert(key);
        }
        Ok(())
    }

    /// A side for each of `doors`, and a bare handler for each of those to the embedded store.
    pub(crate) async fn sides(
        &self,
        doors: &[Door],
        work: Work,
        workload: impl AsyncFn(Door) -> Result<Workload>,
    ) -> Result<Vec<Side<'_>>> {
        let mut sides = Vec::new();
        for &door in doors {
            let workload = Rc::new(workload(door).await.context(door.name)?);
            sides.push(Side::loaded(
                door.name,
                door.role(work),
                self.behind(door).await?.processes(),
                workload.clone(),
            ));
            if door.host == Host::Embedded && door != SDK {
                sides.push(self.bare().await?.beside(door.name, workload));
            }
        }
        Ok(sides)
    }

    /// Loads each door in turn.
    pub(crate) async fn compare(
        &self,
        doors: &[Door],
        work: Work,
        workload: impl AsyncFn(Door) -> Result<Workload>,
    ) -> Result<Row> {
        self.stage.compare(CPU_PER_CALL, self.sides(doors, work, workload).await?).await
    }

    /// As [`Self::compare`], where the goal is that a call costs no more than on `small`, which holds `size`.
    pub(crate) async fn compare_sizes(
        &self,
        doors: &[Door],
        work: Work,
        large: impl AsyncFn(Door) -> Result<Workload>,
        (small, size, workload): (&Self, &str, impl AsyncFn(Door) -> Result<Workload>),
    ) -> Result<Row> {
        let mut sides = self.sides(doors, work, large).await?;
        for &door in doors.iter().filter(|door| door.host == Host::Embedded) {
            let name = format!("{} with {size}", door.name);
            let ours = sides.iter_mut().find(|side| side.name == door.name).expect("each door has a side");
            ours.role = Role::Ours(Goal::same_as(&name));
            let processes = small.behind(door).await?.processes();
            sides.push(Side::loaded(&name, Role::Yardstick, processes, workload(door).await?.into()));
        }
        self.stage.compare(CPU_PER_CALL, sides).await
    }
}

/// An SDK client of the servers at `urls`.
pub(crate) async fn connect(urls: impl IntoIterator<Item = &str>) -> Result<Client> {
    let builder = Client::builder("bench").servers(urls).token(ADMIN_TOKEN).namespace("default");
    Ok(builder.zone("zone-0").no_cache().connect().await?)
}
