//! The clients that are connected to this server, and through [`Peers`] to the others.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use chrono::{DateTime, Utc};
use floodwall_model::{ClientInfo, Namespace, Problem, ProblemKind, clock, share_of};
use parking_lot::Mutex;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use serde::{Deserialize, Serialize};

use crate::{Gathered, Peers, Question};

/// A namespace that is alone gets 100,000 of them.
const MOST_CLIENTS: usize = 125_000;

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
    clients: Mutex<HashMap<Namespace, HashMap<u64, ConnectedClient>>>,
    last_ticket: AtomicU64,
    count: Gauge,
}

impl Present {
    fn add(self: &Arc<Self>, namespace: Namespace, client: ClientInfo, most: usize) -> Result<Attendance, Problem> {
        let mut clients = self.clients.lock();
        let own = clients.get(&namespace).map_or(0, HashMap::len);
        let share = share_of(most, own, self.count.get() as usize);
        if own >= share {
            let detail = format!("this server takes {share} clients of this namespace, beside those of the others");
            return Err(Problem::new(ProblemKind::Exhausted, detail));
        }
        let ticket = self.last_ticket.fetch_add(1, Ordering::Relaxed);
        clients.entry(namespace.clone()).or_default().insert(ticket, ConnectedClient { client, since: clock::now() });
        self.count.inc();
        Ok(Attendance { present: self.clone(), namespace, ticket })
    }
}

/// The connected clients.
pub struct Clients {
    present: Arc<Present>,
    peers: Arc<Peers>,
}

/// Keeps a client listed until it is dropped.
pub struct Attendance {
    present: Arc<Present>,
    namespace: Namespace,
    ticket: u64,
}

impl Clients {
    /// An empty list, which answers the other servers through `peers`.
    pub fn new(peers: Arc<Peers>, metrics: &mut Registry) -> Arc<Self> {
        let present = Arc::<Present>::default();
        metrics.register("clients", "Clients connected to this server", present.count.clone());
        let listed = present.clone();
        peers.on(move |WhoIsConnected(wanted)| {
            listed.clients.lock().get(&wanted).into_iter().flat_map(HashMap::values).cloned().collect()
        });
        Arc::new(Self { present, peers })
    }

    /// Lists `client` as connected here.
    pub fn attend(&self, namespace: Namespace, client: ClientInfo) -> Result<Attendance, Problem> {
        self.present.add(namespace, client, MOST_CLIENTS)
    }

    /// The clients of `namespace`, by server.
    pub async fn list(&self, namespace: Namespace) -> Gathered<Vec<ConnectedClient>> {
        self.peers.gather(&WhoIsConnected(namespace)).await
    }
}

impl Drop for Attendance {
    fn drop(&mut self) {
        let mut clients = self.present.clients.lock();
        if clients.get_mut(&self.namespace).is_some_and(|own| own.remove(&self.ticket).is_some() && own.is_empty()) {
            clients.remove(&self.namespace);
        }
        self.present.count.dec();
    }
}

#[test]
fn one_namespace_cannot_take_every_place() {
    let present = Arc::<Present>::default();
    let client: ClientInfo =
        serde_json::from_str(r#"{"id": "a", "app": "a", "host": "", "sdk": "", "labels": {}}"#).unwrap();
    let take_all = |namespace| {
        let attend = || present.add(Namespace::new(namespace).unwrap(), client.clone(), 100).ok();
        std::iter::from_fn(attend).collect::<Vec<_>>()
    };
    let (dev, prod) = (take_all("dev"), take_all("prod"));
    assert_eq!([dev.len(), prod.len()], [80, 16]);
    drop((dev, prod));
    assert!(present.clients.lock().is_empty());
}
