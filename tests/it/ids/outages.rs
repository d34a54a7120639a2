//! A store that goes away, and one that comes back older.

use std::process::Command;

use chrono::{DateTime, TimeDelta, Utc};
use floodwall_harness::{Backing, Output, Signal, eventually, on_both_stores};
use floodwall_idgen::{LONGEST_WINDOW, Preset, block_claims};
use floodwall_store::{EtcdConfig, Store, Txn};
use serde_json::{Value, json};

use super::{assert_rising, has_alert, ids_in, take, taken_machines, until_status};
use crate::{launch, sdk, start};

on_both_stores!(a_restore_blocks_claims_on_every_generator_until_old_reservations_have_passed);

fn time_in(id: i64) -> DateTime<Utc> {
    Preset::Default.layout().decode(id).unwrap().time
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn with_the_store_down_ids_flow_until_the_reservation_ends() {
    let mut backing = Backing::etcd().await;
    // The second server takes the last machine ID, and so reserves only as far ahead as it is old.
    let start_on_two = || launch(&backing).env("FLOODWALL_ID_LAYOUT", "machine_bits=1,sequence_bits=21").start();
    let (first, mut server) = (start_on_two().await, start_on_two().await);
    let Backing::Etcd(etcd) = &mut backing else { unreachable!() };
    etcd.members[0].kill();
    let until = taken_machines(&server.admin, "default").await[1]["reserved_until"].clone();
    let (until, mut ids): (DateTime<Utc>, _) = (serde_json::from_value(until).unwrap(), Vec::new());
    eventually("IDs are refused", async || {
        let reply = server.admin.post("/ids", Value::Null).await;
        ids.extend((reply.status == 200).then(|| ids_in(&reply.json())[0]));
        reply.status == 503
    })
    .await;
    assert!(Utc::now() >= until && time_in(*ids.last().unwrap()) <= until);
    assert!(time_in(take(&first.admin, "").await[0]) > until);

    etcd.members[0].respawn(|_| {});
    ids.extend(ids_in(&until_status(&server.admin, 200).await.ok()));
    assert_rising(&ids);

    // A reservation dies with its process, so without the store a new one does not serve at all.
    etcd.members[0].kill();
    server.process.respawn(|_| {});
    assert!(!server.process.wait().await.success());
}

async fn a_restore_blocks_claims_on_every_generator_until_old_reservations_have_passed(backing: Backing) {
    let mut server = start(&backing).await;
    server.stop().await;
    let store = match &backing {
        Backing::Embedded => Store::embedded(&server.process.folder().join("floodwall-data")).await,
        Backing::Etcd(etcd) => Store::etcd(EtcdConfig::new(etcd.urls.clone())).await,
    };
    // As if the restore had been nearly five minutes ago.
    let (store, blocked_until) = (store.unwrap(), Utc::now() + TimeDelta::seconds(6));
    store.txn(Txn::new([], [block_claims(blocked_until - LONGEST_WINDOW)])).await.unwrap();
    store.close().await.unwrap();
    drop(store);

    server.restart().await;
    server.admin.put("/generators/not-in-the-backup", json!({})).await.ok();
    for generator in ["default", "not-in-the-backup"] {
        let reply = server.admin.post(&format!("/ids?generator={generator}"), Value::Null).await;
        if Utc::now() < blocked_until {
            assert!(reply.problem(503)["detail"].as_str().unwrap().contains("restored"));
        }
    }
    assert!(time_in(ids_in(&until_status(&server.admin, 200).await.ok())[0]) > blocked_until);
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn running_servers_notice_that_etcd_has_gone_back_and_block_claims() {
    let mut backing = Backing::etcd().await;
    let server = start(&backing).await;
    let Backing::Etcd(etcd) = &mut backing else { unreachable!() };
    let member = &mut etcd.members[0];
    let (data, backup) = (member.folder().join("data"), member.folder().join("backup"));
    let mut copy = Command::new("cp");
    copy.arg("-a").args([&data, &backup]);
    member.signal(Signal::STOP);
    Output::of(copy).await.ok();
    member.signal(Signal::CONT);

    let client = sdk([&server.url]).connect().await.unwrap();
    let unknown_to_the_backup = client.ids().local().await.unwrap();
    for later_change in 0..50 {
        server.admin.post("/tokens", json!({"name": format!("t{later_change}"), "role": "viewer"})).await.ok();
    }
    member.kill();
    std::fs::remove_dir_all(&data).unwrap();
    std::fs::rename(backup, data).unwrap();
    member.respawn(|_| {});

    eventually("claims are blocked", async || {
        server.admin.get("/generators/default/machines").await.ok()["blocked_until"].is_string()
    })
    .await;
    // What was granted stays good, since the block outlasts it.
    unknown_to_the_backup.next().await.unwrap();
    take(&server.admin, "").await;
    let newcomer = sdk([&server.url]).connect().await.unwrap().ids().local().await.unwrap();
    assert_eq!(newcomer.try_next(), None);
    server.admin.put("/generators/new", json!({})).await.ok();
    let refusal = server.admin.post("/ids?generator=new", Value::Null).await.problem(503);
    assert!(refusal["detail"].as_str().unwrap().contains("restored"), "{refusal}");
    assert!(has_alert(&server.admin, "ids_refused").await);
    assert!(has_alert(&server.admin, "store_restored").await);
}
