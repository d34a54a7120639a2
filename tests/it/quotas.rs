//! Storage quotas, and a store that fills its volume.

use std::fs::File;

use floodwall_harness::{Backing, Reply, Rest, Server, Volume, eventually, on_both_stores};
use futures_util::future::join_all;
use reqwest::Method;
use serde_json::{Value, json};

use crate::backup::has_alert;
use crate::{launch, start};

on_both_stores!(
    a_namespace_at_its_quota_is_refused_and_the_others_are_served,
    history_and_tickets_count_and_give_their_bytes_back,
    all_namespaces_together_stay_under_the_total,
    saved_counts_stay_within_the_quota_and_are_saved_once_there_is_room,
    what_an_abort_or_a_revert_will_write_counts_from_the_start,
);

async fn put_config(rest: &Rest, path: &str, kibibytes: usize) -> Reply {
    Reply::to(rest.request(Method::PUT, &format!("/configs/{path}")).body(vec![b'x'; kibibytes << 10])).await
}

async fn register(rest: &Rest, namespace: &str, id: usize) -> Reply {
    let instance = json!({"address": "127.0.0.1:1", "ttl": "1h", "metadata": {"a": "x".repeat(16_000)}});
    rest.put(&format!("/services/a/instances/{id}?namespace={namespace}"), instance).await
}

async fn quota_of(server: &Server, namespace: &str) -> Value {
    let list = server.admin.get("/quotas").await.ok();
    list["items"].as_array().unwrap().iter().find(|it| it["namespace"] == namespace).cloned().unwrap_or_default()
}

