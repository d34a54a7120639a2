//! Faults of servers, of etcd, and of the network between them.

use std::time::Duration;

use floodwall_harness::{Backing, Etcd, Proxy, Rest, Server, eventually, on_both_stores, stays};
use futures_util::future::join_all;
use serde_json::{Value, json};

use super::stream::Watch;
use super::{another, heartbeat, ids, listed, path, register, register_all, states};
use crate::{launch, start};

on_both_stores!(a_heartbeat_in_flight_does_not_outlive_a_deregistration, servers_that_restart_in_turn_lose_no_instance,);

async fn a_heartbeat_in_flight_does_not_outlive_a_deregistration(backing: Backing) {
    let (server, other) = (start(&backing).await, another(&backing).await);
    let (rest, beats) = (&server.admin, &other.as_ref().unwrap_or(&server).admin);
    let fleet = ids("i", 20);
    register_all(rest, &fleet, "3s").await;
    // Only a heartbeat that revives writes anything.
    eventually("all are suspect", async || states(rest).await.0 == 0).await;
    let mut watch = Watch::shop(&server.url, None).await;
    for id in &fleet {
        let path = path(id);
        let (before, deleted, after) = tokio::join!(heartbeat(beats, id), rest.delete(&path), heartbeat(beats, id));
        deleted.ok();
        assert!([before, after].iter().all(|status| [204, 404].contains(status)), "{before}, {after}");
    }
    while !watch.held.is_empty() {
        watch.next().await;
    }
    stays(Duration::from_secs(1), "it is empty", async || listed(rest, "").await.is_empty()).await;
    if let Backing::Etcd(etcd) = &backing {
        let mut client = etcd_client::Client::connect(&etcd.urls, None).await.unwrap();
        let all = etcd_client::GetOptions::new().with_prefix();
        assert_eq!(client.get("/floodwall/registry/instances/", Some(all)).await.unwrap().count(), 0);
    }
}

async fn beat_all(rest: &Rest, fleet: &[String]) {
    let statuses = join_all(fleet.iter().map(|id| heartbeat(rest, id))).await;
    assert!(statuses.iter().all(|status| *status == 204), "{statuses:?}");
}

