//! Flash-sale stock.

mod doors;
mod faults;
mod holds;
mod local;
mod orders;
mod restore;
mod rush;

use floodwall_harness::{Backing, Reply, Server};
use futures_util::future::join_all;
use serde_json::{Value, json};

/// Three servers on etcd, or the one that the embedded store allows.
async fn cluster(backing: &Backing) -> Vec<Server> {
    join_all((0..if backing.is_shared() { 3 } else { 1 }).map(|_| crate::start(backing))).await
}

/// Puts `offer` on sale as `shoes`.
async fn offer(server: &Server, offer: Value) -> Value {
    server.admin.put("/stock/shoes", offer).await.ok()
}

async fn shoes(server: &Server) -> Value {
    server.admin.get("/stock/shoes").await.ok()
}

async fn act(server: &Server, action: &str, buyer: &str) -> Reply {
    server.admin.post(&format!("/stock/shoes/{action}"), json!({"buyer": buyer})).await
}

/// `buyer`'s ticket, or `None` if the stock is sold out.
async fn take(server: &Server, buyer: &str) -> Option<u64> {
    let reply = act(server, "take", buyer).await;
    (reply.status != 409).then(|| reply.ok()["ticket"].as_u64().unwrap())
}

/// Which of `servers` owns the stock, which must have had a buyer.
async fn owner(servers: &[Server]) -> usize {
    let node = shoes(&servers[0]).await["owner"].as_str().unwrap().replace("node-", ":");
    servers.iter().position(|server| server.url.ends_with(&node)).unwrap()
}

/// Every ticket that is out, with its buyer, in order.
async fn winners(server: &Server) -> Vec<(u64, String)> {
    let listed = server.run(&["stock", "winners", "shoes", "--after", "0", "--json"]).await.ok();
    let listed: Value = serde_json::from_str(&listed).unwrap();
    let winner = |item: &Value| (item["ticket"].as_u64().unwrap(), item["buyer"].as_str().unwrap().to_owned());
    listed["items"].as_array().unwrap().iter().map(winner).collect()
}
