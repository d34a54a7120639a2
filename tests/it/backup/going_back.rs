//! A store that goes back under running clients.

use std::collections::HashSet;
use std::time::Duration;

use floodwall_client::discovery::Announcement;
use floodwall_harness::{Backing, Server, eventually, on_both_stores, within};
use serde_json::{Value, json};

use super::{back_up, has_alert, restore};
use crate::{sdk, start};

on_both_stores!(running_clients_carry_on_after_a_restore);

async fn running_clients_carry_on_after_a_restore(backing: Backing) {
    let mut server = start(&backing).await;
    let file = back_up(&server, "backup").await;
    clients_carry_on(&mut server, false, async |server| restore(server, &backing, &file).await).await;
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn running_clients_carry_on_after_etcd_has_gone_back_and_an_alert_says_so() {
    let mut backing = Backing::etcd().await;
    let mut server = start(&backing).await;
    let Backing::Etcd(etcd) = &mut backing else { unreachable!() };
    etcd.save().await;
    wait_for_store(&server).await;
    assert!(!has_alert(&server, "store_restored").await, "a restart of etcd is no restore");
    clients_carry_on(&mut server, true, async |server| {
        etcd.go_back().await;
        eventually("the alert is raised", async || has_alert(server, "store_restored").await).await;
    })
    .await;
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_server_that_was_stopped_while_etcd_went_back_notices_too() {
    let mut backing = Backing::etcd().await;
    let mut server = start(&backing).await;
    let Backing::Etcd(etcd) = &mut backing else { unreachable!() };
    server.admin.put("/stock/shoes", json!({"total": 1})).await.ok();
    etcd.save().await;
    wait_for_store(&server).await;
    server.stop().await;
    etcd.go_back().await;
    server.restart().await;

    assert!(has_alert(&server, "store_restored").await);
    server.admin.post("/stock/shoes/take", json!({"buyer": "ann"})).await.problem(503);
    server.admin.post("/ids", Value::Null).await.problem(503);
}

async fn wait_for_store(server: &Server) {
    let write = async || server.admin.put("/switches/probe", json!({"degraded": false})).await.status < 300;
    eventually("the server can write", write).await;
}

/// `go_back` returns the store to how it is now, after a client has seen 200 more revisions.
async fn clients_carry_on(server: &mut Server, ids_pause: bool, go_back: impl AsyncFnOnce(&mut Server)) {
    let (admin, client) = (server.admin.clone(), sdk([&server.url]).connect().await.unwrap());
    let (forgotten, next) = (client.switch("forgotten").await.unwrap(), client.switch("next").await.unwrap());
    let (shop, issuer) = (client.service("shop").await.unwrap(), client.ids().local().await.unwrap());
    let announcement = Announcement::new("shop", "shop.invalid:80").ttl(Duration::from_secs(3));
    let _registration = client.register(announcement).await.unwrap();
    let mut newest = 0;
    for _ in 0..200 {
        newest = admin.put("/switches/forgotten", json!({"degraded": true})).await.ok()["revision"].as_u64().unwrap();
    }
    eventually("the client has it all", async || forgotten.is_degraded() && shop.instances().len() == 1).await;
    let mut ids = issuer.batch(1000).await.unwrap();
    ids.extend(client.ids().batch(1000).await.unwrap());

    go_back(server).await;

    wait_for_store(server).await;
    assert!(admin.put("/switches/next", json!({"degraded": true})).await.ok()["revision"].as_u64() > Some(newest));
    eventually("the client gets the next change", async || next.is_degraded() && !forgotten.is_degraded()).await;
    for (path, status) in [("switches/forgotten", 404), ("services/shop", 200), ("rules", 200)] {
        let poll = async || admin.get(&format!("/{path}?after={newest}&wait=50s")).await.status == status;
        within(Duration::from_secs(20), "a long poll from before does not hang", poll).await;
    }
    eventually("the instance has registered again", async || {
        admin.get("/services/shop").await.ok()["instances"][0]["state"] == "up"
            && shop.instances().revision().0 > newest
            && shop.instances().len() == 1
    })
    .await;

    // If the store has forgotten the issuer's claim, it gives out none until every old one must have run out.
    let newcomer = sdk([&server.url]).connect().await.unwrap();
    let new_issuer = newcomer.ids().local().await.unwrap();
    if ids_pause {
        assert_eq!(new_issuer.try_next(), None);
    } else {
        ids.extend(new_issuer.batch(1000).await.unwrap());
    }
    ids.extend(issuer.batch(1000).await.into_iter().chain(newcomer.ids().batch(1000).await).flatten());
    assert_eq!(ids.iter().collect::<HashSet<_>>().len(), ids.len());
}