async fn servers_that_restart_in_turn_lose_no_instance(backing: Backing) {
    let mut servers = vec![start(&backing).await];
    servers.extend(another(&backing).await.into_iter().chain(another(&backing).await));
    let fleet = ids("i", 100);
    register_all(&servers[0].admin, &fleet, "10s").await;
    for turn in 0..3 {
        let (restarting, watched) = (turn % servers.len(), (turn + 1) % servers.len());
        beat_all(&servers[watched].admin, &fleet).await;
        eventually("it lists all", async || states(&servers[watched].admin).await == (100, 0)).await;
        let mut watch = Watch::shop(&servers[watched].url, None).await;
        servers[restarting].stop().await;
        servers[restarting].restart().await;
        assert_eq!(Watch::shop(&servers[restarting].url, None).await.held.len(), 100);
        if restarting != watched {
            register(&servers[restarting].admin, "marker", "1m").await;
            while !watch.held.contains("marker") {
                assert_eq!(watch.next().await.removed, [""; 0]);
            }
            servers[restarting].admin.delete(&path("marker")).await.ok();
        }
    }
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn instances_outlive_the_loss_of_every_lease() {
    let backing = Backing::etcd().await;
    let (Backing::Etcd(etcd), server, fleet) = (&backing, start(&backing).await, ids("i", 20)) else { unreachable!() };
    register_all(&server.admin, &fleet, "30s").await;
    for lease in etcd.call("lease/leases", json!({})).await["leases"].as_array().unwrap() {
        etcd.call("lease/revoke", lease.clone()).await;
    }
    eventually("all are suspect", async || states(&server.admin).await == (0, 20)).await;
    beat_all(&server.admin, &fleet).await;
    assert_eq!(states(&server.admin).await, (20, 0));
}

async fn behind_proxy(backing: &Backing) -> (&Etcd, Proxy, Server) {
    let Backing::Etcd(etcd) = backing else { unreachable!() };
    let proxy = Proxy::to(&etcd.urls[0]).await;
    let server = launch(backing).env("FLOODWALL_ETCD", &proxy.url).start().await;
    (etcd, proxy, server)
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_server_that_missed_changes_and_a_compaction_catches_up() {
    let backing = Backing::etcd().await;
    let (server, (etcd, proxy, cut_off)) = (start(&backing).await, behind_proxy(&backing).await);
    let (old, new) = (ids("old", 100), ids("new", 900));
    register_all(&cut_off.admin, &old, "5m").await;
    let mut watch = Watch::shop(&cut_off.url, None).await;
    proxy.cut();
    for batch in new.chunks(100) {
        register_all(&server.admin, batch, "5m").await;
    }
    join_all(old.iter().map(async |id| server.admin.delete(&path(id)).await.ok())).await;
    etcd.compact().await;
    assert_eq!(listed(&cut_off.admin, "").await, old);
    assert_eq!(heartbeat(&cut_off.admin, "new000").await, 503);

    proxy.restore();
    assert!(watch.next().await.snapshot);
    assert_eq!(Vec::from_iter(watch.held), new);
    assert_eq!(listed(&cut_off.admin, "").await, new);
    let loads = async || cut_off.admin.metric("floodwall_store_loads_total").await;
    eventually("it has listed again", async || loads().await == 2.0).await;
    stays(Duration::from_secs(1), "it does not list over and over", async || loads().await == 2.0).await;
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_server_whose_traffic_to_etcd_is_dropped_serves_its_last_list_as_stale() {
    let backing = Backing::etcd().await;
    let (_, proxy, server) = behind_proxy(&backing).await;
    let rest = &server.admin;
    register(rest, "a", "5m").await;
    proxy.drop_silently();
    let is_stale = async || rest.get("/services/shop").await.header("floodwall-stale").is_some();
    eventually("replies are marked", is_stale).await;
    assert_eq!(states(rest).await, (1, 0));
    assert!(server.run(&["services", "shop"]).await.stderr.contains("may be out of date"));
    proxy.restore();
    eventually("they no longer are", async || !is_stale().await).await;
    assert_eq!(heartbeat(rest, "a").await, 204);
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn watches_and_renewals_outlive_etcds_auth_token() {
    let mut etcd = Etcd::start(1, &["--bcrypt-cost", "4", "--auth-token", "simple"]).await;
    etcd.call("auth/user/add", json!({"name": "root", "password": "secret"})).await;
    etcd.call("auth/role/add", json!({"name": "root"})).await;
    etcd.call("auth/user/grant", json!({"user": "root", "role": "root"})).await;
    etcd.call("auth/enable", json!({})).await;
    etcd.wait_until_healthy().await;
    let (urls, backing) = (etcd.urls.clone(), Backing::Etcd(etcd));
    let server = launch(&backing).env("FLOODWALL_ETCD_USER", "root").env("FLOODWALL_ETCD_PASSWORD", "secret");
    let server = server.start().await;
    register(&server.admin, "a", "1m").await;
    let mut watch = Watch::shop(&server.url, None).await;

    // Setting a password, even the same one, ends all of that user's tokens.
    let root = etcd_client::ConnectOptions::new().with_user("root", "secret");
    etcd_client::Client::connect(urls, Some(root)).await.unwrap().user_change_password("root", "secret").await.unwrap();
    server.admin.put(&format!("{}/heartbeat", path("a")), Value::Null).await.ok();
    register(&server.admin, "b", "1m").await;
    watch.next().await;
    assert_eq!(Vec::from_iter(watch.held), ["a", "b"]);
}

#[tokio::test]
async fn a_crash_loses_neither_a_new_registration_nor_one_that_replaces_it() {
    let mut server = crate::start(&Backing::Embedded).await;
    for _ in 0..2 {
        let registered = register(&server.admin, "a", "1m").await;
        server.restart().await;
        let beat = format!("{}/heartbeat?session={}", path("a"), registered["session"].as_str().unwrap());
        assert_eq!(server.admin.put(&beat, serde_json::Value::Null).await.status, 204);
    }
}
