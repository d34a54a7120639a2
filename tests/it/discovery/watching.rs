//! Watching a service, and starting from the cache.

use floodwall_client::discovery::{InstanceFilter, Standing};
use floodwall_client::{ErrorKind, Status};
use floodwall_harness::{Backing, Proxy, Signal, eventually, on_both_stores, stays};
use serde_json::json;
use tokio::time::timeout;

use super::{SECOND, ids, listed, put, shop, until_it_shows};
use crate::{launch, sdk, start};

on_both_stores!(
    a_watcher_follows_changes_through_its_filter,
    a_watcher_catches_up_on_what_it_missed,
    an_application_restarts_from_its_cache_while_no_server_answers,
);

async fn a_watcher_follows_changes_through_its_filter(backing: Backing) {
    let server = start(&backing).await;
    put(&server, "a", json!({"zone": "east", "metadata": {"tier": "gold"}})).await;
    let client = sdk([&server.url]).token(server.token("viewer").await).connect().await.unwrap();
    let mut all = client.service("shop").await.unwrap();
    let (zone, metadata) = (Some("east".parse().unwrap()), [("tier".into(), "gold".into())].into());
    let some = client.service_where("shop", InstanceFilter { zone, metadata, ..Default::default() }).await.unwrap();
    assert_eq!((ids(&all), ids(&some)), ("a".into(), "a".into()));

    put(&server, "b", json!({"zone": "east", "weight": 4})).await;
    assert_eq!(all.changed().await.get("b").unwrap().weight, 4);
    put(&server, "c", json!({"zone": "east", "metadata": {"tier": "gold"}})).await;
    until_it_shows(&some, "a c").await;
    put(&server, "a", json!({"zone": "west", "metadata": {"tier": "gold"}})).await;
    until_it_shows(&some, "c").await;
    drop(some);
    server.admin.put("/services/shop/instances/b/settings", json!({"isolated": true})).await.ok();
    server.admin.delete("/services/shop/instances/c").await.ok();
    until_it_shows(&all, "a").await;
}

async fn a_watcher_catches_up_on_what_it_missed(backing: Backing) {
    let mut server = start(&backing).await;
    let proxy = Proxy::to(&server.url).await;
    put(&server, "a", json!({})).await;
    put(&server, "b", json!({})).await;
    let service = sdk([&proxy.url]).connect().await.unwrap().service("shop").await.unwrap();
    // The first is resumed from the server's memory. After a restart it has none.
    for (gone, new, restart, expected) in [("a", "c", false, "b c"), ("b", "d", true, "c d")] {
        let before = service.instances();
        proxy.cut();
        server.admin.delete(&format!("/services/shop/instances/{gone}")).await.ok();
        put(&server, new, json!({})).await;
        if restart {
            server.stop().await;
            server.restart().await;
        }
        assert_eq!(service.instances().revision(), before.revision());
        proxy.restore();
        until_it_shows(&service, expected).await;
        assert!(service.instances().revision() > before.revision());
    }
}

async fn an_application_restarts_from_its_cache_while_no_server_answers(backing: Backing) {
    let (server, cache) = (start(&backing).await, tempfile::tempdir().unwrap());
    let application = sdk([&server.url]).cache_dir(cache.path()).timeout(3 * SECOND);
    let client = application.clone().connect().await.unwrap();
    let service = client.service("shop").await.unwrap();
    put(&server, "a", json!({})).await;
    until_it_shows(&service, "a").await;
    client.close().await;
    put(&server, "b", json!({})).await;

    server.process.signal(Signal::STOP);
    let restart = async {
        let client = application.connect().await.unwrap();
        (client.balancer("shop").await.unwrap(), client.register(shop("own")).await.unwrap(), client)
    };
    let (balancer, registration, client) = timeout(2 * SECOND, restart).await.unwrap();
    assert_eq!(balancer.pick().unwrap().id.as_str(), "a");
    assert!(matches!(registration.standing(), Standing::Pending(_)));
    let unknown = client.service("other").await.unwrap_err();
    assert!(unknown.kind == ErrorKind::Unavailable && unknown.detail.contains("not in the cache"), "{unknown}");

    server.process.signal(Signal::CONT);
    until_it_shows(balancer.service(), "a b own").await;
}

#[tokio::test]
async fn a_client_that_meets_another_store_keeps_what_it_has_and_says_so() {
    let (mut server, cache) = (start(&Backing::Embedded).await, tempfile::tempdir().unwrap());
    let application = sdk([&server.url]).cache_dir(cache.path());
    put(&server, "a", json!({})).await;
    let client = application.clone().connect().await.unwrap();
    let (service, _registration) = (client.service("shop").await.unwrap(), client.register(shop("own")).await.unwrap());
    until_it_shows(&service, "a own").await;

    server.process.kill();
    let empty = launch(&Backing::Embedded).env("FLOODWALL_LISTEN", &server.url["http://".len()..]).start().await;
    let mut new_store = String::new();
    eventually("it says how to accept the new store", async || {
        let Status::Disconnected { cause: Some(cause), .. } = client.status() else { return false };
        cause.detail.split_once("FLOODWALL_ACCEPT_STORE=").map(|(_, id)| new_store = id.into()).is_some()
    })
    .await;
    stays(2 * SECOND, "nothing crosses over", async || ids(&service) == "a own" && listed(&empty).await.is_empty())
        .await;
    client.close().await;

    let restarted = application.clone().connect().await.unwrap();
    assert_eq!(ids(&restarted.service("shop").await.unwrap()), "a own");
    let accepting = application.accept_store(new_store).connect().await.unwrap();
    assert_eq!(ids(&accepting.service("shop").await.unwrap()), "");
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_watcher_does_not_go_back_on_a_server_that_is_behind() {
    let backing = Backing::etcd().await;
    let Backing::Etcd(etcd) = &backing else { unreachable!() };
    let to_etcd = Proxy::to(&etcd.urls[0]).await;
    let (mut ahead, behind) =
        (start(&backing).await, launch(&backing).env("FLOODWALL_ETCD", &to_etcd.url).start().await);
    put(&behind, "a", json!({})).await;
    let to_behind = Proxy::to(&behind.url).await;
    to_behind.cut();
    to_etcd.cut();
    put(&ahead, "b", json!({})).await;
    let client = sdk([&ahead.url, &to_behind.url]).connect().await.unwrap();
    let service = client.service("shop").await.unwrap();

    ahead.process.kill();
    to_behind.restore();
    eventually(
        "it has moved",
        async || matches!(client.status(), Status::Connected { url, .. } if url == to_behind.url),
    )
    .await;
    stays(3 * SECOND, "it keeps the newer list", async || ids(&service) == "a b").await;
    to_etcd.restore();
    eventually("the server is back", async || behind.admin.delete("/services/shop/instances/a").await.status < 300)
        .await;
    until_it_shows(&service, "b").await;
}
