//! The cluster itself: its servers, clients and alerts, and the calls between servers.

mod grpc;
mod members;
mod peer_transport;
mod probes;
mod rest;

use std::sync::Arc;

use chrono::Utc;
use floodwall_access::{Caller, Role};
use floodwall_fleet::{Clients, Peers, Question, Servers};
use floodwall_model::{Alert, Problem};
use floodwall_store::{Health, Mirror, Restored};
use serde::{Deserialize, Serialize};

pub use self::members::{ClientList, ListedClient, ServerList};
pub use self::peer_transport::peer_transport;
pub(crate) use self::probes::mount_probes;
use crate::Doors;

const RESTORE_ALERT_HOURS: i64 = 24;

/// Gives the alerts that one room raises on this server.
pub type AlertSource = Box<dyn Fn() -> Vec<Alert> + Send + Sync>;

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
    ) -> Arc<Self> {
        let (watched, node) = (mirror.clone(), servers.node().clone());
        peers.on(move |WhatIsWrong| {
            let stale = (watched.health() == Health::Stale).then(|| Alert {
                kind: "store_unreachable".into(),
                namespace: None,
                subject: node.to_string(),
                message: format!(
                    "Server {node} cannot reach its store. It serves its last state, and refuses changes."
                ),
            });
            let is_recent = |restored: &Restored| (Utc::now() - restored.time).num_hours() < RESTORE_ALERT_HOURS;
            let restored =
                watched.restored().filter(|restored| restored.unannounced).filter(is_recent).map(|restored| Alert {
                    kind: "store_restored".into(),
                    namespace: None,
                    subject: watched.store().id().to_owned(),
                    message: format!(
                        "etcd was found at {} to have gone back to an earlier state. Changes since then are lost, \
                     revoked tokens included. Check them, and confirm each stock's count.",
                        restored.time.format("%F %T UTC")
                    ),
                });
            stale.into_iter().chain(restored).chain(sources.iter().flat_map(|source| source())).collect()
        });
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
