//! Servers, clients and alerts over REST.

use std::sync::Arc;

use axum::extract::State;
use floodwall_access::Role;
use floodwall_fleet::{ConnectedClient, Server};
use floodwall_model::{Alert, NodeName, Revision};
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::Cluster;
use crate::Doors;
use crate::rest::{Authenticated, InNamespace, Items, Json, Query, Reply};

pub(super) fn mount(doors: &mut Doors, cluster: Arc<Cluster>) {
    let routes =
        OpenApiRouter::new().routes(routes!(list_servers)).routes(routes!(list_clients)).routes(routes!(list_alerts));
    doors.rest(routes.with_state(cluster));
}

#[derive(Serialize, ToSchema)]
struct ServerList {
    /// The random ID of the store that they share.
    store_id: String,
    /// The newest revision that the answering server shows.
    revision: Revision,
    items: Vec<Server>,
}

#[derive(Serialize, ToSchema)]
struct ListedClient {
    #[serde(flatten)]
    client: ConnectedClient,
    /// The server that it is connected to.
    server: NodeName,
}

#[derive(Serialize, ToSchema)]
struct ClientList {
    items: Vec<ListedClient>,
    /// Servers that did not answer, whose clients are missing.
    silent_servers: Vec<NodeName>,
}

/// Lists the servers that share this store.
#[utoipa::path(get, path = "/servers", tag = "cluster", responses((status = 200, body = ServerList)))]
async fn list_servers(
    State(cluster): State<Arc<Cluster>>,
    Authenticated(caller): Authenticated,
) -> Reply<Json<ServerList>> {
    caller.require_anywhere(Role::Viewer)?;
    let (store_id, revision) = (cluster.mirror.store().id().to_owned(), cluster.mirror.revision());
    Ok(Json(ServerList { store_id, revision, items: cluster.servers.list() }))
}

/// Lists the SDK clients that are connected to any server.
#[utoipa::path(get, path = "/clients", tag = "cluster", params(InNamespace), responses((status = 200, body = ClientList)))]
async fn list_clients(
    State(cluster): State<Arc<Cluster>>,
    Authenticated(caller): Authenticated,
    Query(InNamespace { namespace }): Query<InNamespace>,
) -> Reply<Json<ClientList>> {
    caller.require(Role::Viewer, &namespace)?;
    let gathered = cluster.clients.list(namespace).await;
    let by_server = gathered.answers.into_iter();
    let mut items: Vec<_> = by_server
        .flat_map(|(server, clients)| {
            clients.into_iter().map(move |client| ListedClient { client, server: server.clone() })
        })
        .collect();
    items.sort_by(|a, b| a.client.client.id.cmp(&b.client.client.id));
    Ok(Json(ClientList { items, silent_servers: gathered.silent }))
}

/// Lists what needs an operator's attention now.
#[utoipa::path(get, path = "/alerts", tag = "cluster", responses((status = 200, body = Items<Alert>)))]
async fn list_alerts(
    State(cluster): State<Arc<Cluster>>,
    Authenticated(caller): Authenticated,
) -> Reply<Json<Items<Alert>>> {
    Ok(Json(cluster.alerts(&caller).await?.into()))
}
