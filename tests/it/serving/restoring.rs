//! `floodwall restore`, and the stored format that every later release must still read.

use floodwall_harness::{Backing, on_both_stores};
use serde_json::json;

use crate::{on_store, start};

/// Written by release 0.1.0. Never write it anew: a later format gets a file of its own.
const FORMAT_1: &str = include_str!("format-1.backup");

on_both_stores!(a_backup_of_format_1_replaces_a_store_only_when_told_to_and_is_served_whole);

async fn a_backup_of_format_1_replaces_a_store_only_when_told_to_and_is_served_whole(backing: Backing) {
    let mut server = start(&backing).await;
    server.admin.put("/switches/replaced", json!({"degraded": true})).await.ok();
    server.stop().await;
    std::fs::write(server.process.folder().join("whole"), FORMAT_1).unwrap();
    std::fs::write(server.process.folder().join("cut"), &FORMAT_1[..FORMAT_1.len() / 2]).unwrap();
    assert_eq!(on_store(&server, &backing, &["restore", "cut", "--replace"]).await.code, 2);
    assert_eq!(on_store(&server, &backing, &["restore", "whole"]).await.code, 4);
    let said = on_store(&server, &backing, &["restore", "whole", "--replace"]).await.ok();
    server.restart().await;

    let set_aside = said.split_whitespace().find(|word| word.starts_with("whole.replaced-")).unwrap();
    let set_aside = std::fs::read_to_string(server.process.folder().join(set_aside.trim_end_matches('.'))).unwrap();
    assert!(set_aside.contains("/replaced"), "{set_aside}");
    server.admin.get("/switches/replaced").await.problem(404);
    for (path, field, stored) in [
        ("/switches/reviews", "/degraded", json!(true)),
        ("/switches/reviews/history", "/items/1/actor", json!("admin")),
        ("/rules/checkout", "/limit", json!(100)),
        ("/generators/web", "/machine_bits", json!(7)),
        ("/clock-reports", "/items/0/node", json!("node-1")),
        ("/tokens", "/items/1/namespace", json!("payments")),
        ("/audit?action=generator", "/items/0/subject", json!("web")),
        ("/stock/shoes", "/left", json!(2)),
        ("/services/shop", "/instances/0/address", json!("127.0.0.1:8080")),
    ] {
        assert_eq!(server.admin.get(path).await.ok().pointer(field), Some(&stored), "{path}");
    }
    assert_eq!(server.admin.get("/configs/shop.toml").await.text(), "port = 8080");
    assert!(server.run(&["id"]).await.stderr.contains("restored"));
}
