//! Switches, rules, config files and plans.

mod edits;
mod following;

use floodwall_harness::{Reply, Rest};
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
