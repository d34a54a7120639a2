//! Puts one of everything into a store, and reads it all back.

use std::collections::BTreeMap;

use floodwall_harness::{Reply, Server, eventually};
use reqwest::Method;
use serde_json::{Value, json};

use super::has_alert;
use crate::sdk;

/// Between them, these show all that [`fill`] stores.
const PATHS: [&str; 23] = [
    "/tokens",
    "/audit?action=config",
    "/switches",
    "/configs?namespace=team",
    "/switches/timed",
    "/switches/drilled",
    "/switches/drilled/history",
    "/switches/deleted/history",
    "/rules",
    "/configs",
    "/configs/pool.yaml/history",
    "/plans",
    "/services/shop?include_isolated=true",
    "/services/legacy",
    "/services/dark?namespace=team",
    "/quotas",
    "/generators",
    "/generators/orders",
    "/ids/636507967185264641?generator=orders",
    "/stock/shoes",
    "/stock/shoes/winners?after=0",
    "/stock/shoes/buyers/bob",
    "/stock/shoes/barred",
];
/// What a restore changes on purpose, and what depends on who is running.
const NOT_KEPT: [&str; 5] = ["revision", "revert_to", "frozen", "last_read", "last_exercised"];

pub(super) type Replies = BTreeMap<String, Value>;

/// Returns the secret of an operator's token for the namespace `team`.
pub(super) async fn fill(server: &Server) -> String {
    tokio::join!(fill_documents(server), drill(server), fill_registry(server), fill_stock(server), use_quota(server));
    let admin = &server.admin;
    admin.put("/generators/orders", json!({"preset": "twitter", "floor": "123"})).await.ok();
    admin.put("/quotas", json!({"limit": "300MiB"})).await.ok();
    admin.put("/quotas/team", json!({"limit": "5MiB"})).await.ok();
    let token = json!({"name": "team", "role": "operator", "namespace": "team", "expires_in": "90d"});
    let token = admin.post("/tokens", token).await.ok()["token"].as_str().unwrap().to_owned();
    // The first secret works on through the grace.
    admin.post("/tokens/team/rotate?grace=30d", Value::Null).await.ok();
    token
}

async fn fill_documents(Server { admin, .. }: &Server) {
    let put =
        async |path: &str, body: &[u8]| Reply::to(admin.request(Method::PUT, path).body(body.to_vec())).await.ok();
    put("/configs/pool.yaml", b"size: 1\n").await;
    put("/configs/pool.yaml?reason=more%20room", b"size: 2\n").await;
    put("/configs/logo/%E7%BB%93?namespace=team", &[0, 159, 255, 13, 10]).await;
    put("/configs/staged?format=json", b"1").await;
    put("/configs/staged?rollout_percent=10&rollout_labels=zone=a&abort_on_rejection=true", b"2").await;
    admin.put("/switches/timed", json!({"degraded": false, "owner": "search"})).await.ok();
    admin.put("/switches/timed?revert_after=1day", json!({"degraded": true, "percent": 12.5})).await.ok();
    admin.put("/switches/deleted", json!({"degraded": true})).await.ok();
    admin.delete("/switches/deleted").await.ok();
    admin.put("/switches/planned", json!({"degraded": false})).await.ok();
    let rules = json!({"db": {"kind": "concurrency", "resource": "db", "limit": 20}});
    admin.put("/plans/sale", json!({"switches": {"planned": {"degraded": true}}, "rules": rules})).await.ok();
    admin.post("/plans/sale/apply", Value::Null).await.ok();
}

async fn drill(Server { admin, url, .. }: &Server) {
    admin.put("/switches/drilled", json!({"degraded": false})).await.ok();
    let client = sdk([url]).id("shop-1").connect().await.unwrap();
    let switch = client.switch("drilled").await.unwrap();
    eventually("the drill has found a client that reads the switch", async || {
        !switch.is_degraded() && admin.post("/switches/drilled/drill", json!({"duration": "3s"})).await.status < 300
    })
    .await;
    eventually("the drill has its result", async || {
        !switch.is_degraded() && admin.get("/switches/drilled").await.text().contains("exercised\"}")
    })
    .await;
    client.close().await;
}

