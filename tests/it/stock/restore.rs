//! A restore forgets tickets, so it freezes stock until an operator has counted.

use std::time::Duration;

use floodwall_harness::{Backing, eventually, on_both_stores, stays};
use serde_json::json;

use super::{act, offer, shoes, take};
use crate::{on_store, start};

on_both_stores!(restored_stock_sells_nothing_until_it_is_recounted);

async fn restored_stock_sells_nothing_until_it_is_recounted(backing: Backing) {
    let mut server = start(&backing).await;
    offer(&server, json!({"total": 4, "hold": "1h"})).await;
    take(&server, "ann").await.unwrap();
    let backup = server.process.folder().join("backup");
    let backup = backup.to_str().unwrap();
    server.run(&["backup", backup]).await.ok();
    take(&server, "bob").await.unwrap();
    take(&server, "cy").await.unwrap();
    server.stop().await;
    on_store(&server, &backing, &["restore", backup, "--replace"]).await.ok();
    server.restart().await;

    assert!(act(&server, "take", "dee").await.problem(503)["detail"].as_str().unwrap().contains("recount"));
    assert_eq!(take(&server, "ann").await, Some(1));
    assert_eq!(offer(&server, json!({"total": 5})).await["frozen"], true, "a plain edit confirms nothing");
    assert!(server.admin.get("/alerts").await.text().contains("stock_frozen"));
    server.admin.put("/stock/hats", json!({"total": 1})).await.ok();
    server.admin.post("/stock/hats/take", json!({"buyer": "dee"})).await.ok();

    server.run(&["stock", "recount", "shoes", "--left", "1", "--last-ticket", "7"]).await.ok();
    assert_eq!([take(&server, "dee").await, take(&server, "eve").await], [Some(8), None]);
    assert!(!server.admin.get("/alerts").await.text().contains("stock_frozen"));
    server.admin.post("/stock/shoes/recount", json!({"left": 1})).await.problem(409);
}

#[tokio::test]
async fn a_restored_hold_waits_for_the_recount_and_then_runs_afresh() {
    let mut server = start(&Backing::Embedded).await;
    offer(&server, json!({"total": 1, "hold": "3s"})).await;
    let expires = act(&server, "take", "ann").await.ok()["expires"].take();
    let backup = server.process.folder().join("backup");
    let backup = backup.to_str().unwrap();
    server.run(&["backup", backup]).await.ok();
    server.stop().await;
    on_store(&server, &Backing::Embedded, &["restore", backup, "--replace"]).await.ok();
    server.restart().await;

    stays(Duration::from_millis(3500), "it may have been paid for", async || shoes(&server).await["held"] == 1).await;
    server.admin.post("/stock/shoes/recount", json!({"left": 0})).await.ok();
    assert_ne!(server.admin.get("/stock/shoes/buyers/ann").await.ok()["expires"], expires);
    eventually("it lapses", async || shoes(&server).await["left"] == 1).await;
}
