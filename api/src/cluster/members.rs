//! Who is in the cluster: its servers, and the clients connected to them.

use floodwall_access::{Caller, Role};
use floodwall_fleet::{ConnectedClient, Server};
use floodwall_model::{Namespace, NodeName, Problem, Revision};
use serde::Serialize;
use utoipa::ToSchema;

use super::Cluster;

/// The servers that share a store.
#[derive(Serialize, ToSchema)]
pub struct ServerList {
    /// The random ID of the store that they share.
    pub store_id: String,
    /// The newest revision that the answering server shows.
    pub revision: Revision,
    /// The servers.
    pub items: Vec<Server>,
}

/// A connected client.
#[derive(Serialize, ToSchema)]
pub struct ListedClient {
    /// Who, and since when.
    #[serde(flatten)]
    pub client: ConnectedClient,
    /// The server that it is connected to.
    pub server: NodeName,
}

/// The clients of a namespace.
#[derive(Serialize, ToSchema)]
pub struct ClientList {
    /// In ID order.
    pub items: Vec<ListedClient>,
    /// Servers that did not answer, whose clients are missing.
    pub silent_servers: Vec<NodeName>,
}

impl Cluster {
    /// The servers that share this one's store.
    pub fn servers(&self, caller: &Caller) -> Result<ServerList, Problem> {
        caller.require_anywhere(Role::Viewer)?;
        let (store_id, revision) = (self.mirror.store().id().to_owned(), self.mirror.revision());
        Ok(ServerList { store_id, revision, items: self.servers.list() })
    }

    /// The SDK clients of `namespace` that are connected to any server.
    pub async fn clients(&self, caller: &Caller, namespace: Namespace) -> Result<ClientList, Problem> {
        caller.require(Role::Viewer, &namespace)?;
        let gathered = self.clients.list(namespace).await;
        let by_server = gathered.answers.into_iter();
        let mut items: Vec<_> = by_server
            .flat_map(|(server, clients)| {
                clients.into_iter().map(move |client| ListedClient { client, server: server.clone() })
            })
            .collect();
        items.sort_by(|a, b| a.client.client.id.cmp(&b.client.client.id));
        Ok(ClientList { items, silent_servers: gathered.silent })
    }
}
