//! Long polls and pushed changes.

use std::collections::BTreeSet;

use floodwall_harness::{Backing, eventually, on_both_stores};
use floodwall_proto::v1::{InstanceFilter, ServiceSubscription, WatchServicesRequest};
use serde_json::json;

use super::stream::{Watch, changed, shop};
use super::{another, ids, path, register, register_all};
use crate::start;

on_both_stores!(
    a_long_poll_is_held_until_its_service_changes,
    a_watch_gets_a_snapshot_and_then_only_changes,
    a_reconnect_resumes_from_its_revision,
);

const SUBSCRIPTIONS: &str = "floodwall_registry_subscriptions";

async fn a_long_poll_is_held_until_its_service_changes(backing: Backing) {
    let server = start(&backing).await;
    let rest = &server.admin;
    let before = rest.get("/services/shop").await.ok();
    let poll =
        async |path: &str, wait: &str| rest.get(&format!("{path}?after={}&wait={wait}", before["revision"])).await.ok();
    let (polled, list, registered) = tokio::join!(poll("/services/shop", "1m"), poll("/services", "1m"), async {
        eventually("the poll is held", async || rest.metric(SUBSCRIPTIONS).await == 1.0).await;
        rest.put("/services/other/instances/a", json!({"address": "127.0.0.1:8080", "ttl": "1m"})).await.ok();
        assert_eq!(poll("/services/shop", "50ms").await, before);
        register(rest, "a", "1m").await
    });
    assert_eq!((&polled["revision"], &polled["instances"][0]["id"]), (&registered["revision"], &json!("a")));
    assert_eq!(list["items"][0]["name"], "other");
    assert_eq!(poll("/services/shop", "1m").await, polled);
    rest.get("/services/shop?after=99999999&wait=1m").await.problem(503);
}

async fn a_watch_gets_a_snapshot_and_then_only_changes(backing: Backing) {
    let server = start(&backing).await;
    let rest = &server.admin;
    let place =
        async |id, zone| rest.put(&path(id), json!({"address": "127.0.0.1:80", "ttl": "1m", "zone": zone})).await.ok();
    place("a", "eu").await;
    place("b", "us").await;
    let in_eu = InstanceFilter { zone: "eu".into(), ..Default::default() };
    let mut watch = Watch::open(&server.url, None, vec![shop(7, in_eu, 0)]).await;
    let first = watch.next().await;
    assert_eq!((first.subscription, first.snapshot, first.confirm, changed(&first)), (7, true, false, vec!["a"]));

    // Neither another zone's instance nor an unchanged registration is news.
    place("c", "us").await;
    place("a", "eu").await;
    let moved_in = place("b", "eu").await;
    let update = watch.next().await;
    assert_eq!((update.snapshot, changed(&update), update.removed.len()), (false, vec!["b"], 0));
    assert_eq!(update.revision, moved_in["revision"]);
    place("a", "us").await;
    assert_eq!(watch.next().await.removed, ["a"]);
    rest.delete(&path("b")).await.ok();
    assert_eq!(watch.next().await.removed, ["b"]);
}

async fn a_reconnect_resumes_from_its_revision(backing: Backing) {
    let (server, other) = (start(&backing).await, another(&backing).await);
    let rest = &server.admin;
    register_all(rest, &ids("i", 5), "1m").await;
    let held = rest.get("/services/shop").await.ok()["revision"].as_u64().unwrap();
    register(rest, "new", "1m").await;
    let last = rest.delete(&path("i000")).await.ok()["revision"].as_u64().unwrap();

    let url = &other.as_ref().unwrap_or(&server).url;
    let resume =
        async |after| Watch::open(url, None, vec![shop(1, InstanceFilter::default(), after)]).await.next().await;
    let nothing = resume(last).await;
    assert_eq!((nothing.revision, nothing.snapshot, nothing.instances.len()), (last, false, 0));
    let update = resume(held).await;
    assert_eq!(
        (update.snapshot, changed(&update), &update.removed[..]),
        (false, vec!["new"], &["i000".to_owned()][..])
    );
}

#[tokio::test]
async fn a_burst_is_coalesced() {
    let server = start(&Backing::Embedded).await;
    let (mut watch, burst) = (Watch::shop(&server.url, None).await, ids("i", 300));
    register_all(&server.admin, &burst, "1m").await;
    let (mut updates, mut sent) = (0, 0);
    while watch.held.len() < burst.len() {
        sent += watch.next().await.instances.len();
        updates += 1;
    }
    assert_eq!((watch.held, sent), (BTreeSet::from_iter(burst), 300));
    assert!(updates < 300, "{updates} updates");
}

#[tokio::test]
async fn watching_unknown_services_leaves_nothing_behind() {
    let server = start(&Backing::Embedded).await;
    let subscription = |id| ServiceSubscription { id, service: format!("unknown-{id}"), ..Default::default() };
    let mut watch = Watch::open(&server.url, None, (0..1000).map(subscription).collect()).await;
    assert!(watch.next().await.snapshot);
    assert_eq!(server.admin.metric(SUBSCRIPTIONS).await, 1000.0);
    watch.send(WatchServicesRequest { unsubscribe: (0..400).collect(), ..Default::default() });
    eventually("400 have ended", async || server.admin.metric(SUBSCRIPTIONS).await == 600.0).await;

    watch.send(WatchServicesRequest { subscribe: (0..10_001).map(subscription).collect(), ..Default::default() });
    let refusal = loop {
        if let Err(status) = watch.try_next().await {
            break status;
        }
    };
    assert_eq!(refusal.code(), tonic::Code::ResourceExhausted);
    eventually("all have ended", async || server.admin.metric(SUBSCRIPTIONS).await == 0.0).await;
}

#[tokio::test]
async fn the_services_command_lists_and_watches() {
    let server = start(&Backing::Embedded).await;
    let body = json!({"address": "127.0.0.1:80", "ttl": "1m", "metadata": {"v": "\u{1b}[2J"}});
    server.admin.put(&path("first"), body).await.ok();
    let words = |text: String| text.split_whitespace().collect::<Vec<_>>().join(" ");
    assert_eq!(words(server.run(&["services"]).await.ok()), "NAME INSTANCES SUSPECT ISOLATED HELD shop 1 0 0 0");
    assert!(words(server.run(&["services", "shop"]).await.ok()).ends_with(r"first 127.0.0.1:80 up 1 - v=\u{1b}[2J"));

    let watching = floodwall_harness::Process::spawn(server.command(&["services", "shop", "--watch", "--json"]));
    eventually("it prints the list", async || watching.log().contains("first")).await;
    register(&server.admin, "second", "1m").await;
    eventually("it prints the change", async || watching.log().contains("second")).await;
    assert_eq!(watching.log().lines().count(), 2);
}
