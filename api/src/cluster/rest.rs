//! Servers, clients and alerts over REST.

use std::sync::Arc;

use axum::extract::State;
use floodwall_model::Alert;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::{ClientList, Cluster, ServerList};
use crate::Doors;
use crate::rest::{Authenticated, InNamespace, Items, Json, Query, Reply};

pub(super) fn mount(doors: &mut Doors, cluster: Arc<Cluster>) {
    let routes =
        OpenApiRouter::new().routes(routes!(list_servers)).routes(routes!(list_clients)).routes(routes!(list_alerts));
    doors.rest(routes.with_state(cluster));
}

/// Lists the servers that share this store.
#[utoipa::path(get, path = "/servers", tag = "cluster", responses((status = 200, body = ServerList)))]
async fn list_servers(
    State(cluster): State<Arc<Cluster>>,
    Authenticated(caller): Authenticated,
) -> Reply<Json<ServerList>> {
    Ok(Json(cluster.servers(&caller)?))
}

/// Lists the SDK clients that are connected to any server.
#[utoipa::path(get, path = "/clients", tag = "cluster", params(InNamespace), responses((status = 200, body = ClientList)))]
async fn list_clients(
    State(cluster): State<Arc<Cluster>>,
    Authenticated(caller): Authenticated,
    Query(InNamespace { namespace }): Query<InNamespace>,
) -> Reply<Json<ClientList>> {
    Ok(Json(cluster.clients(&caller, namespace).await?))
}

/// Lists what needs an operator's attention now.
#[utoipa::path(get, path = "/alerts", tag = "cluster", responses((status = 200, body = Items<Alert>)))]
async fn list_alerts(
    State(cluster): State<Arc<Cluster>>,
    Authenticated(caller): Authenticated,
) -> Reply<Json<Items<Alert>>> {
    Ok(Json(cluster.alerts(&caller).await?.into()))
}