async fn a_namespace_at_its_quota_is_refused_and_the_others_are_served(backing: Backing) {
    let server = start(&backing).await;
    let (admin, token) = (&server.admin, json!({"name": "dev", "role": "admin", "namespace": "dev"}));
    let dev = admin.with_token(admin.post("/tokens", token).await.ok()["token"].as_str().unwrap());
    assert!(server.run(&["quota", "set", "1MiB", "--namespace", "dev"]).await.ok().contains("1 MiB"));

    let flood = join_all((0..200).map(|id| register(&dev, "dev", id))).await;
    assert!(flood.iter().all(|reply| [200, 429].contains(&reply.status)));
    for id in 200.. {
        if register(&dev, "dev", id).await.status != 200 {
            break;
        }
    }
    let refusal = register(&dev, "dev", 1000).await.problem(429);
    assert!(refusal["detail"].as_str().unwrap().contains("\"dev\" has used up its storage quota of 1 MiB"));
    let used = quota_of(&server, "dev").await["instances"].as_u64().unwrap();
    assert!((1_000_000..=1 << 20).contains(&used), "{used}");
    assert_eq!(admin.metric(r#"floodwall_quota_used_bytes{namespace="dev"}"#).await, used as f64);
    assert!(has_alert(&server, "quota_low").await);
    put_config(&dev, "a?namespace=dev", 20).await.problem(429);
    dev.put("/quotas/dev", json!({"limit": "1GiB"})).await.problem(403);

    // What is there goes on working, and an incident can be handled.
    let registered = flood.iter().position(|reply| reply.status == 200).unwrap();
    register(&dev, "dev", registered).await.ok();
    for _ in 0..50 {
        dev.put("/switches/a?namespace=dev", json!({"degraded": true, "description": "x".repeat(1000)})).await.ok();
    }
    register(admin, "prod", 0).await.ok();
    assert_eq!(dev.get("/quotas").await.ok(), json!({"items": [quota_of(&server, "dev").await]}));

    server.run(&["quota", "set", "default", "--namespace", "dev"]).await.ok();
    register(&dev, "dev", 1000).await.ok();
    assert!(!has_alert(&server, "quota_low").await);
}

async fn history_and_tickets_count_and_give_their_bytes_back(backing: Backing) {
    let mut server = start(&backing).await;
    let admin = server.admin.clone();
    admin.put("/quotas/default", json!({"limit": "1MiB"})).await.ok();
    admin.put("/stock/shoes", json!({"total": 1000})).await.ok();
    admin.put("/stock/shoes/barred/eve", Value::Null).await.ok();
    register(&admin, "default", 0).await.ok();
    admin.put("/services/a/instances/0/settings", json!({"isolated": true})).await.ok();
    for _ in 0..10 {
        put_config(&admin, "a", 100).await.ok();
    }
    put_config(&admin, "a", 100).await.problem(429);
    let take = async |buyer: u32| admin.post("/stock/shoes/take", json!({"buyer": buyer.to_string()})).await.status;
    let mut sold = 0;
    while take(sold).await == 200 {
        sold += 1;
    }
    assert_eq!([take(0).await, take(sold).await], [200, 429]);

    let counted = quota_of(&server, "default").await;
    server.restart().await;
    assert_eq!(quota_of(&server, "default").await, counted);

    admin.delete("/configs/a").await.ok();
    put_config(&admin, "b", 100).await.problem(429);
    admin.put("/switches/a?purge=true", json!({"degraded": true})).await.problem(400);
    admin.delete("/configs/a?purge=true&revert_after=1h").await.problem(400);
    server.run(&["config", "delete", "a", "--purge"]).await.ok();
    assert_eq!(admin.get("/configs/a/history").await.ok()["items"].as_array().unwrap().len(), 1);
    admin.delete("/stock/shoes").await.ok();
    admin.put("/services/a/instances/0/settings", json!({"isolated": false})).await.ok();
    admin.delete("/services/a/instances/0").await.ok();
    eventually("only the deletion is left", async || {
        let quota = quota_of(&server, "default").await;
        quota["used"] == quota["documents"] && quota["used"].as_u64() < Some(1024)
    })
    .await;
}

async fn all_namespaces_together_stay_under_the_total(backing: Backing) {
    let server = start(&backing).await;
    let admin = &server.admin;
    admin.put("/quotas", json!({"limit": "500TiB"})).await.problem(400);
    assert!(server.run(&["quota", "set", "8MiB", "--total"]).await.ok().contains("of its own has 4 MiB"));
    admin.put("/quotas/a", json!({"limit": "9MiB"})).await.problem(400);
    for (namespace, versions) in [("a", 3), ("b", 3), ("c", 2)] {
        for _ in 0..versions {
            put_config(admin, &format!("x?namespace={namespace}"), 1020).await.ok();
        }
    }
    assert!(put_config(admin, "x?namespace=c", 100).await.problem(429).to_string().contains("all namespaces together"));
    put_config(admin, "x?namespace=small", 100).await.ok();
    assert!(has_alert(&server, "store_full").await);
}

async fn saved_counts_stay_within_the_quota_and_are_saved_once_there_is_room(backing: Backing) {
    let mut server = start(&backing).await;
    let admin = server.admin.clone();
    admin.put("/quotas/default", json!({"limit": "16KiB"})).await.ok();
    let rule = json!({"kind": "rate", "resource": "sms", "limit": 1, "per": "1d", "per_key": true});
    admin.put("/rules/sms", rule).await.ok();
    eventually("the rule has an owner", async || admin.get("/limits").await.text().contains("\"sms\"")).await;
    let check = async |user: u32| admin.post("/check", json!({"resource": "sms", "key": format!("{user:0200}")})).await;
    let saved = async || quota_of(&server, "default").await["counters"].as_u64().unwrap();
    check(0).await.ok();
    eventually("the first count is saved", async || saved().await > 0).await;
    for user in 1..200 {
        check(user).await.ok();
    }
    eventually("a save is refused", async || admin.metric("floodwall_quota_refusals_total").await > 0.0).await;
    assert!(saved().await < 18 << 10 && check(199).await.status == 429);

    admin.put("/quotas/default", json!({"limit": "default"})).await.ok();
    eventually("all counts are saved", async || saved().await > 200 * 200).await;
    server.restart().await;
    eventually("the rule has an owner", async || admin.get("/limits").await.text().contains("\"sms\"")).await;
    assert_eq!(check(199).await.status, 429);
}

async fn what_an_abort_or_a_revert_will_write_counts_from_the_start(backing: Backing) {
    let server = start(&backing).await;
    let admin = &server.admin;
    admin.put("/quotas/default", json!({"limit": "1MiB"})).await.ok();
    // With a full history, a short version takes no more than the one that it pushes out.
    for _ in 0..50 {
        put_config(admin, "a", 1).await.ok();
    }
    put_config(admin, "a", 400).await.ok();
    put_config(admin, "a?rollout_percent=1", 0).await.ok();
    put_config(admin, "b", 400).await.problem(429);
    admin.post("/configs/a/abort", Value::Null).await.ok();
    put_config(admin, "a?rollout_percent=1", 0).await.problem(429);
    put_config(admin, "a?revert_after=1s", 0).await.problem(429);
    put_config(admin, "a", 0).await.ok();
    assert!(quota_of(&server, "default").await["used"].as_u64() < Some(1 << 20));
}

#[tokio::test]
async fn a_clean_stop_saves_the_counts_of_a_namespace_past_its_quota() {
    let mut server = start(&Backing::Embedded).await;
    let admin = server.admin.clone();
    let rule = json!({"kind": "rate", "resource": "sms", "limit": 1, "per": "1d", "per_key": true});
    admin.put("/rules/sms", rule).await.ok();
    admin.put("/quotas/default", json!({"limit": "0B"})).await.ok();
    for status in [200, 429] {
        eventually("the rule has an owner", async || admin.get("/limits").await.text().contains("\"sms\"")).await;
        assert_eq!(admin.post("/check", json!({"resource": "sms", "key": "a"})).await.status, status);
        server.stop().await;
        server.restart().await;
    }
}

#[tokio::test]
async fn an_incident_can_be_handled_far_past_a_lowered_quota() {
    let server = start(&Backing::Embedded).await;
    let admin = &server.admin;
    put_config(admin, "a", 500).await.ok();
    admin.put("/plans/p", json!({"switches": {"a": {"degraded": false}}})).await.ok();
    admin.put("/quotas/default", json!({"limit": "100"})).await.problem(400);
    admin.put("/quotas/default", json!({"limit": "100KiB"})).await.ok();
    admin.put("/switches/a", json!({"degraded": true})).await.ok();
    admin.post("/plans/p/apply", Value::Null).await.ok();
    put_config(admin, "b", 1).await.problem(429);

    let switch = json!({"degraded": true, "description": "x".repeat(1000)});
    let mut made = 0;
    while admin.put(&format!("/switches/{made}"), switch.clone()).await.status == 200 {
        made += 1;
        assert!(made < 200);
    }
    admin.post("/plans/p/undo", Value::Null).await.ok();
}

#[tokio::test]
async fn a_file_that_does_not_fit_the_quota_is_refused_whole() {
    let server = start(&Backing::Embedded).await;
    server.admin.put("/quotas/default", json!({"limit": "100KiB"})).await.ok();
    let apply = async |count| {
        let switches: String = (0..count).map(|number| format!(" s{number}: {{degraded: true}}\n")).collect();
        Reply::to(server.admin.request(Method::POST, "/apply").body(format!("switches:\n{switches}"))).await
    };
    apply(150).await.problem(429);
    assert_eq!(quota_of(&server, "default").await["used"], 0);
    apply(120).await.ok();
}

#[tokio::test]
async fn the_default_quotas_follow_the_servers_memory() {
    let capped = ["sh", "-c", "ulimit -d 786432 && exec \"$0\" \"$@\""];
    let server = launch(&Backing::Embedded).env("TOKIO_WORKER_THREADS", "2").through(&capped).start().await;
    let total = server.admin.get("/quotas").await.ok()["total"].take();
    assert_eq!(total, json!({"used": 0, "limit": 256 << 20, "namespace_default": 128 << 20}));
}

#[tokio::test]
#[ignore = "needs unshare"]
async fn on_a_full_volume_deletes_backups_toggles_and_restarts_work() {
    let volume = Volume::of(64).await;
    let data_dir = volume.path("data");
    let mut server = launch(&Backing::Embedded).env("FLOODWALL_DATA_DIR", data_dir.to_str().unwrap()).start().await;
    let admin = server.admin.clone();
    // Something else takes most of it, so that no quota comes first.
    std::fs::write(volume.path("log"), vec![0; 36 << 20]).unwrap();
    let mut stored = 0;
    while put_config(&admin, &stored.to_string(), 300).await.status == 200 {
        stored += 1;
    }
    assert!(put_config(&admin, "more", 300).await.problem(503).to_string().contains("the store is full"));
    assert!(stored > 10 && has_alert(&server, "store_full").await);

    // And then every last byte.
    drop(std::io::copy(&mut std::io::repeat(0), &mut File::create(volume.path("more log")).unwrap()));
    admin.put("/switches/a", json!({"degraded": true})).await.ok();
    server.run(&["backup", server.process.folder().join("backup").to_str().unwrap()]).await.ok();
    server.process.kill();
    drop(std::io::copy(&mut std::io::repeat(0), &mut File::create(volume.path("yet more")).unwrap()));
    server.restart().await;
    assert_eq!(admin.get("/switches/a").await.ok()["degraded"], true);
    admin.post("/ids", Value::Null).await.ok();

    for name in 0..stored {
        admin.delete(&format!("/configs/{name}?purge=true")).await.ok();
    }
    eventually("the deletes have made space", async || put_config(&admin, "more", 300).await.status == 200).await;
}
