//! `floodwall backup` and `floodwall restore`, and the stored formats that later releases must open.

mod contents;
mod fixtures;
mod going_back;
mod moving;
mod refusals;

use std::path::Path;

use floodwall_harness::{Backing, Server};
use serde_json::Value;

use crate::on_store;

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

async fn has_alert(server: &Server, kind: &str) -> bool {
    server.admin.get("/alerts").await.ok()["items"].as_array().unwrap().iter().any(|alert| alert["kind"] == kind)
}
