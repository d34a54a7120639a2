//! Servers and their store, with a proxy on every path between two parties, and how each fault is done to them.

use std::collections::BTreeSet;
use std::time::Duration;

use fastrand::Rng;
use floodwall_harness::{
    Backing, Etcd, FakeClock, Launch, Output, Power, Process, Proxy, Server, Signal, eventually, free_port, shell,
};
use futures_util::future::join_all;
use reqwest::Method;
use rustix::process::{Pid, Resource, Rlimit, prlimit};
use tokio::time::sleep;

use crate::fault::Fault;
use crate::mistakes::{self, DATA_DIR, Remedy};

/// So few IDs that two issuers on one machine ID would soon meet, and so few machine IDs that each is used again.
const ID_LAYOUT: &str = "tick=100ms,machine_bits=5,sequence_bits=7";
/// Several times what a trial writes, and quick to fill.
const QUOTA_FLAG: &str = "--quota-backend-bytes=33554432";
/// A write past the file size limit then fails, as on a full disk, and does not end the process.
const IGNORING_XFSZ: [&str; 4] = ["sh", "-c", "trap '' XFSZ; exec \"$@\"", "sh"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Store {
    Embedded,
    Etcd,
}

pub(crate) struct Node {
    pub(crate) name: String,
    pub(crate) server: Server,
    clock: FakeClock,
    /// Only an embedded store has files of its own to lose.
    power: Option<Power>,
    to_store: Vec<Proxy>,
    from_peers: Proxy,
    /// One for each application.
    from_clients: Vec<Proxy>,
    /// Any other end of its process is a crash.
    may_be_down: bool,
    remedy: Option<Remedy>,
}

pub(crate) struct Cluster {
    pub(crate) nodes: Vec<Node>,
    etcd: Option<Etcd>,
    in_force: BTreeSet<Fault>,
}

/// A process that has ended has no ID left to signal.
fn signal(process: &mut Process, signal: Signal) {
    if process.ended().is_none() {
        process.signal(signal);
    }
}

fn limit_file_size(process: &mut Process, bytes: Option<u64>) {
    if process.ended().is_none() {
        let limit = Rlimit { current: bytes, maximum: None };
        prlimit(Pid::from_raw(process.id().cast_signed()), Resource::Fsize, limit).unwrap();
    }
}

fn revive(process: &mut Process) {
    signal(process, Signal::CONT);
    if process.ended().is_some() {
        process.respawn(|_| {});
    }
}

impl Node {
    async fn start(number: usize, store_urls: &[String], applications: usize) -> Self {
        let (name, listen, clock) =
            (format!("server-{number}"), format!("127.0.0.1:{}", free_port()), FakeClock::new());
        let (url, to_store) = (format!("http://{listen}"), join_all(store_urls.iter().map(|url| Proxy::to(url))).await);
        let (from_peers, from_clients) = (Proxy::to(&url).await, join_all((0..applications).map(|_| Proxy::to(&url))));
        let binary = std::env::var("FLOODWALL_FAULT_BINARY").unwrap_or(env!("CARGO_BIN_EXE_floodwall").into());
        let mut launch = clock
            .govern(Launch::new(binary, &Backing::Embedded).through(&IGNORING_XFSZ))
            // Reading the offset once a second, and not at each look at the clock, is far cheaper.
            .env("FAKETIME_NO_CACHE", "0")
            .env("FAKETIME_CACHE_DURATION", "1")
            .env("FLOODWALL_NODE", &name)
            .env("FLOODWALL_LISTEN", &listen)
            .env("FLOODWALL_ADVERTISE", &from_peers.url)
            .env("FLOODWALL_ID_LAYOUT", ID_LAYOUT);
        let power = to_store.is_empty().then(Power::new);
        if let Some(power) = &power {
            launch = power.supply(launch);
        } else {
            let urls: Vec<_> = to_store.iter().map(|proxy| proxy.url.as_str()).collect();
            launch = launch.env("FLOODWALL_ETCD", &urls.join(","));
        }
        let (server, from_clients) = (launch.start().await, from_clients.await);
        Self { name, server, clock, power, to_store, from_peers, from_clients, may_be_down: false, remedy: None }
    }

    fn kill(&mut self) {
        self.may_be_down = true;
        self.server.process.kill();
    }

    async fn stop(&mut self) {
        self.may_be_down = true;
        signal(&mut self.server.process, Signal::TERM);
        self.server.process.wait().await;
    }

    async fn cut_power(&mut self, random: &mut Rng) {
        let (power, process) = (self.power.as_ref().unwrap(), &mut self.server.process);
        power.watch_syncs();
        eventually("both files are synced", async || {
            ["store.redb", "store.journal"].iter().all(|it| power.has_seen_sync_of(it))
        })
        .await;
        sleep(Duration::from_millis(random.u64(..500))).await;
        self.may_be_down = true;
        power.cut(process, &process.folder().join(DATA_DIR), random);
    }

    async fn make_mistake(&mut self, mistake: Fault) {
        if mistake == Fault::FolderMoved {
            self.stop().await
        } else {
            self.kill()
        }
        let urls: Vec<_> = self.to_store.iter().map(|proxy| proxy.url.as_str()).collect();
        self.remedy = Some(mistakes::make(mistake, &mut self.server, urls.join(",")).await);
    }

    async fn heal(&mut self) {
        if let Some(remedy) = self.remedy.take() {
            remedy(&mut self.server);
        }
        self.to_store.iter().chain(&self.from_clients).chain([&self.from_peers]).for_each(Proxy::restore);
        self.clock.set(0.0);
        limit_file_size(&mut self.server.process, None);
        // One that was started during the fault may yet give up on its store.
        eventually("the server is ready", async || {
            let ended = self.server.process.ended();
            assert!(self.may_be_down || ended.is_none(), "{} has crashed: {ended:?}", self.name);
            revive(&mut self.server.process);
            crate::load::status_of(self.server.admin.request(Method::GET, "//readyz")).await == Ok(200)
        })
        .await;
        self.may_be_down = false;
    }
}

impl Cluster {
    pub(crate) async fn start(store: Store, applications: usize) -> Self {
        let (etcd, size) = match store {
            Store::Embedded => (None, 1),
            Store::Etcd => (Some(Etcd::start(3, &[QUOTA_FLAG]).await), 3),
        };
        let urls = etcd.as_ref().map_or(&[][..], |etcd| &etcd.urls);
        let nodes = join_all((0..size).map(|number| Node::start(number, urls, applications))).await;
        Self { nodes, etcd, in_force: BTreeSet::new() }
    }

    /// Where one application reaches the servers.
    pub(crate) fn urls_for(&self, application: usize) -> Vec<String> {
        self.nodes.iter().map(|node| node.from_clients[application].url.clone()).collect()
    }

    /// Does `fault` to a victim that `random` picks. It lasts until [`Self::heal`].
    pub(crate) async fn strike(&mut self, fault: Fault, random: &mut Rng) {
        self.in_force.insert(fault);
        let (victim, application) =
            (random.usize(..self.nodes.len()), random.usize(..self.nodes[0].from_clients.len()));
        let node = &mut self.nodes[victim];
        match fault {
            Fault::ServerStopped => node.stop().await,
            Fault::ServerKilled => node.kill(),
            Fault::AllServersKilled => self.nodes.iter_mut().for_each(Node::kill),
            Fault::ServerPaused => signal(&mut node.server.process, Signal::STOP),
            Fault::ServerIsolated => node.to_store.iter().chain([&node.from_peers]).for_each(Proxy::cut),
            Fault::Compaction => node.to_store.iter().for_each(Proxy::cut),
            Fault::StoreTrafficDropped => node.to_store.iter().for_each(Proxy::drop_silently),
            Fault::StoreRepliesLost => node.to_store.iter().for_each(Proxy::lose_replies),
            Fault::PeerTrafficDropped => node.from_peers.drop_silently(),
            Fault::RepliesLost => node.from_clients.iter().for_each(Proxy::lose_replies),
            Fault::ClientCutOff => self.nodes.iter().for_each(|node| node.from_clients[application].cut()),
            Fault::ClientTrafficDropped => {
                self.nodes.iter().for_each(|node| node.from_clients[application].drop_silently());
            }
            // Some limits let a commit write part of its pages.
            Fault::DiskFull => {
                limit_file_size(&mut node.server.process, Some(random.u64(..128 << 10)));
                // The journal may have room below the limit.
                let write = || node.server.admin.request(Method::PUT, "/configs/filler").body(vec![b'x'; 16 << 10]);
                eventually("a write fails", async || crate::load::status_of(write()).await == Ok(503)).await;
            }
            Fault::ClockStepped => {
                node.clock.set(random.choice([-900.0, -10.0, -0.1, 0.5, 10.0, 900.0, 172_800.0]).unwrap())
            }
            Fault::RestartWithClockBehind => {
                node.kill();
                node.clock.set(random.choice([-0.5, -1.5, -10.0, -900.0]).unwrap());
                node.server.process.respawn(|_| {});
            }
            Fault::PowerCut => node.cut_power(random).await,
            _ if fault.is_mistake() => node.make_mistake(fault).await,
            _ => strike_etcd(self.etcd.as_mut().unwrap(), fault, random).await,
        }
    }

    /// Ends every fault, and waits until all servers are ready.
    pub(crate) async fn heal(&mut self) {
        let faults = std::mem::take(&mut self.in_force);
        if let Some(etcd) = &mut self.etcd {
            etcd.links.restore();
            etcd.members.iter_mut().for_each(revive);
            etcd.wait_for_quorum().await;
            if faults.contains(&Fault::EtcdQuota) {
                etcd.make_space().await;
            } else if faults.contains(&Fault::Compaction) {
                // Last, so that the server which is cut off has missed as much as it can.
                etcd.compact().await;
            }
        }
        join_all(self.nodes.iter_mut().map(Node::heal)).await;
    }

    /// Takes a backup in the way of `fault`, lets `forgotten` pass, and goes back to the backup.
    pub(crate) async fn go_back(&mut self, fault: Fault, forgotten: Duration) {
        match fault {
            Fault::Restore => self.restore_backup(forgotten).await,
            Fault::FolderCopiedBack => {
                let node = &mut self.nodes[0];
                node.stop().await;
                shell(node.server.process.folder(), "cp -a floodwall-data yesterday");
                node.heal().await;
                self.write_for(forgotten).await;
                self.nodes[0].kill();
                shell(self.nodes[0].server.process.folder(), "rm -r floodwall-data && mv yesterday floodwall-data");
            }
            _ => {
                self.etcd.as_mut().unwrap().save().await;
                self.write_for(forgotten).await;
                let etcd = self.etcd.as_mut().unwrap();
                if fault == Fault::EtcdRestored {
                    return etcd.go_back().await;
                }
                // As pods do, the servers come back with nothing.
                self.nodes.iter_mut().for_each(Node::kill);
                self.nodes.iter().for_each(|node| shell(node.server.process.folder(), "rm -r floodwall-data"));
                etcd.restore_snapshot("").await;
            }
        }
    }

    /// The servers take a moment to write again, and without writes there is nothing to lose.
    async fn write_for(&self, time: Duration) {
        for node in &self.nodes {
            crate::operator::barrier(&node.server.admin).await;
        }
        sleep(time).await;
    }

    async fn restore_backup(&mut self, forgotten: Duration) {
        let folder = self.nodes[0].server.process.folder().to_owned();
        let command = |server: &Server, verb| {
            let mut command = server.command(&[verb, "backup"]);
            command.current_dir(&folder).envs(self.etcd.iter().map(|etcd| ("FLOODWALL_ETCD", etcd.urls.join(","))));
            command
        };
        Output::of(command(&self.nodes[0].server, "backup")).await.ok();
        sleep(forgotten).await;
        join_all(self.nodes.iter_mut().map(Node::stop)).await;
        Output::of(command(&self.nodes[0].server, "restore")).await.ok();
    }
}

async fn strike_etcd(etcd: &mut Etcd, fault: Fault, random: &mut Rng) {
    match fault {
        Fault::EtcdQuota => etcd.fill().await,
        Fault::LeasesRevoked => etcd.revoke_every_lease().await,
        Fault::EtcdLeaderKilled | Fault::EtcdLeaderPaused => {
            let leader = etcd.leader().await;
            let member = &mut etcd.members[leader];
            if fault == Fault::EtcdLeaderKilled { member.kill() } else { signal(member, Signal::STOP) }
        }
        Fault::EtcdLeaderCutOff => etcd.links.cut_off(etcd.leader().await),
        Fault::EtcdMembersCutOff => (0..3).for_each(|member| etcd.links.cut_off(member)),
        Fault::EtcdQuorumLost => {
            let survivor = random.usize(..3);
            [1, 2].into_iter().for_each(|offset| etcd.members[(survivor + offset) % 3].kill());
        }
        _ => unreachable!("{fault:?} is not done to etcd"),
    }
}
