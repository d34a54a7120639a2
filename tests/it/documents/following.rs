//! What an application sees through the SDK, and what the servers then know of it.

use std::time::Duration;

use floodwall_client::documents::Kind;
use floodwall_client::{ErrorKind, Revision};
use floodwall_harness::{Backing, Proxy, eventually, on_both_stores};
use serde_json::json;
use tokio::time::timeout;

use super::{Pool, column, neighbour, put_bytes, revision};
use crate::{sdk, start};

on_both_stores!(
    a_switch_follows_toggles_and_degrades_the_same_keys_everywhere,
    each_watcher_gets_each_file_once_as_it_was_stored,
    a_version_that_does_not_parse_is_rejected_also_after_a_restart,
    a_switch_that_code_reads_shows_up_by_itself,
    proof_names_the_clients_that_lag,
);

async fn a_switch_follows_toggles_and_degrades_the_same_keys_everywhere(backing: Backing) {
    let server = start(&backing).await;
    let (client, other) = (sdk([&server.url]).connect().await.unwrap(), sdk([&server.url]).connect().await.unwrap());
    let (here, there) = (client.switch("reviews").await.unwrap(), other.switch("reviews").await.unwrap());
    assert!(!here.is_degraded());
    let mut earlier = Vec::new();
    for percent in [10, 30] {
        server.admin.put("/switches/reviews", json!({"degraded": true, "percent": percent, "owner": "web"})).await.ok();
        assert_eq!(server.admin.get("/switches/reviews/proof?wait=30s").await.ok()["applied"], 2);
        let [keys, same] = [&here, &there]
            .map(|switch| (0..2000).filter(|key| switch.is_degraded_for(key.to_string())).collect::<Vec<_>>());
        assert!(keys == same && keys.len().abs_diff(percent * 20) < 70 && !here.is_degraded(), "{}", keys.len());
        assert!(std::mem::replace(&mut earlier, same).iter().all(|key| keys.contains(key)));
    }
    client.edit(Kind::Switch, "reviews").degrade(true).await.unwrap();
    assert!(here.is_degraded());
    assert_eq!(server.admin.get("/switches/reviews").await.ok()["owner"], "web");
    client.edit(Kind::Switch, "reviews").delete().await.unwrap();
    assert!(!here.is_degraded());
}

async fn each_watcher_gets_each_file_once_as_it_was_stored(backing: Backing) {
    let server = start(&backing).await;
    put_bytes(&server.admin, "/configs/motd", "").await.ok();
    let client = sdk([&server.url]).connect().await.unwrap();
    let mut file = client.config_with("motd", |bytes| String::from_utf8(bytes.to_vec())).await.unwrap();
    let pushes = async || server.admin.metric("floodwall_document_pushes_total").await;
    let before = pushes().await;
    for text in ["hello", "hello\n", "hello\n\n"] {
        put_bytes(&server.admin, "/configs/unasked", text).await.ok();
        put_bytes(&server.admin, "/configs/motd", text).await.ok();
        assert_eq!(*file.changed().await, text);
    }
    assert!(timeout(Duration::from_millis(300), file.changed()).await.is_err());
    assert_eq!(pushes().await - before, 3.0);
    assert_eq!(client.config::<Pool>("none.json").await.unwrap_err().kind, ErrorKind::NotFound);
}

async fn a_version_that_does_not_parse_is_rejected_also_after_a_restart(backing: Backing) {
    let (server, cache) = (start(&backing).await, tempfile::tempdir().unwrap());
    let good = revision(put_bytes(&server.admin, "/configs/pool.toml", "size = 4").await);
    for run in 0..2 {
        let client = sdk([&server.url]).cache_dir(cache.path()).id(format!("run-{run}")).connect().await.unwrap();
        let pool = client.config::<Pool>("pool.toml").await.unwrap();
        if run == 0 {
            put_bytes(&server.admin, "/configs/pool.toml", "size = 'five'").await.ok();
        }
        let own = async || {
            let proof = server.admin.get("/configs/pool.toml/proof").await.ok();
            proof["clients"]
                .as_array()
                .unwrap()
                .iter()
                .find(|entry| entry["id"] == client.id())
                .cloned()
                .unwrap_or_default()
        };
        eventually("it shows as rejected", async || own().await["state"] == "rejected").await;
        assert_eq!((pool.get().size, pool.revision(), &own().await["revision"]), (4, Revision(good), &json!(good)));
        assert_eq!(own().await["reason"].as_str(), pool.rejection().as_deref());
        assert!(pool.rejection().unwrap().contains("line 1 column 8"));
        assert_eq!(column(&server.admin.get("/alerts").await.ok()["items"], "kind"), ["document_rejected"]);
        client.close().await;
    }
    let fresh = sdk([&server.url]).connect().await.unwrap();
    assert_eq!(fresh.config::<Pool>("pool.toml").await.unwrap_err().kind, ErrorKind::Invalid);
}

async fn a_switch_that_code_reads_shows_up_by_itself(backing: Backing) {
    let mut server = start(&backing).await;
    let (rest, client) = (server.admin.clone(), sdk([&server.url]).connect().await.unwrap());
    let (switch, _never_read) = (client.switch("banner").await.unwrap(), client.switch("idle").await.unwrap());
    let listed = async || rest.get("/switches").await.ok()["items"].clone();
    assert!(!switch.is_degraded());
    eventually("it is listed", async || listed().await[0]["last_read"].is_string()).await;
    let found = listed().await[0].clone();
    assert_eq!(
        (&found["discovered"], &found["degraded"], found.get("last_exercised")),
        (&json!(true), &json!(false), None)
    );

    client.edit(Kind::Switch, "banner").degrade(true).await.unwrap();
    assert!(switch.is_degraded());
    eventually("it is exercised", async || listed().await[0]["last_exercised"].is_string()).await;
    let before = listed().await;
    client.close().await;
    server.stop().await;
    server.restart().await;
    assert_eq!((listed().await, column(&before, "name")), (before.clone(), vec![json!("banner")]));
    rest.put("/switches/banner", before[0].clone()).await.ok();
}

async fn proof_names_the_clients_that_lag(backing: Backing) {
    let server = start(&backing).await;
    let other = neighbour(&backing).await;
    let proxy = Proxy::to(&other.as_ref().unwrap_or(&server).url).await;
    let (near, far) =
        (sdk([&server.url]).id("near").connect().await.unwrap(), sdk([&proxy.url]).id("far").connect().await.unwrap());
    let _following = (near.switch("a").await.unwrap(), far.switch("a").await.unwrap());
    let first = revision(server.admin.put("/switches/a", json!({"degraded": false})).await);
    let proof = server.admin.get("/switches/a/proof?wait=30s").await.ok();
    assert_eq!((&proof["complete"], &proof["applied"]), (&json!(true), &json!(2)));

    proxy.drop_silently();
    let second = revision(server.admin.put("/switches/a", json!({"degraded": true})).await);
    eventually("one has it", async || server.admin.get("/switches/a/proof").await.ok()["applied"] == 1).await;
    let proof = server.admin.get("/switches/a/proof?wait=100ms").await.ok();
    assert_eq!(proof["complete"], false);
    assert_eq!(column(&proof["clients"], "id"), ["far", "near"]);
    assert_eq!(column(&proof["clients"], "state"), ["lagging", "applied"]);
    assert_eq!(column(&proof["clients"], "revision"), [first, second]);
}
