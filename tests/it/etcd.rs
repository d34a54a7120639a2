//! etcd as it is installed: nobody compacts it, it has a quota, and it may have users and learners.

use std::process::Command;
use std::time::Duration;

use floodwall_harness::{Backing, Certificates, Etcd, Reply, Server, eventually, stays};
use futures_util::future::join_all;
use reqwest::Method;
use serde_json::{Value, json};

use crate::backup::has_alert;
use crate::{launch, start};

const QUOTA: &str = "--quota-backend-bytes=33554432";

fn etcd_of(backing: &Backing) -> &Etcd {
    let Backing::Etcd(etcd) = backing else { unreachable!() };
    etcd
}

/// Overwrites one instance, which leaves nothing but history.
async fn churn(server: &Server) -> Reply {
    let metadata = json!({"a": fastrand::alphanumeric().to_string().repeat(16_000)});
    server.admin.put("/services/a/instances/a", json!({"address": "127.0.0.1:1", "metadata": metadata})).await
}

async fn is_compacted(etcd: &Etcd) -> bool {
    etcd.try_call("kv/range", json!({"key": "AA==", "revision": 1})).await.text().contains("compacted")
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn an_etcd_of_floodwall_stores_alone_is_compacted_before_it_fills() {
    let backing = Backing::Etcd(Etcd::start(1, &[QUOTA]).await);
    let (server, _neighbour) =
        (start(&backing).await, launch(&backing).env("FLOODWALL_ETCD_PREFIX", "/b").start().await);
    // Half as much again as its quota. A refusal is in order while a compaction catches up; etcd's alarm is not.
    let writing = async || {
        for _ in 0..750 {
            eventually("the write is taken", async || churn(&server).await.status == 200).await;
        }
    };
    join_all((0..4).map(|_| writing())).await;
    assert!(is_compacted(etcd_of(&backing)).await);
    assert_eq!(server.admin.metric("floodwall_store_loads_total").await, 1.0);
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn an_etcd_with_other_programs_keys_is_left_alone_and_the_alert_comes_before_its_quota() {
    let backing = Backing::Etcd(Etcd::start(1, &[QUOTA]).await);
    let (etcd, server) = (etcd_of(&backing), start(&backing).await);
    etcd.call("kv/put", json!({"key": "dGhlaXJz"})).await;
    assert!(!has_alert(&server, "store_full").await);
    while !has_alert(&server, "store_full").await {
        for reply in join_all((0..20).map(|_| churn(&server))).await {
            assert_eq!(reply.status, 200, "{}", reply.text());
        }
    }
    assert!(server.admin.get("/alerts").await.text().contains("--auto-compaction-retention"));
    server.admin.put("/switches/a", json!({"degraded": true})).await.ok();
    assert!(!is_compacted(etcd).await);
}

async fn a_server_starts_on_a_full_etcd(program: &str) {
    let backing =
        Backing::Etcd(Etcd::start_with(1, &["--quota-backend-bytes=4194304"], || Command::new(program)).await);
    let (etcd, mut server) = (etcd_of(&backing), start(&backing).await);
    server.admin.put("/switches/a", json!({"degraded": true})).await.ok();
    server.stop().await;
    etcd.fill().await;

    let server = start(&backing).await;
    assert_eq!(server.admin.get("/switches/a").await.ok()["degraded"], true);
    assert!(server.admin.get("/alerts").await.text().contains("alarm disarm"));
    server.admin.put("/switches/a", json!({"degraded": false})).await.problem(503);
    server.run(&["backup", server.process.folder().join("backup").to_str().unwrap()]).await.ok();

    etcd.make_space().await;
    eventually("it takes part again", async || {
        server.admin.put("/switches/a", json!({"degraded": false})).await.status == 200
            && server.admin.post("/ids", Value::Null).await.status == 200
            && server.admin.metric("floodwall_leader").await == 1.0
            && !has_alert(&server, "store_full").await
    })
    .await;
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_server_starts_and_serves_reads_on_a_full_etcd() {
    tokio::join!(a_server_starts_on_a_full_etcd("etcd"), a_server_starts_on_a_full_etcd("etcd-old"));
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn only_an_old_etcd_is_listed_again_after_a_compaction() {
    for (program, loads) in [("etcd", 1.0), ("etcd-old", 2.0)] {
        let backing = Backing::Etcd(Etcd::start_with(1, &[], || Command::new(program)).await);
        let server = start(&backing).await;
        server.admin.put("/switches/a", json!({"degraded": true})).await.ok();
        etcd_of(&backing).compact().await;
        let has_listed = async || server.admin.metric("floodwall_store_loads_total").await == loads;
        eventually("it has listed", has_listed).await;
        stays(Duration::from_secs(3), "it lists no more", has_listed).await;
    }
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_user_may_be_given_before_auth_is_enabled_and_each_expiry_takes_one_sign_in() {
    let keys = Certificates::default();
    let jwt = format!("--auth-token=jwt,priv-key={},sign-method=HS256,ttl=3s", keys.key());
    let backing = Backing::Etcd(Etcd::start(1, &[&jwt, "--bcrypt-cost=4"]).await);
    let user = launch(&backing).env("FLOODWALL_ETCD_USER", "root").env("FLOODWALL_ETCD_PASSWORD", "secret");
    let (etcd, server) = (etcd_of(&backing), user.start().await);
    etcd.call("auth/user/add", json!({"name": "root", "password": "secret"})).await;
    etcd.call("auth/user/grant", json!({"user": "root", "role": "root"})).await;
    etcd.call("auth/enable", json!({})).await;
    let instance = |n| format!("/services/a/instances/{n}");
    for n in 0..50 {
        server.admin.put(&instance(n), json!({"address": "127.0.0.1:1", "ttl": "5m"})).await.ok();
    }

    let sign_ins = async || etcd.metric(r#"grpc_server_started_total{grpc_method="Authenticate""#).await;
    let (before, started) = (sign_ins().await, std::time::Instant::now());
    eventually("the token has expired twice", async || {
        let heartbeat = |n| Reply::to(server.admin.request(Method::PUT, &format!("{}/heartbeat", instance(n))));
        join_all((0..50).map(heartbeat)).await.iter().for_each(|reply| drop(reply.ok()));
        sign_ins().await >= before + 2.0
    })
    .await;
    // A token's end is rounded down to a second.
    assert!(sign_ins().await - before <= 1.0 + started.elapsed().as_secs_f64() / 2.0);
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_learner_among_the_endpoints_is_passed_over() {
    let mut etcd = Etcd::start(1, &[]).await;
    etcd.add_learner().await;
    etcd.urls.reverse();
    start(&Backing::Etcd(etcd)).await.admin.put("/switches/a", json!({"degraded": true})).await.ok();
}
