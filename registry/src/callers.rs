//! Who calls a service, and whether they have all taken in a change. Each server knows its own callers,
//! and is asked.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use floodwall_access::{Caller, Role};
use floodwall_fleet::{Peers, Question};
use floodwall_model::{ClientInfo, NodeName, Problem, Revision};
use floodwall_store::Mirror;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep_until};
use utoipa::ToSchema;

use crate::catalog::Catalog;
use crate::{Registry, ServicePath};

const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

/// A client that watches a service in order to call it.
#[derive(Debug, Serialize, ToSchema)]
pub struct ServiceCaller {
    /// How it describes itself.
    #[serde(flatten)]
    pub client: ClientInfo,
    /// The server that it is connected to.
    pub server: NodeName,
}

/// The callers of a service.
#[derive(Debug, Serialize, ToSchema)]
pub struct Callers {
    /// In ID order.
    pub items: Vec<ServiceCaller>,
    /// Servers that did not answer, whose callers are missing.
    pub silent_servers: Vec<NodeName>,
}

/// How far a change has reached the callers of a service.
#[derive(Debug, Serialize, ToSchema)]
pub struct Confirmations {
    /// The revision of the change.
    pub revision: Revision,
    /// True if no caller is pending and no server is silent.
    pub done: bool,
    /// How many callers have confirmed it.
    pub confirmed: usize,
    /// The callers that have not, in ID order.
    pub pending: Vec<ServiceCaller>,
    /// Servers that did not say who their callers are.
    pub silent_servers: Vec<NodeName>,
}

/// With no revision, every caller is named.
#[derive(Serialize, Deserialize)]
struct WhoIsPending {
    service: ServicePath,
    revision: Option<Revision>,
}

#[derive(Serialize, Deserialize)]
struct Tally {
    confirmed: usize,
    pending: Vec<ClientInfo>,
}

impl Question for WhoIsPending {
    const TOPIC: &'static str = "registry.callers";
    type Answer = Tally;
}

pub(crate) fn answer_questions(peers: &Peers, catalog: &Arc<Catalog>, mirror: &Mirror) {
    let (catalog, mirror) = (catalog.clone(), mirror.clone());
    peers.on(move |WhoIsPending { service, revision }| {
        // The change may not have touched this service; its callers then need only its last one. A followed
        // service is never forgotten, so of an unknown one they need only their first update.
        let needed = revision.filter(|revision| mirror.revision() >= *revision).map(|revision| {
            let last_change = catalog.state.read().service(&service).map(|service| service.revision);
            revision.min(last_change.unwrap_or_default()).max(Revision(1))
        });
        let (mut all, mut pending) = (HashSet::new(), BTreeMap::new());
        catalog.followers.each_caller(&service, |client, settled| {
            all.insert(client.id.clone());
            if needed.is_none_or(|needed| settled < needed) {
                pending.insert(client.id.clone(), client.clone());
            }
        });
        Tally { confirmed: all.len() - pending.len(), pending: pending.into_values().collect() }
    });
}

impl Registry {
    /// The connected callers of a service, on all servers.
    pub async fn callers(&self, caller: &Caller, service: &ServicePath) -> Result<Callers, Problem> {
        caller.require(Role::Viewer, &service.namespace)?;
        let Confirmations { pending, silent_servers, .. } = self.ask_callers(service, None).await;
        Ok(Callers { items: pending, silent_servers })
    }

    /// Waits until every connected caller has confirmed `revision`, or for `wait`, and says how things stand.
    pub async fn await_callers(
        &self,
        caller: &Caller,
        service: &ServicePath,
        revision: Revision,
        wait: Duration,
    ) -> Result<Confirmations, Problem> {
        caller.require(Role::Viewer, &service.namespace)?;
        let (started, mut pause) = (Instant::now(), FIRST_PAUSE);
        loop {
            let confirmations = self.ask_callers(service, Some(revision)).await;
            let left = wait.saturating_sub(started.elapsed());
            if confirmations.done || left.is_zero() {
                return Ok(confirmations);
            }
            sleep_until(Instant::now() + pause.min(left)).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }

    async fn ask_callers(&self, service: &ServicePath, revision: Option<Revision>) -> Confirmations {
        let gathered = self.peers.gather(&WhoIsPending { service: service.clone(), revision }).await;
        let (mut confirmed, mut pending) = (0, Vec::new());
        for (server, tally) in gathered.answers {
            confirmed += tally.confirmed;
            pending.extend(tally.pending.into_iter().map(|client| ServiceCaller { client, server: server.clone() }));
        }
        pending.sort_by(|a, b| a.client.id.cmp(&b.client.id));
        let done = pending.is_empty() && gathered.silent.is_empty();
        Confirmations {
            revision: revision.unwrap_or_default(),
            done,
            confirmed,
            pending,
            silent_servers: gathered.silent,
        }
    }
}
