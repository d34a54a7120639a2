//! What clients ask about the cluster before they start.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::routing::get;
use floodwall_api::bridging::Json;
use floodwall_fleet::Server;
use serde_json::{Value, json};

use super::{Consul, DATACENTER, Rooms};

pub(super) fn routes() -> Router<Arc<Consul>> {
    Router::new()
        .route("/v1/agent/self", get(agent))
        .route("/v1/status/leader", get(leader))
        .route("/v1/status/peers", get(peers))
        .route("/v1/catalog/datacenters", get(async || Json([DATACENTER])))
}

async fn agent(State(consul): Rooms) -> Json<Value> {
    let node = consul.servers.node();
    Json(json!({"Config": {"Datacenter": DATACENTER, "NodeName": node, "Server": true}, "Member": {"Name": node}}))
}

fn host_and_port(server: &Server) -> String {
    server.url.split_once("://").map_or(&*server.url, |(_, rest)| rest).trim_end_matches('/').into()
}

/// Clients take an empty answer for an outage, but any server serves them with or without a leader.
async fn leader(State(consul): Rooms) -> Json<String> {
    Json(consul.servers.list().iter().max_by_key(|server| server.leader).map(host_and_port).unwrap_or_default())
}

async fn peers(State(consul): Rooms) -> Json<Vec<String>> {
    Json(consul.servers.list().iter().map(host_and_port).collect())
}
