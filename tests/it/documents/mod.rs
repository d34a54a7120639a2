//! Switches, rules, config files and plans.

mod commands;
mod edits;
mod following;
mod grpc;
mod outages;
mod promises;
mod staging;

use floodwall_harness::{Backing, Reply, Rest, Server};
use reqwest::Method;
use serde_json::Value;

/// Writes `bytes` to `path` as they are.
async fn put_bytes(rest: &Rest, path: &str, bytes: impl Into<Vec<u8>>) -> Reply {
    Reply::to(rest.request(Method::PUT, path).body(bytes.into())).await
}

/// Writes `body` to `path` with one more header.
async fn put_if(rest: &Rest, path: &str, (name, value): (&str, &str), body: Value) -> Reply {
    Reply::to(rest.request(Method::PUT, path).header(name, value).json(&body)).await
}

/// The revision that a successful write made.
#[track_caller]
fn revision(written: Reply) -> u64 {
    written.ok()["revision"].as_u64().unwrap()
}

/// One field of each of a list's entries.
fn column(entries: &Value, field: &str) -> Vec<Value> {
    entries.as_array().unwrap().iter().map(|entry| entry[field].clone()).collect()
}

/// A config as an application might read it.
#[derive(Debug, serde::Deserialize)]
struct Pool {
    size: u32,
}

/// Another server on the same store, if the store can be shared.
async fn neighbour(backing: &Backing) -> Option<Server> {
    if backing.is_shared() { Some(crate::start(backing).await) } else { None }
}
