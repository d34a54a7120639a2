//! Consul's KV as our configs, and the view of our rules for Sentinel.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use floodwall_harness::{Backing, Server, on_both_stores};
use futures_util::future::join_all;
use serde_json::{Value, json};

use super::put_key;
use crate::start;

on_both_stores!(a_key_is_a_config_with_history_and_one_racing_write_wins, sentinels_data_source_follows_the_rules);

async fn a_key_is_a_config_with_history_and_one_racing_write_wins(backing: Backing) {
    let server = start(&backing).await;
    assert_eq!(put_key(&server, "shop/db", "<b>one</b>").await.ok(), true);
    let (config, raw) = (server.admin.get("/configs/shop%2Fdb").await, server.admin.get("//v1/kv/shop/db?raw").await);
    assert_eq!([config.text(), raw.text()], ["<b>one</b>"; 2]);
    assert_eq!(raw.header("content-type"), Some("application/octet-stream"));

    let key = format!("shop/db?cas={}", raw.header("x-consul-index").unwrap());
    let replies = join_all((0..20).map(|n| put_key(&server, &key, n.to_string()))).await;
    assert_eq!(replies.iter().filter(|reply| reply.ok() == true).count(), 1);
    let history = server.admin.get("/configs/shop%2Fdb/history").await.ok();
    assert_eq!(history["items"].as_array().unwrap().len(), 2);
    assert!(server.admin.get("/audit").await.text().contains("shop/db"));
}

#[tokio::test]
async fn a_value_that_cannot_be_kept_as_given_is_refused() {
    let server = start(&Backing::Embedded).await;
    for (key, status, text) in [
        ("a.json", 400, "JSON"),
        ("a?flags=7", 400, "flags"),
        ("", 400, "key"),
        ("floodwall/sentinel/java/flow", 403, "rules"),
    ] {
        let reply = put_key(&server, key, "{").await;
        assert_eq!((reply.status, reply.text().contains(text)), (status, true), "{key}: {}", reply.text());
    }
    assert_eq!(server.admin.get("//v1/kv/?keys").await.ok(), json!([]));
}

/// A key of the view with its index, read as Sentinel's data source does.
async fn view(server: &Server, key: &str) -> (u64, Value) {
    let reply = server.admin.get(&format!("//v1/kv/floodwall/sentinel/{key}")).await;
    let value = BASE64_STANDARD.decode(reply.ok()[0]["Value"].as_str().unwrap()).unwrap();
    (reply.header("x-consul-index").unwrap().parse().unwrap(), serde_json::from_slice(&value).unwrap())
}

async fn sentinels_data_source_follows_the_rules(backing: Backing) {
    let server = start(&backing).await;
    let (empty, rules) = view(&server, "java/flow").await;
    assert_eq!(rules, json!([]));

    let rule = json!({"kind": "rate", "resource": "checkout", "limit": 100, "algorithm": "sliding_window"});
    let blocked = format!("java/flow?wait=50s&index={empty}");
    let ((filled, rules), _) = tokio::join!(view(&server, &blocked), server.admin.put("/rules/checkout", rule));
    assert_eq!((&rules[0]["resource"], rules[0]["count"].as_f64()), (&json!("checkout"), Some(100.0)));
    assert_eq!(view(&server, "go/flow").await.1[0]["threshold"].as_f64(), Some(100.0));

    // Sentinel keeps its old rules when a key goes, so the last rule's deletion must leave an empty list.
    server.admin.delete("/rules/checkout").await.ok();
    let (emptied, rules) = view(&server, &format!("java/flow?wait=50s&index={filled}")).await;
    assert_eq!((rules, empty < filled && filled < emptied), (json!([]), true));

    server.admin.put("/rules/slow", json!({"kind": "timeout", "resource": "db", "after": "1s"})).await.ok();
    assert_eq!(view(&server, "java/left-out").await.1, json!([{"rule": "slow", "text": "Sentinel has no timeouts"}]));
    let folders = server.admin.get("//v1/kv/floodwall/sentinel/?keys&separator=/").await.ok();
    assert_eq!(folders, json!(["floodwall/sentinel/go/", "floodwall/sentinel/java/"]));
}

#[tokio::test]
async fn imported_sentinel_rules_come_back_through_the_view() {
    let server = start(&Backing::Embedded).await;
    for (key, rule) in [
        (
            "java/flow",
            json!({"resource": "a", "grade": 1, "count": 20.0, "controlBehavior": 2, "maxQueueingTimeMs": 300}),
        ),
        ("java/degrade", json!({"resource": "b", "grade": 2, "count": 7.0, "timeWindow": 9, "minRequestAmount": 12})),
        ("java/authority", json!({"resource": "c", "limitApp": "x,y", "strategy": 1})),
    ] {
        let file = server.process.folder().join(key.replace('/', "-") + ".json");
        std::fs::write(&file, json!([rule]).to_string()).unwrap();
        server.run(&["import", "sentinel", file.to_str().unwrap()]).await.ok();
        let (_, back) = view(&server, key).await;
        assert_eq!(back.as_array().unwrap().len(), 1, "{back}");
        for (field, value) in rule.as_object().unwrap() {
            let read = &back[0][field];
            assert!(read == value || (read.is_number() && read.as_f64() == value.as_f64()), "{field}: {back}");
        }
    }
}