async fn fill_registry(server: &Server) {
    let admin = &server.admin;
    let instance = json!({"address": "shop.invalid:80", "ttl": "24h", "zone": "a", "metadata": {"version": "2"}});
    admin.put("/services/shop/instances/shop-1", instance).await.ok();
    admin.put("/services/shop/instances/shop-1/settings", json!({"isolated": true, "weight": 5})).await.ok();
    let durable = json!({"Name": "legacy", "Address": "legacy.invalid", "Port": 80});
    admin.put("//v1/agent/service/register", durable).await.ok();
    for id in ["a", "b"] {
        let instance = json!({"address": "dark.invalid:80", "ttl": "2s"});
        admin.put(&format!("/services/dark/instances/{id}?namespace=team"), instance).await.ok();
    }
    eventually("they are held", async || has_alert(server, "evictions_held").await).await;
}

async fn fill_stock(Server { admin, .. }: &Server) {
    admin.put("/stock/shoes", json!({"total": 5, "hold": "1day"})).await.ok();
    for (action, buyer) in [("take", "ann"), ("take", "bob"), ("take", "cy"), ("confirm", "ann"), ("release", "cy")] {
        admin.post(&format!("/stock/shoes/{action}"), json!({"buyer": buyer})).await.ok();
    }
    admin.post("/stock/shoes/acknowledge", json!({"ticket": 1})).await.ok();
    admin.put("/stock/shoes/barred/eve", Value::Null).await.ok();
}

async fn use_quota(Server { admin, .. }: &Server) {
    admin.put("/rules/sms", json!({"kind": "rate", "resource": "sms", "limit": 1, "per": "1d"})).await.ok();
    eventually("the quota is used up, and that is stored", async || {
        let is_used = admin.post("/check", json!({"resource": "sms"})).await.status == 429;
        is_used && admin.get("/backup").await.text().contains("limits/usage/")
    })
    .await;
}

pub(super) async fn read_everything(server: &Server) -> Replies {
    let mut replies = Replies::new();
    for path in PATHS {
        replies.insert(path.into(), server.admin.get(path).await.ok());
    }
    replies
}

/// A later release may add fields, but every one that was there must be as it was.
fn assert_kept(before: &Value, after: &Value, place: &str) {
    match (before, after) {
        (Value::Object(fields), Value::Object(_)) => {
            // An instance is a suspect until its next heartbeat, a stock's owner is whichever server runs, and each
            // release counts bytes in its own way.
            let is_live = |name| {
                matches!((place.split('/').nth(1), name), (Some("services"), "state") | (Some("stock"), "owner"))
                    || place.starts_with("/quotas") && !["total", "items", "namespace", "limit"].contains(&name)
            };
            for (name, value) in
                fields.iter().filter(|(name, _)| !NOT_KEPT.contains(&name.as_str()) && !is_live(name.as_str()))
            {
                assert_kept(value, &after[name], &format!("{place} {name}"));
            }
        }
        (Value::Array(items), Value::Array(found)) if items.len() == found.len() => {
            items.iter().zip(found).for_each(|(item, found)| assert_kept(item, found, place));
        }
        _ => assert_eq!(before, after, "{place}"),
    }
}

/// Checks that `server` answers as in `before`, and that what [`fill`] left pending can still be done.
pub(super) async fn assert_all_there(server: &Server, before: &Replies, token: &str) {
    let admin = &server.admin;
    for (path, reply) in before {
        assert_kept(reply, &admin.get(path).await.ok(), path);
    }
    let team = admin.with_token(token);
    assert_eq!(team.get("/configs/logo/%E7%BB%93?namespace=team").await.body, [0, 159, 255, 13, 10]);
    team.get("/configs").await.problem(403);
    assert!(admin.get("/switches?prefix=drilled").await.ok()["items"][0]["last_read"].is_string());
    assert!(has_alert(server, "evictions_held").await);
    eventually("the quota has an owner", async || admin.get("/limits").await.text().contains("\"sms\"")).await;
    assert_eq!(admin.post("/check", json!({"resource": "sms"})).await.status, 429);

    let first = admin.get("/configs/pool.yaml/history").await.ok()["items"][1]["revision"].take();
    admin.post("/configs/pool.yaml/rollback", json!({"revision": first})).await.ok();
    assert_eq!(admin.get("/configs/pool.yaml").await.text(), "size: 1\n");
    admin.post("/configs/staged/promote", Value::Null).await.ok();
    assert_eq!(admin.get("/configs/staged").await.text(), "2");
    admin.post("/plans/sale/undo", Value::Null).await.ok();
    assert_eq!(admin.get("/switches/planned").await.ok()["degraded"], false);
    admin.get("/rules/db").await.problem(404);
}
