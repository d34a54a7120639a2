//! Namespaces that nobody uses.

use floodwall_harness::{Backing, Server, eventually, on_both_stores};
use serde_json::json;

use super::{owner, passing, patient_cluster, publish};
use crate::{sdk, start};

on_both_stores!(
    a_namespace_with_no_rules_leaves_nothing_behind,
    an_idle_namespace_sleeps_and_keeps_its_counts_through_its_owners_death,
);

async fn until_metric(servers: &[Server], name: &str, value: f64) {
    for server in servers {
        let series = format!("floodwall_limits_{name}");
        eventually(&format!("{name} is {value}"), async || server.admin.metric(&series).await == value).await;
    }
}

async fn a_namespace_with_no_rules_leaves_nothing_behind(backing: Backing) {
    let servers = [start(&backing).await];
    let admin = &servers[0].admin;
    for number in 0..20 {
        admin.get(&format!("/limits?namespace=asked-{number}")).await.ok();
    }
    assert_eq!(admin.metric("floodwall_limits_namespaces").await, 0.0);

    for number in 0..20 {
        admin.post(&format!("/check?namespace=checked-{number}"), json!({"resource": "r"})).await.ok();
    }
    let counted = async || admin.get("/traffic?namespace=checked-19").await.ok()["items"][0]["passed"] == 1;
    eventually("the check shows in the statistics", counted).await;
    until_metric(&servers, "namespaces", 0.0).await;

    let rule = json!({"kind": "rate", "resource": "r", "limit": 1, "per": "300d", "scope": "fleet"});
    publish(&servers, "r", rule).await;
    let client = sdk([&servers[0].url]).connect().await.unwrap();
    drop(client.guard().await.unwrap().enter("r").await.unwrap());
    client.close().await;
    eventually("the count is saved", async || admin.metric("floodwall_limits_saved_bytes").await > 0.0).await;
    admin.delete("/rules/r").await.ok();
    for name in ["namespaces", "owned", "saved_bytes"] {
        until_metric(&servers, name, 0.0).await;
    }
}

async fn an_idle_namespace_sleeps_and_keeps_its_counts_through_its_owners_death(backing: Backing) {
    let mut servers = patient_cluster(&backing).await;
    let rule = json!({"kind": "rate", "resource": "r", "limit": 5, "per": "300d", "scope": "fleet"});
    publish(&servers, "r", rule).await;
    let client = sdk([&servers[0].url]).connect().await.unwrap();
    drop(client.guard().await.unwrap().enter("r").await.unwrap());
    client.close().await;
    for server in &servers {
        eventually("the count is saved", async || server.admin.metric("floodwall_limits_saved_bytes").await > 0.0)
            .await;
    }
    until_metric(&servers, "namespaces", 1.0).await;
    until_metric(&servers, "active_namespaces", 0.0).await;

    let dying = owner(&servers).await;
    if backing.is_shared() {
        drop(servers.remove(dying))
    } else {
        servers[dying].restart().await
    }
    owner(&servers).await;
    until_metric(&servers, "active_namespaces", 0.0).await;
    assert_eq!(passing(&servers, json!({"resource": "r"}), 9).await, 4);
}
