//! Named generators and their layouts.

use floodwall_harness::{Backing, on_both_stores};
use futures_util::future::join_all;
use serde_json::{Value, json};

use super::{assert_rising, take};
use crate::{launch, sdk, start};

on_both_stores!(a_layout_is_stored_once, a_server_with_another_layout_refuses_to_start);

async fn a_layout_is_stored_once(backing: Backing) {
    let mut server = start(&backing).await;
    let rivals = (1..=8).map(|bits| server.admin.put("/generators/orders", json!({"sequence_bits": bits})));
    let replies = join_all(rivals).await;
    let mut statuses: Vec<_> = replies.iter().map(|reply| reply.status).collect();
    statuses.sort_unstable();
    assert_eq!(statuses, [201, 409, 409, 409, 409, 409, 409, 409]);

    server.restart().await;
    let made = replies.iter().find(|reply| reply.status == 201).unwrap().json();
    let again = server.admin.put("/generators/orders", json!({"sequence_bits": made["sequence_bits"]})).await;
    assert_eq!((again.status, again.json()), (200, made));
    server.admin.delete("/generators/orders").await.problem(405);
    assert_eq!(server.admin.get("/audit?action=generator").await.ok()["items"].as_array().unwrap().len(), 1);
}

async fn a_server_with_another_layout_refuses_to_start(backing: Backing) {
    let mut server = launch(&backing).env("FLOODWALL_ID_LAYOUT", "twitter").start().await;
    server.process.respawn(|command| _ = command.env("FLOODWALL_ID_LAYOUT", "default"));
    assert!(!server.process.wait().await.success());
    let last_line = server.process.log().lines().last().unwrap().to_owned();
    assert!(last_line.contains("--id-layout") && last_line.contains("epoch=2010-11-04T01:42:54.657Z"), "{last_line}");

    server.process.respawn(|command| _ = command.env_remove("FLOODWALL_ID_LAYOUT"));
    server.wait_until_ready().await;
    assert_eq!(server.admin.get("/generators/default").await.ok()["epoch"], "2010-11-04T01:42:54.657Z");
}

#[tokio::test]
async fn javascript_ids_fit_53_bits_and_a_long_batch_waits_for_the_clock() {
    let server = start(&Backing::Embedded).await;
    let shown = server.run(&["generator", "create", "web", "--layout", "javascript"]).await.ok();
    assert!(shown.contains("last date      2093-01-19T03:14:07Z") && shown.contains("peak rate      32768"), "{shown}");
    assert_eq!(server.run(&["generator", "list"]).await.ok().lines().count(), 3);
    let ids = take(&server.admin, "?generator=web&count=100000").await;
    assert_rising(&ids);
    assert!(ids[99_999] < 1 << 53);
    assert_eq!(server.admin.metric("floodwall_ids_waits_total{generator=\"web\"}").await, 1.0);
}

#[tokio::test]
async fn a_count_that_would_take_minutes_is_refused_at_once() {
    let server = start(&Backing::Embedded).await;
    server.admin.put("/generators/slow", json!({"tick": "1s", "sequence_bits": 4})).await.ok();
    let refusal = server.admin.post("/ids?generator=slow&count=5000", Value::Null).await.problem(400);
    assert_eq!(refusal["detail"], "count: is 5000, and must be from 1 to 64");
}

#[tokio::test]
async fn every_id_is_above_the_floor() {
    let server = start(&Backing::Embedded).await;
    let client = sdk([&server.url]).connect().await.unwrap();
    for floor in [1_000_000, 2_000_000_000_000_000_000, 9_000_000_000_000_000_000_i64] {
        let name = floor.to_string();
        server.run(&["generator", "create", &name, "--layout", &format!("floor={floor}")]).await.ok();
        assert_eq!(server.admin.put(&format!("/generators/{name}"), json!({"floor": name})).await.ok()["floor"], name);
        assert!(take(&server.admin, &format!("?generator={name}")).await[0] > floor);
        assert!(client.generator(&name).local().await.unwrap().next().await.unwrap() > floor);
    }
}

#[tokio::test]
async fn a_tag_travels_in_the_id() {
    let server = start(&Backing::Embedded).await;
    server.admin.put("/generators/orders", json!({"tag_bits": 4, "machine_bits": 6})).await.ok();
    let orders = sdk([&server.url]).connect().await.unwrap().generator("orders");
    let local = orders.local().await.unwrap();
    for id in [
        take(&server.admin, "?generator=orders&tag=9").await[0],
        server.run(&["id", "-g", "orders", "--tag", "9"]).await.ok().trim().parse().unwrap(),
        orders.tagged(9).prefetch(10).await.unwrap().next().await.unwrap(),
        local.tagged(9).unwrap().next().await.unwrap(),
    ] {
        assert_eq!(server.admin.get(&format!("/ids/{id}?generator=orders")).await.ok()["tag"], 9);
    }
    assert_eq!(local.tagged(16).unwrap_err().field.as_deref(), Some("tag"));
}

#[tokio::test]
async fn a_generators_name_stays_text() {
    let server = start(&Backing::Embedded).await;
    let name = "a/\"b\\ 结";
    server.run(&["generator", "create", name]).await.ok();
    server.run(&["id", "--generator", name]).await.ok();
    assert_eq!(server.admin.metric(r#"floodwall_ids_issued_total{generator="a/\"b\\ 结"}"#).await, 1.0);
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_generator_works_on_every_server_at_once() {
    let backing = Backing::etcd().await;
    let (first, second) = (start(&backing).await, start(&backing).await);
    for name in 0..20 {
        first.admin.put(&format!("/generators/{name}"), json!({})).await.ok();
        take(&second.admin, &format!("?generator={name}")).await;
    }
}
