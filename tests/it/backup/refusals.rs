//! What `floodwall restore` will not do, and that it has then written nothing.

use floodwall_harness::{Backing, Output, Server, on_both_stores};
use serde_json::json;

use super::{back_up, keys_in, restore};
use crate::{on_store, start};

on_both_stores!(
    a_damaged_or_newer_file_is_refused_with_nothing_written,
    a_store_with_a_running_server_is_refused,
    another_store_is_replaced_only_on_request_and_can_be_brought_back,
);

#[track_caller]
fn assert_refused(output: Output, code: i32, cause: &str) {
    assert!(output.code == code && output.stderr.contains(cause) && output.stdout.is_empty(), "{output:?}");
}

/// Writes a switch after any backup so far, and returns its revision, which a restore would not keep.
async fn mark(server: &Server) -> serde_json::Value {
    server.admin.put("/switches/mark", json!({"degraded": true})).await.ok()["revision"].take()
}

async fn a_damaged_or_newer_file_is_refused_with_nothing_written(backing: Backing) {
    let mut server = start(&backing).await;
    let file = back_up(&server, "backup").await;
    let (whole, marked) = (std::fs::read_to_string(&file).unwrap(), mark(&server).await);
    server.stop().await;
    let lines: Vec<_> = whole.split_inclusive('\n').collect();
    for (text, cause) in [
        (String::new(), "does not start as a Floodwall backup"),
        ("switches: {}\n".into(), "does not start as a Floodwall backup"),
        (whole[..whole.len() / 2].into(), "damaged"),
        (lines[..lines.len() - 1].concat(), "ends early"),
        ([&lines[..1], &lines[2..]].concat().concat(), "checksum"),
        (whole.replacen("access/", "accesz/", 1), "checksum"),
        (whole.repeat(2), "more after its end"),
        (whole.replacen("\"floodwall_backup\":", "\"floodwall_backup\":99", 1), "run a newer release"),
    ] {
        std::fs::write(&file, text).unwrap();
        assert_refused(on_store(&server, &backing, &["restore", &file, "--replace"]).await, 2, cause);
        assert_refused(on_store(&server, &Backing::Embedded, &["restore", &file, "--data-dir", "new"]).await, 2, cause);
    }
    assert!(!server.process.folder().join("new").exists());
    server.restart().await;
    assert_eq!(server.admin.get("/switches/mark").await.ok()["revision"], marked);
}

async fn a_store_with_a_running_server_is_refused(backing: Backing) {
    let server = start(&backing).await;
    let (file, marked) = (back_up(&server, "backup").await, mark(&server).await);
    let code = if backing.is_shared() { 4 } else { 1 };
    assert_refused(on_store(&server, &backing, &["restore", &file, "--replace"]).await, code, "stop");
    assert_eq!(server.admin.get("/switches/mark").await.ok()["revision"], marked);
    assert!(keys_in(back_up(&server, "later").await).iter().any(|key| key.ends_with("/mark")));
}

async fn another_store_is_replaced_only_on_request_and_can_be_brought_back(backing: Backing) {
    let (other, mut server) = tokio::join!(start(&Backing::Embedded), start(&backing));
    let file = back_up(&other, "backup").await;
    mark(&server).await;
    server.stop().await;
    assert_refused(on_store(&server, &backing, &["restore", &file]).await, 4, "--replace");

    let said = on_store(&server, &backing, &["restore", &file, "--replace"]).await.ok();
    let set_aside = said.lines().find_map(|line| line.strip_prefix("Saved what was there as ")?.strip_suffix('.'));
    server.restart().await;
    server.admin.get("/switches/mark").await.problem(404);
    restore(&mut server, &backing, set_aside.unwrap()).await;
    assert_eq!(server.admin.get("/switches/mark").await.ok()["degraded"], true);
}
