//! The registry, through REST, gRPC and the command line.

mod failures;
mod guard;
mod instances;
mod probes;
mod steering;
mod stream;
mod watching;

use floodwall_harness::{Backing, Rest, Server};
use serde_json::{Value, json};

fn path(id: &str) -> String {
    format!("/services/shop/instances/{id}")
}

/// Registers `id` in service `shop`, and returns the reply.
async fn register(rest: &Rest, id: &str, ttl: &str) -> Value {
    rest.put(&path(id), json!({"address": "127.0.0.1:8080", "ttl": ttl})).await.ok()
}

/// Registers all of `ids` at once.
async fn register_all(rest: &Rest, ids: &[String], ttl: &str) {
    futures_util::future::join_all(ids.iter().map(|id| register(rest, id, ttl))).await;
}

async fn heartbeat(rest: &Rest, id: &str) -> u16 {
    rest.put(&format!("{}/heartbeat", path(id)), Value::Null).await.status
}

fn ids(prefix: &str, count: usize) -> Vec<String> {
    (0..count).map(|n| format!("{prefix}{n:03}")).collect()
}

async fn instances(rest: &Rest, query: &str) -> Vec<Value> {
    rest.get(&format!("/services/shop{query}")).await.ok()["instances"].as_array().unwrap().clone()
}

async fn listed(rest: &Rest, query: &str) -> Vec<String> {
    instances(rest, query).await.iter().map(|instance| instance["id"].as_str().unwrap().to_owned()).collect()
}

/// How many instances of `shop` are up, and how many suspect.
async fn states(rest: &Rest) -> (usize, usize) {
    let instances = instances(rest, "").await;
    ["up", "suspect"].map(|state| instances.iter().filter(|instance| instance["state"] == state).count()).into()
}

/// A second server, on a store that can have one.
async fn another(backing: &Backing) -> Option<Server> {
    if backing.is_shared() { Some(crate::start(backing).await) } else { None }
}
