//! What a restore over a readable store does not take back.

use floodwall_harness::{Backing, FakeClock, Server, on_both_stores, shell};
use serde_json::{Value, json};

use super::{back_up, restore};
use crate::{launch, on_store, start};

on_both_stores!(tokens_generators_and_the_audit_trail_do_not_go_back);

struct Secrets {
    revoked: String,
    rotated: [String; 2],
}

/// Takes a backup, and then makes the changes that must outlast its restore.
async fn back_up_and_go_on(server: &Server) -> (String, Secrets) {
    let (admin, secret) = (&server.admin, |reply: Value| reply["token"].as_str().unwrap().to_owned());
    let revoked = secret(admin.post("/tokens", json!({"name": "leaked", "role": "admin"})).await.ok());
    let old = server.token("operator").await;
    let file = back_up(server, "backup").await;
    admin.delete("/tokens/leaked").await.ok();
    let new = secret(admin.post("/tokens/operator/rotate?grace=0s", Value::Null).await.ok());
    admin.put("/generators/orders", json!({"preset": "twitter"})).await.ok();
    admin.put("/switches/undone", json!({"degraded": true})).await.ok();
    (file, Secrets { revoked, rotated: [old, new] })
}

async fn assert_kept(server: &Server, Secrets { revoked, rotated: [old, new] }: &Secrets) {
    let admin = &server.admin;
    for (token, status) in [(revoked, 401), (old, 401), (new, 200)] {
        assert_eq!(admin.with_token(token).get("/switches").await.status, status);
    }
    admin.get("/switches/undone").await.problem(404);
    for generator in ["default", "orders"] {
        admin.post(&format!("/ids?generator={generator}"), Value::Null).await.ok();
    }
    let trail = admin.get("/audit").await.ok();
    let actions: Vec<_> = trail["items"].as_array().unwrap().iter().map(|it| it["action"].as_str().unwrap()).collect();
    assert_eq!(actions[0], "backup.restore");
    assert!(["switch.put", "token.revoke", "token.create"].iter().all(|it| actions.contains(it)), "{actions:?}");
}

async fn tokens_generators_and_the_audit_trail_do_not_go_back(backing: Backing) {
    let mut server = start(&backing).await;
    let (file, secrets) = back_up_and_go_on(&server).await;
    for _ in 0..2 {
        restore(&mut server, &backing, &file).await;
        assert_kept(&server, &secrets).await;
    }
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_move_to_etcd_keeps_them_too_and_the_folder_follows() {
    let (etcd, mut server) = (Backing::etcd().await, start(&Backing::Embedded).await);
    let (file, secrets) = back_up_and_go_on(&server).await;
    server.stop().await;
    assert!(on_store(&server, &etcd, &["restore", &file]).await.ok().contains("now belongs to the store on etcd"));
    // As a copy of the folder may leave it.
    shell(server.process.folder(), "touch -d tomorrow floodwall-data/store.redb");
    assert!(server.refused_start().await.contains("Pass --etcd"));
    assert_eq!(on_store(&server, &Backing::Embedded, &["restore", &file]).await.code, 4);

    let folder = server.process.folder().join(super::DATA_DIR);
    assert_kept(&launch(&etcd).env("FLOODWALL_DATA_DIR", folder.to_str().unwrap()).start().await, &secrets).await;
}

#[tokio::test]
async fn an_older_copy_of_the_store_gives_neither_tokens_nor_an_end_to_the_pause() {
    let mut server = start(&Backing::Embedded).await;
    let revoked = server.token("viewer").await;
    server.stop().await;
    shell(server.process.folder(), "cp -a floodwall-data older");
    server.restart().await;
    server.admin.delete("/tokens/viewer").await.ok();
    let file = back_up(&server, "backup").await;
    server.stop().await;
    shell(server.process.folder(), "rm -r floodwall-data && mv older floodwall-data");

    let said = on_store(&server, &Backing::Embedded, &["restore", &file]).await.ok();
    assert!(said.contains("no IDs are issued"), "{said}");
    server.restart().await;
    server.admin.with_token(&revoked).get("/switches").await.problem(401);
    server.admin.post("/ids", Value::Null).await.problem(503);
}

#[tokio::test]
async fn a_standby_that_is_restored_to_again_still_pauses_ids() {
    let server = start(&Backing::Embedded).await;
    server.admin.post("/ids", Value::Null).await.ok();
    let monday = back_up(&server, "monday").await;
    for _ in 0..2 {
        let said = on_store(&server, &Backing::Embedded, &["restore", &monday, "--data-dir", "standby"]).await.ok();
        assert!(said.contains("no IDs are issued"), "{said}");
    }
}

#[tokio::test]
#[ignore = "needs faketime"]
async fn a_standby_that_has_served_is_not_the_last_state_of_a_later_backups_store() {
    let (server, clock) = (start(&Backing::Embedded).await, FakeClock::new());
    let monday = back_up(&server, "monday").await;
    let mut standby = clock.govern(launch(&Backing::Embedded)).start().await;
    standby.stop().await;
    on_store(&standby, &Backing::Embedded, &["restore", &monday, "--replace"]).await.ok();
    clock.set(360.0);
    standby.restart().await;
    standby.admin.post("/ids", Value::Null).await.ok();
    standby.stop().await;

    let tuesday = back_up(&server, "tuesday").await;
    for (file, pauses) in [(&monday, false), (&tuesday, true)] {
        shell(standby.process.folder(), "rm -rf tried && cp -a floodwall-data tried");
        on_store(&standby, &Backing::Embedded, &["accept-move", "--data-dir", "tried"]).await.ok();
        let said = on_store(&standby, &Backing::Embedded, &["restore", file, "--data-dir", "tried"]).await.ok();
        assert_eq!(said.contains("no IDs are issued"), pauses, "{said}");
    }
}

#[tokio::test]
#[ignore = "needs faketime"]
async fn a_reservation_from_a_clock_that_ran_ahead_outlasts_the_restore() {
    let clock = FakeClock::new();
    let mut server = clock.govern(launch(&Backing::Embedded)).start().await;
    let file = back_up(&server, "backup").await;
    server.stop().await;
    clock.set(360.0);
    server.restart().await;
    let id = server.admin.post("/ids", Value::Null).await.ok()["ids"][0].take();
    let issued = server.admin.get(&format!("/ids/{}", id.as_str().unwrap())).await.ok();
    server.stop().await;
    clock.set(0.0);
    on_store(&server, &Backing::Embedded, &["restore", &file]).await.ok();
    server.restart().await;

    let machines = server.admin.get("/generators/default/machines").await.ok();
    let taken = machines["items"].as_array().unwrap().iter().find(|it| it["machine"] == issued["machine"]).unwrap();
    assert!(taken["reserved_until"].as_str() >= issued["time"].as_str(), "{taken} {issued}");
}
