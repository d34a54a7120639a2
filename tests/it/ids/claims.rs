//! Machine IDs: who gets one, and what happens when it is lost.

use std::collections::BTreeSet;

use chrono::{DateTime, TimeDelta, Utc};
use floodwall_client::{Client, ErrorKind};
use floodwall_harness::{ADMIN_TOKEN, Backing, eventually, on_both_stores};
use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};

use super::{assert_distinct, assert_rising, has_alert, take, taken_machines};
use crate::{launch, sdk, start};

on_both_stores!(
    fifty_issuers_that_look_alike_and_start_at_once_get_fifty_machine_ids,
    two_thousand_clean_restarts_under_new_names_all_get_a_machine_id,
    applications_cannot_take_the_machine_ids_of_servers,
    a_server_and_an_application_reserve_the_whole_window_as_they_start,
);

async fn fifty_issuers_that_look_alike_and_start_at_once_get_fifty_machine_ids(backing: Backing) {
    // 56 for applications, so that many want the same one.
    let server = launch(&backing).env("FLOODWALL_ID_LAYOUT", "machine_bits=6").start().await;
    let clients = join_all((0..50).map(async |_| sdk([&server.url]).id("twin").connect().await.unwrap())).await;
    let issuers = join_all(clients.iter().map(async |client| client.ids().local().await.unwrap())).await;
    let ids = join_all(issuers.iter().map(async |issuer| issuer.batch(1000).await.unwrap())).await.concat();
    let machines: BTreeSet<_> = ids.iter().map(|id| issuers[0].layout().decode(*id).unwrap().machine).collect();
    assert_eq!((machines.len(), taken_machines(&server.admin, "default").await.len()), (50, 51));
    assert_distinct(ids);
}

async fn two_thousand_clean_restarts_under_new_names_all_get_a_machine_id(backing: Backing) {
    let server = start(&backing).await;
    let one_life = async |life: u32| {
        let builder = Client::builder(format!("job-{life}")).servers([&server.url]).token(ADMIN_TOKEN).no_cache();
        let client = builder.connect().await.unwrap();
        let ids = client.ids().local().await.unwrap().batch(50).await.unwrap();
        client.close().await;
        ids
    };
    assert_distinct(stream::iter(0..2000).map(one_life).buffer_unordered(16).concat().await);
    eventually("only the server's is taken", async || taken_machines(&server.admin, "default").await.len() == 1).await;
}

async fn applications_cannot_take_the_machine_ids_of_servers(backing: Backing) {
    let server = start(&backing).await;
    server.admin.put("/generators/tiny", json!({"machine_bits": 2})).await.ok();
    let clients = join_all((0..4).map(async |_| sdk([&server.url]).connect().await.unwrap())).await;
    for client in &clients[..3] {
        client.generator("tiny").local().await.unwrap();
    }
    let refusal = clients[3].generator("tiny").local().await.unwrap_err();
    assert!(refusal.kind == ErrorKind::Unavailable && refusal.detail.contains("no machine ID"), "{refusal}");
    take(&server.admin, "?generator=tiny").await;

    let machines = server.admin.get("/generators/tiny/machines").await.ok();
    assert_eq!([&machines["total"], &machines["kept_for_servers"], &machines["free"]], [4, 1, 0]);
    assert_eq!([&machines["items"][0]["kind"], &machines["items"][1]["kind"]], ["server", "sdk"]);
    assert!(has_alert(&server.admin, "machine_ids_low").await);
    let table = server.run(&["generator", "machines", "tiny"]).await.ok();
    assert_eq!(table.lines().filter(|line| line.contains("held") && line.contains("test@")).count(), 3, "{table}");

    clients[0].close().await;
    eventually("the fourth gets the freed one", async || clients[3].generator("tiny").local().await.is_ok()).await;
}

fn has_whole_window(taken: &&Value) -> bool {
    let until: DateTime<Utc> = serde_json::from_value(taken["reserved_until"].clone()).unwrap();
    until - Utc::now() > TimeDelta::minutes(3)
}

async fn a_server_and_an_application_reserve_the_whole_window_as_they_start(backing: Backing) {
    let server = start(&backing).await;
    let _local = sdk([&server.url]).connect().await.unwrap().ids().local().await.unwrap();
    assert_eq!(taken_machines(&server.admin, "default").await.iter().filter(has_whole_window).count(), 2);
}

#[tokio::test]
async fn a_server_in_a_crash_loop_ties_up_three_machine_ids_for_the_whole_window() {
    let mut server = start(&Backing::Embedded).await;
    for _ in 0..8 {
        server.restart().await;
    }
    let taken = taken_machines(&server.admin, "default").await;
    assert_eq!(taken.iter().filter(has_whole_window).count(), 3, "{taken:?}");
    assert_eq!(taken.iter().filter(|taken| taken["state"] == "held").count(), 1, "{taken:?}");
}

#[tokio::test]
async fn a_crash_leaves_its_machine_id_reserved_and_a_clean_stop_frees_it() {
    let mut server = start(&Backing::Embedded).await;
    let crashed = taken_machines(&server.admin, "default").await[0]["machine"].clone();
    server.restart().await;
    server.stop().await;
    server.restart().await;
    let taken = taken_machines(&server.admin, "default").await;
    assert!(taken.len() == 2 && taken.iter().any(|taken| taken["machine"] == crashed), "{taken:?}");
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_busy_issuer_outlives_its_lease_and_replaces_a_lost_claim() {
    let backing = Backing::etcd().await;
    let Backing::Etcd(etcd) = &backing else { unreachable!() };
    let (server, mut etcd) = (start(&backing).await, etcd_client::Client::connect(&etcd.urls, None).await.unwrap());
    let mut ids = take(&server.admin, "").await;
    let machine_in = |id: &i64| id >> 12 & 1023;
    let first = machine_in(&ids[0]);

    let holder = format!("/floodwall/ids/holders/default/{first}");
    let lease = etcd.get(&*holder, None).await.unwrap().kvs()[0].lease();
    etcd.lease_revoke(lease).await.unwrap();
    eventually("it holds the same machine ID again", async || {
        ids.extend(take(&server.admin, "?count=100").await);
        etcd.get(&*holder, None).await.unwrap().count() == 1
    })
    .await;

    let reservation = format!("/floodwall/ids/reservations/default/{first}");
    let stored = etcd.get(&*reservation, None).await.unwrap();
    let mut stolen: serde_json::Value = serde_json::from_slice(stored.kvs()[0].value()).unwrap();
    stolen["holder"] = "someone else".into();
    etcd.put(reservation, stolen.to_string(), None).await.unwrap();
    eventually("it issues under another", async || {
        ids.extend(take(&server.admin, "?count=100").await);
        ids.last().map(machine_in) != Some(first)
    })
    .await;
    assert_rising(&ids);
}
