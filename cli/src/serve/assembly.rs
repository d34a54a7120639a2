//! Wires the rooms to each other and to the doors.

use std::sync::Arc;

use anyhow::Result;
use floodwall_access::{Access, Audit, Memory};
use floodwall_api::cluster::{AlertSource, Cluster, peer_transport};
use floodwall_api::{Doors, Front, Holds};
use floodwall_dashboard::{Cookies, Rooms};
use floodwall_fleet::{Address, Clients, Peers, Servers};
use floodwall_model::NodeName;
use floodwall_store::{Feed, Mirror, Store, View};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use prometheus_client::registry::Registry;
use tokio_util::sync::CancellationToken;

use super::{Options, features};

/// A server in the making: what the features build on, and where they leave their parts.
pub(crate) struct Assembly {
    pub(super) mirror: Mirror,
    pub(super) audit: Audit,
    pub(super) servers: Arc<Servers>,
    pub(super) peers: Arc<Peers>,
    pub(super) metrics: Registry,
    pub(super) doors: Doors,
    /// Loaded before anything else runs.
    pub(super) views: Vec<Arc<dyn View>>,
    pub(super) alerts: Vec<AlertSource>,
    /// Run in order once the views are loaded. An error stops the start.
    pub(super) before_serving: Vec<BoxFuture<'static, Result<()>>>,
    tasks: Vec<BoxFuture<'static, ()>>,
    cookies: Cookies,
    stop_rooms: CancellationToken,
}

/// A server whose state is loaded, and of which nothing runs yet.
pub(super) struct Server {
    pub(super) feed: Feed,
    pub(super) front: Front,
    pub(super) access: Arc<Access>,
    pub(super) servers: Arc<Servers>,
    pub(super) before_serving: Vec<BoxFuture<'static, Result<()>>>,
    pub(super) tasks: Vec<BoxFuture<'static, ()>>,
}

impl Assembly {
    pub(super) fn new(
        store: Store,
        node: NodeName,
        address: Address,
        stop_serving: CancellationToken,
        stop_rooms: CancellationToken,
    ) -> Self {
        let mut metrics = Registry::with_prefix("floodwall");
        let mirror = Mirror::new(store, &mut metrics);
        let cookies = Cookies::new(mirror.store().id(), &address.url);
        let servers = Servers::new(mirror.clone(), node, address, &mut metrics);
        let holds = Holds::new(mirror.clone(), stop_serving);
        Self {
            audit: Audit::new(mirror.clone()),
            peers: Peers::new(servers.clone(), peer_transport()),
            doors: Doors::new(holds),
            views: vec![servers.clone()],
            alerts: Vec::new(),
            before_serving: Vec::new(),
            tasks: Vec::new(),
            mirror,
            servers,
            metrics,
            cookies,
            stop_rooms,
        }
    }

    /// Adds a task that runs until its token is cancelled. By then no call is served, but the store still is.
    pub(super) fn task<F: Future<Output = ()> + Send + 'static>(&mut self, task: impl FnOnce(CancellationToken) -> F) {
        self.tasks.push(task(self.stop_rooms.clone()).boxed());
    }

    pub(super) async fn finish(mut self, options: &Options) -> Result<Server> {
        let (mirror, servers, audit) = (self.mirror.clone(), self.servers.clone(), self.audit.clone());
        self.task(|stop| servers.clone().run(stop));
        let leader = servers.clone();
        self.task(|stop| mirror.clone().maintain(move || leader.leadership().is_some(), stop));
        self.views.push(audit.view(&mut self.metrics));
        self.task(|stop| audit.clone().run(servers.clone(), options.audit_bytes(), stop));
        let access = Access::new(mirror.clone(), audit.clone(), Memory::new(options.memory()));
        self.views.push(access.view());
        self.task(|stop| access.clone().run(stop));
        floodwall_api::backup::mount(&mut self.doors, mirror.store().clone(), audit.clone());
        floodwall_api::access::mount(&mut self.doors, access.clone(), audit.clone());

        features::clock::add(&mut self);
        let quotas = features::quotas::add(&mut self, options.memory());
        let ids = features::ids::add(&mut self, &options.ids);
        let registry = features::registry::add(&mut self, &quotas);
        let documents = features::documents::add(&mut self, &quotas);
        let (limits, traffic) =
            features::traffic::add(&mut self, &documents, &quotas, &options.limits, options.memory());
        features::bridges::add(&mut self, &registry, &documents, &limits);
        let stocks = features::stock::add(&mut self, &quotas);

        let clients = Clients::new(self.peers.clone(), &mut self.metrics);
        let cluster =
            Cluster::new(mirror.clone(), servers.clone(), self.peers, clients, self.alerts, &mut self.metrics);
        floodwall_api::cluster::mount(&mut self.doors, cluster.clone());
        let rooms = Rooms { access: access.clone(), audit, cluster, documents, ids, quotas, registry, stocks, traffic };
        let pages = floodwall_dashboard::router(rooms, self.cookies);

        let feed = Feed::load(mirror.clone(), self.views).await?;
        let front = Front::new(access.clone(), servers.clone(), mirror, self.doors, pages, self.metrics);
        Ok(Server { feed, front, access, servers, before_serving: self.before_serving, tasks: self.tasks })
    }
}
