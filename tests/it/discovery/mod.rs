//! The SDK's side of the registry: registering, watching, balancing, and `floodwall register`.

mod backend;
mod calls;
mod outages;
mod registering;
mod watching;
mod wrapper;

use std::time::Duration;

use floodwall_client::discovery::{Announcement, Service};
use floodwall_harness::{Backing, Server, eventually};
use serde_json::{Value, json};

use crate::start;

const SECOND: Duration = Duration::from_secs(1);
/// The shortest TTL that a busy machine keeps up with.
const TTL: Duration = Duration::from_secs(3);

/// How long an outage lasts: as long as in real life if `FLOODWALL_TEST_FULL_LENGTH` is set.
fn outage(real: Duration) -> Duration {
    if std::env::var_os("FLOODWALL_TEST_FULL_LENGTH").is_some() { real } else { 2 * TTL }
}

/// Three servers if the store can be shared, or else one.
async fn cluster(backing: &Backing) -> Vec<Server> {
    futures_util::future::join_all((0..if backing.is_shared() { 3 } else { 1 }).map(|_| start(backing))).await
}

fn urls(servers: &[Server]) -> impl Iterator<Item = &String> {
    servers.iter().map(|server| &server.url)
}

/// An instance of `shop` that nothing will call.
fn shop(id: &str) -> Announcement {
    Announcement::new("shop", "127.0.0.1:1").id(id).ttl(TTL)
}

/// Registers an instance of `shop` that needs no heartbeats.
async fn put(server: &Server, id: &str, mut fields: Value) {
    (fields["address"], fields["ttl"]) = (json!("127.0.0.1:1"), json!("1h"));
    server.admin.put(&format!("/services/shop/instances/{id}"), fields).await.ok();
}

/// The instances of `shop`, as the server lists them.
async fn listed(server: &Server) -> Vec<Value> {
    server.admin.get("/services/shop").await.ok()["instances"].as_array().unwrap().clone()
}

fn ids(service: &Service) -> String {
    service.instances().iter().map(|instance| instance.id.as_str()).collect::<Vec<_>>().join(" ")
}

async fn until_it_shows(service: &Service, expected: &str) {
    eventually(&format!("the watcher shows {expected:?}"), async || ids(service) == expected).await;
}
