//! The clients that are connected to this server, and through [`Peers`] to the others.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use chrono::{DateTime, Utc};
use floodwall_model::{ClientInfo, Namespace, Problem, ProblemKind, clock};
use parking_lot::Mutex;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use serde::{Deserialize, Serialize};

use crate::{Gathered, Peers, Question};

const MOST_CLIENTS: usize = 100_000;

/// A client with an open connection.
#[derive(Clone, Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct ConnectedClient {
    /// How it describes itself.
    #[serde(flatten)]
    pub client: ClientInfo,
    /// When it connected.
    pub since: DateTime<Utc>,
}

#[derive(Serialize, Deserialize)]
struct WhoIsConnected(Namespace);

impl Question for WhoIsConnected {
    const TOPIC: &'static str = "clients";
    type Answer = Vec<ConnectedClient>;
}

#[derive(Default)]
struct Present {
    clients: Mutex<HashMap<u64, (Namespace, ConnectedClient)>>,
    last_ticket: AtomicU64,
    count: Gauge,
}

/// The connected clients.
pub struct Clients {
    present: Arc<Present>,
    peers: Arc<Peers>,
}

/// Keeps a client listed until it is dropped.
pub struct Attendance {
    present: Arc<Present>,
    ticket: u64,
}

impl Clients {
    /// An empty list, which answers the other servers through `peers`.
    pub fn new(peers: Arc<Peers>, metrics: &mut Registry) -> Arc<Self> {
        let present = Arc::<Present>::default();
        metrics.register("clients", "Clients connected to this server", present.count.clone());
        let listed = present.clone();
        peers.on(move |WhoIsConnected(wanted)| {
            let clients = listed.clients.lock();
            clients.values().filter(|(namespace, _)| *namespace == wanted).map(|(_, client)| client.clone()).collect()
        });
        Arc::new(Self { present, peers })
    }

    /// Lists `client` as connected here.
    pub fn attend(&self, namespace: Namespace, client: ClientInfo) -> Result<Attendance, Problem> {
        let mut clients = self.present.clients.lock();
        if clients.len() >= MOST_CLIENTS {
            return Err(Problem::new(ProblemKind::Exhausted, format!("a server takes at most {MOST_CLIENTS} clients")));
        }
        let ticket = self.present.last_ticket.fetch_add(1, Ordering::Relaxed);
        clients.insert(ticket, (namespace, ConnectedClient { client, since: clock::now() }));
        self.present.count.inc();
        Ok(Attendance { present: self.present.clone(), ticket })
    }

    /// The clients of `namespace`, by server.
    pub async fn list(&self, namespace: Namespace) -> Gathered<Vec<ConnectedClient>> {
        self.peers.gather(&WhoIsConnected(namespace)).await
    }
}

impl Drop for Attendance {
    fn drop(&mut self) {
        self.present.clients.lock().remove(&self.ticket);
        self.present.count.dec();
    }
}
