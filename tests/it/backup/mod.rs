//! `floodwall backup` and `floodwall restore`, and the stored formats that later releases must open.

mod contents;
mod copies;
mod damage;
mod fixtures;
mod going_back;
mod keeping;
mod moving;
mod refusals;

use std::path::Path;

use floodwall_harness::{Backing, Server};
use serde_json::{Value, json};

use crate::on_store;

const DATA_DIR: &str = "floodwall-data";

/// Takes a backup into the folder of `server`, and returns its path.
async fn back_up(server: &Server, name: &str) -> String {
    let file = server.process.folder().join(name).to_str().unwrap().to_owned();
    server.run(&["backup", &file]).await.ok();
    file
}

/// Stops `server`, replaces its store's content with `file`, and starts it again.
async fn restore(server: &mut Server, backing: &Backing, file: &str) {
    server.stop().await;
    on_store(server, backing, &["restore", file, "--replace"]).await.ok();
    server.restart().await;
}

fn keys_in(backup: impl AsRef<Path>) -> Vec<String> {
    let key = |line: &str| Some(serde_json::from_str::<Value>(line).unwrap()["key"].as_str()?.to_owned());
    std::fs::read_to_string(backup).unwrap().lines().filter_map(key).collect()
}

pub(crate) async fn has_alert(server: &Server, kind: &str) -> bool {
    server.admin.get("/alerts").await.ok()["items"].as_array().unwrap().iter().any(|alert| alert["kind"] == kind)
}

/// Offers 100 shoes, and sells `count` of them.
async fn sell(Server { admin, .. }: &Server, count: usize) {
    admin.put("/stock/shoes", json!({"total": 100})).await.ok();
    let take = |_| admin.post("/stock/shoes/take", json!({"buyer": fastrand::u64(..).to_string()}));
    futures_util::future::join_all((0..count).map(take)).await.iter().for_each(|reply| drop(reply.ok()));
}

/// After [`sell`].
async fn assert_treated_as_restored(server: &Server) {
    assert!(has_alert(server, "store_restored").await);
    server.admin.post("/stock/shoes/take", json!({"buyer": "ann"})).await.problem(503);
    assert!(server.admin.get("/generators/default/machines").await.ok()["blocked_until"].is_string());
}
