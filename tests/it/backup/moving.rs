//! From either store to either store.

use std::cell::Cell;
use std::os::unix::fs::PermissionsExt;

use floodwall_harness::{Backing, eventually, on_both_stores};
use serde_json::{Value, json};

use super::contents::{assert_all_there, fill, read_everything};
use super::{back_up, has_alert, restore};
use crate::start;

on_both_stores!(a_backup_taken_during_writes_shows_one_moment, a_timed_change_is_still_undone_after_a_restore);

async fn everything_moves(from: Backing, to: Backing) {
    let (old, mut new) = tokio::join!(start(&from), start(&to));
    let token = fill(&old).await;
    let (before, file) = (read_everything(&old).await, back_up(&old, "backup").await);
    assert_eq!(std::fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);
    let replaced_token = new.token("viewer").await;
    restore(&mut new, &to, &file).await;

    assert_all_there(&new, &before, &token).await;
    new.admin.with_token(&replaced_token).get("/switches").await.problem(401);
    new.admin.post("/stock/shoes/take", json!({"buyer": "dee"})).await.problem(503);
    new.admin.post("/ids?generator=orders", Value::Null).await.problem(503);
    assert!(has_alert(&new, "stock_frozen").await);
    assert!(!has_alert(&new, "store_restored").await, "whoever ran the command knows");
}

#[tokio::test]
async fn everything_moves_to_another_data_folder() {
    everything_moves(Backing::Embedded, Backing::Embedded).await;
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn everything_moves_from_embedded_to_etcd() {
    everything_moves(Backing::Embedded, Backing::etcd().await).await;
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn everything_moves_from_etcd_to_embedded() {
    everything_moves(Backing::etcd().await, Backing::Embedded).await;
}

async fn a_backup_taken_during_writes_shows_one_moment(backing: Backing) {
    let mut server = start(&backing).await;
    // Several pages of keys lie between the first config and the last.
    let between = (0..400).map(|number| (format!("m{number}"), json!({"text": "x".repeat(2000)})));
    server.admin.post("/apply", json!({"configs": Value::from_iter(between)})).await.ok();
    let (acknowledged, is_done) = (Cell::new(0), Cell::new(false));
    let writing = async {
        while !is_done.get() {
            let next = json!({"text": (acknowledged.get() + 1).to_string()});
            server.admin.post("/apply", json!({"configs": {"a": next, "z": next}})).await.ok();
            acknowledged.update(|count| count + 1);
        }
    };
    let backing_up = async {
        eventually("writes are under way", async || acknowledged.get() > 3).await;
        let taken = (acknowledged.get(), back_up(&server, "backup").await, acknowledged.get());
        eventually("writes go on", async || acknowledged.get() > taken.2 + 1).await;
        is_done.set(true);
        taken
    };
    let ((), (before, file, after)) = tokio::join!(writing, backing_up);
    restore(&mut server, &backing, &file).await;

    let first = server.admin.get("/configs/a").await.text();
    assert_eq!(first, server.admin.get("/configs/z").await.text());
    assert!((before..=after + 1).contains(&first.parse().unwrap()), "{first} is not from {before} to {after}");
    assert_eq!(server.admin.get("/configs").await.ok()["items"].as_array().unwrap().len(), 402);
}

async fn a_timed_change_is_still_undone_after_a_restore(backing: Backing) {
    let mut server = start(&backing).await;
    let admin = server.admin.clone();
    admin.put("/switches/a", json!({"degraded": false, "owner": "search"})).await.ok();
    admin.put("/switches/a?revert_after=5s", json!({"degraded": true})).await.ok();
    let file = back_up(&server, "backup").await;
    admin.put("/switches/a", json!({"degraded": true, "owner": "forgotten"})).await.ok();
    restore(&mut server, &backing, &file).await;

    eventually("it is undone", async || admin.get("/switches/a").await.ok()["owner"] == "search").await;
    assert_eq!(admin.get("/switches/a/history").await.ok()["items"][0]["action"], "revert");
}
