//! Guarded calls, checks, statistics and fleet-wide limits.

mod check;
mod examples;
mod fleet;
mod idle;
mod layers;
mod namesakes;
mod outages;
mod pushed;
mod statistics;

use floodwall_client::Client;
use floodwall_client::traffic::Guard;
use floodwall_harness::{ADMIN_TOKEN, Backing, Reply, Server, eventually};
use futures_util::future::join_all;
use serde_json::{Value, json};
use tonic::service::interceptor::{InterceptedService, Interceptor};
use tonic::transport::{Channel, Endpoint};

use crate::{launch, sdk};

/// Three servers if the store can be shared, else one. A busy machine does not make them turn to their shares.
async fn patient_cluster(backing: &Backing) -> Vec<Server> {
    cluster(backing, "5s").await
}

async fn cluster(backing: &Backing, owner_wait: &str) -> Vec<Server> {
    let count = if backing.is_shared() { 3 } else { 1 };
    join_all((0..count).map(|_| launch(backing).env("FLOODWALL_OWNER_WAIT", owner_wait).start())).await
}

/// Saves a rule, and waits until every server and client has it.
async fn publish(servers: &[Server], name: &str, rule: Value) {
    let path = format!("/rules/{name}");
    let revision = servers[0].admin.put(&path, rule).await.ok()["revision"].clone();
    for server in &servers[1..] {
        eventually("each server has the rule", async || server.admin.get(&path).await.json()["revision"] == revision)
            .await;
    }
    servers[0].admin.get(&format!("{path}/proof?wait=30s")).await.ok();
}

async fn check(server: &Server, resource: &str) -> Reply {
    server.admin.post("/check", json!({"resource": resource})).await
}

/// How many of `calls` pass, through each server in turn.
async fn passing(servers: &[Server], call: Value, calls: usize) -> usize {
    let mut passed = 0;
    for server in servers.iter().cycle().take(calls) {
        let reply = server.admin.post("/check", call.clone()).await;
        assert!([200, 429].contains(&reply.status), "{}", reply.text());
        passed += usize::from(reply.status == 200);
    }
    passed
}

/// A gRPC channel that shows the admin token.
pub(crate) fn channel(server: &Server) -> InterceptedService<Channel, impl Interceptor + use<>> {
    InterceptedService::new(Endpoint::new(server.url.clone()).unwrap().connect_lazy(), |mut call: tonic::Request<()>| {
        call.metadata_mut().insert("authorization", format!("Bearer {ADMIN_TOKEN}").parse().unwrap());
        Ok(call)
    })
}

async fn guarded(servers: &[Server]) -> (Client, Guard) {
    let client = sdk(servers.iter().map(|server| &server.url)).connect().await.unwrap();
    (client.clone(), client.guard().await.unwrap())
}

/// The index of the server that counts the limits.
async fn owner(servers: &[Server]) -> usize {
    let mut found = None;
    eventually("a server counts the limits", async || {
        for (index, server) in servers.iter().enumerate() {
            if server.admin.metric("floodwall_limits_owned").await == 1.0 {
                found = Some(index);
            }
        }
        found.is_some()
    })
    .await;
    found.unwrap()
}
