//! Other systems' protocols: called by hand, and by their own unchanged clients.

mod consul_clients;
mod consul_kv;
mod consul_services;
mod envoy;
mod flash_sale;
mod gateway_check;
mod gateways;
mod ofrep;
mod prometheus;
mod python_examples;
mod tokens;

use std::path::{Path, PathBuf};
use std::process::Command;

use floodwall_harness::{ADMIN_TOKEN, Output, Reply, Server};
use reqwest::Method;
use serde_json::{Value, json};

fn in_workspace(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

/// Runs one of the workspace's Python scripts against `url`.
fn python(script: &str, url: &str, arguments: &[&str]) -> Command {
    let mut command = Command::new("python3");
    command.arg("-B").arg(in_workspace(script)).args(arguments);
    command.envs([("FLOODWALL_URL", url), ("FLOODWALL_TOKEN", ADMIN_TOKEN), ("no_proxy", "127.0.0.1")]);
    command
}

async fn json_output(command: Command) -> Value {
    serde_json::from_str(&Output::of(command).await.ok()).unwrap()
}

/// Returns the port.
async fn serve(routes: axum::Router) -> u16 {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(axum::serve(listener, routes).into_future());
    port
}

/// Serves `text` on every path.
async fn backend(text: &'static str) -> u16 {
    serve(axum::Router::new().fallback(async move || text)).await
}

/// A `PUT` of Consul's KV.
async fn put_key(server: &Server, key: &str, value: impl Into<reqwest::Body>) -> Reply {
    Reply::to(server.admin.request(Method::PUT, &format!("//v1/kv/{key}")).body(value)).await
}

async fn register(server: &Server, definition: Value) {
    assert_eq!(server.admin.put("//v1/agent/service/register", definition).await.status, 200);
}

/// A limit for each key that no test outlasts.
async fn limit(server: &Server, resource: &str, limit: u32) {
    let rule = json!({"kind": "rate", "resource": resource, "limit": limit, "per": "1h", "per_key": true});
    server.admin.put(&format!("/rules/{resource}"), rule).await.ok();
}

async fn deny(server: &Server, resource: &str, caller: &str) {
    server.admin.put("/rules/deny", json!({"kind": "access", "resource": resource, "deny": [caller]})).await.ok();
}

async fn degrade(server: &Server, switch: &str, degraded: bool) {
    server.admin.put(&format!("/switches/{switch}"), json!({"degraded": degraded})).await.ok();
}
