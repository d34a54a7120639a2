//! Expiry and the eviction guard. The 15 minutes of a hold are tested in the registry's own crate.

use std::time::Duration;

use floodwall_harness::{Backing, Rest, eventually, on_both_stores, stays};
use futures_util::future::join_all;
use serde_json::{Value, json};

use super::stream::Watch;
use super::{another, heartbeat, ids, listed, path, register, register_all, states};
use crate::start;

on_both_stores!(
    promise_5_missed_heartbeats_cannot_empty_a_fleet,
    a_lone_silent_instance_is_suspect_and_then_gone,
    a_redeploy_without_deregistration_clears_its_hold,
);

const HELD: &str = "floodwall_registry_held_instances";

async fn alerts(rest: &Rest) -> Vec<Value> {
    let all = rest.get("/alerts").await.ok()["items"].as_array().unwrap().clone();
    all.into_iter().filter(|alert| alert["kind"] == "evictions_held").collect()
}

async fn promise_5_missed_heartbeats_cannot_empty_a_fleet(backing: Backing) {
    let (server, other) = (start(&backing).await, another(&backing).await);
    let (rest, other) = (&server.admin, other.as_ref().unwrap_or(&server));
    let fleet = ids("i", 20);
    register_all(rest, &fleet, "3s").await;
    // Renewing is quick, so however long the registrations took, all fall silent together.
    join_all(fleet.iter().map(|id| heartbeat(rest, id))).await;
    eventually("all are held", async || other.admin.metric(HELD).await == 20.0).await;
    stays(Duration::from_secs(3), "all stay listed", async || states(&other.admin).await == (0, 20)).await;
    assert_eq!(alerts(&other.admin).await[0]["subject"], "shop");
    assert!(server.process.log().contains("evictions are held"));

    // A deliberate deregistration is never held back.
    for id in &fleet[..2] {
        rest.delete(&path(id)).await.ok();
    }
    assert_eq!(listed(rest, "").await, fleet[2..]);

    assert_eq!(heartbeat(&other.admin, &fleet[2]).await, 204);
    register(&other.admin, &fleet[2], "1m").await;
    let released = other.run(&["release", "--all", "--reason", "the rack is gone", "--json"]).await.ok();
    assert_eq!(serde_json::from_str::<Value>(&released).unwrap()["items"], json!([{"service": "shop", "evicted": 17}]));
    assert_eq!((states(&other.admin).await, other.admin.metric(HELD).await), ((1, 0), 0.0));
    eventually("the alert has gone", async || alerts(rest).await.is_empty()).await;
    assert_eq!(other.run(&["release", "shop"]).await.code, 3);
    assert_eq!(rest.get("/audit?action=service.release").await.ok()["items"][0]["reason"], "the rack is gone");
}

async fn a_lone_silent_instance_is_suspect_and_then_gone(backing: Backing) {
    let server = start(&backing).await;
    register_all(&server.admin, &ids("i", 4), "1m").await;
    let mut watch = Watch::shop(&server.url, None).await;
    register(&server.admin, "frozen", "3s").await;
    let mut seen = Vec::new();
    while seen.last() != Some(&None) {
        seen.push(watch.next().await.instances.first().map(|instance| instance.state().as_str_name()));
    }
    assert_eq!(seen, [Some("INSTANCE_STATE_UP"), Some("INSTANCE_STATE_SUSPECT"), None]);
    assert_eq!(heartbeat(&server.admin, "frozen").await, 404);
    eventually("it is counted", async || server.admin.metric("floodwall_registry_evictions_total").await == 1.0).await;
}

async fn a_redeploy_without_deregistration_clears_its_hold(backing: Backing) {
    let server = start(&backing).await;
    let (rest, new) = (&server.admin, ids("new", 4));
    register_all(rest, &ids("old", 4), "3s").await;
    eventually("all are held", async || rest.metric(HELD).await == 4.0).await;
    register(rest, &new[0], "1m").await;
    eventually("one is retired", async || states(rest).await == (1, 3)).await;
    register_all(rest, &new[1..], "1m").await;
    eventually("only the new are left", async || listed(rest, "").await == new && alerts(rest).await.is_empty()).await;
}
