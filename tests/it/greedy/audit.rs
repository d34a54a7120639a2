//! A flood of changes, and the audit trail.

use floodwall_harness::{Backing, Reply, eventually, on_both_stores};
use reqwest::Method;
use serde_json::{Map, json};

use super::MIB;
use crate::launch;

on_both_stores!(a_flood_pushes_out_only_its_own_entries);

async fn a_flood_pushes_out_only_its_own_entries(backing: Backing) {
    let mut server = launch(&backing).env("FLOODWALL_AUDIT_MIB", "1").start().await;
    let token = server.admin.post("/tokens", json!({"name": "ci", "role": "operator", "namespace": "dev"})).await.ok();
    for namespace in ["prod", "prod", "prod", "dev"] {
        server.admin.put(&format!("/switches/kept?namespace={namespace}"), json!({"degraded": true})).await.ok();
    }
    let flooder = server.admin.with_token(token["token"].as_str().unwrap());
    for round in 0..3 {
        let switches =
            Map::from_iter((0..500).map(|number| (format!("s{round}-{number:03}"), json!({"degraded": true}))));
        let apply = flooder.request(Method::POST, &format!("/apply?namespace=dev&reason={}", "x".repeat(1000)));
        Reply::to(apply.json(&json!({"switches": switches}))).await.ok();
        // The next round is trimmed by an index that was read from the store.
        if round == 1 {
            server.restart().await;
        }
    }
    eventually("the trail is trimmed", async || server.admin.metric("floodwall_audit_bytes").await <= MIB as f64).await;

    let subjects = async |query: &str| -> Vec<String> {
        let page = server.admin.get(&format!("/audit?{query}")).await.ok();
        page["items"].as_array().unwrap().iter().map(|entry| entry["subject"].as_str().unwrap().into()).collect()
    };
    assert_eq!(subjects("namespace=prod").await, ["kept"; 3]);
    assert_eq!(subjects("action=token").await, ["ci", "admin"]);
    assert_eq!(subjects("namespace=dev&actor=admin").await, ["kept", "ci"]);
    assert_eq!(subjects("subject=s2-000&action=switch.put").await, ["s2-000"]);
    assert_eq!(subjects("subject=s0-499").await, [""; 0]);
    let first = server.admin.get("/audit?namespace=prod&limit=2").await.ok();
    assert_eq!(subjects(&format!("namespace=prod&page={}", first["next"].as_str().unwrap())).await, ["kept"]);
    let until = first["items"][0]["time"].as_str().unwrap();
    assert_eq!(subjects(&format!("subject=kept&until={until}")).await, ["kept"; 2]);
}
