//! The cluster itself: its servers, clients and alerts, and the calls between servers.

mod alerts;
mod grpc;
mod members;
mod peer_transport;
mod probes;
mod rest;

use std::sync::Arc;

use floodwall_access::{Caller, Role};
use floodwall_fleet::{Clients, Peers, Question, Servers};
use floodwall_model::{Alert, Problem};
use floodwall_store::Mirror;
use prometheus_client::registry::Registry;
use serde::{Deserialize, Serialize};

pub use self::alerts::AlertSource;
use self::alerts::OwnAlerts;
pub use self::members::{ClientList, ListedClient, ServerList};
pub use self::peer_transport::peer_transport;
pub(crate) use self::probes::mount_probes;
use crate::Doors;

#[derive(Serialize, Deserialize)]
struct WhatIsWrong;

impl Question for WhatIsWrong {
    const TOPIC: &'static str = "alerts";
    type Answer = Vec<Alert>;
}

/// The cluster, as this server sees it.
pub struct Cluster {
    mirror: Mirror,
    servers: Arc<Servers>,
    peers: Arc<Peers>,
    clients: Arc<Clients>,
}

impl Cluster {
    /// Raises the store's own alerts, and those of `sources`.
    pub fn new(
        mirror: Mirror,
        servers: Arc<Servers>,
        peers: Arc<Peers>,
        clients: Arc<Clients>,
        sources: Vec<AlertSource>,
        metrics: &mut Registry,
    ) -> Arc<Self> {
        let own = OwnAlerts::new(mirror.clone(), servers.node().clone(), sources);
        metrics.register_collector(Box::new(own.clone()));
        peers.on(move |WhatIsWrong| own.raised());
        Arc::new(Self { mirror, servers, peers, clients })
    }

    /// What is wrong now, on any server, as far as `caller` may see.
    pub async fn alerts(&self, caller: &Caller) -> Result<Vec<Alert>, Problem> {
        caller.require_anywhere(Role::Viewer)?;
        let gathered = self.peers.gather(&WhatIsWrong).await;
        let silent = gathered.silent.into_iter().map(|node| Alert {
            kind: "server_unreachable".into(),
            namespace: None,
            subject: node.to_string(),
            message: format!("Server {node} does not answer the others. Check that it runs, and its --advertise URL."),
        });
        let mut alerts: Vec<_> = gathered.answers.into_iter().flat_map(|(_, alerts)| alerts).chain(silent).collect();
        alerts.retain(|alert| alert.namespace.as_ref().is_none_or(|name| caller.require(Role::Viewer, name).is_ok()));
        alerts.sort();
        alerts.dedup_by(|a, b| (&a.kind, &a.namespace, &a.subject) == (&b.kind, &b.namespace, &b.subject));
        Ok(alerts)
    }
}

/// Mounts the handlers.
pub fn mount(doors: &mut Doors, cluster: Arc<Cluster>) {
    rest::mount(doors, cluster.clone());
    grpc::mount(doors, cluster);
}
