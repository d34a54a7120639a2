//! Registering, and staying registered.

use etcd_client::DeleteOptions;
use floodwall_client::ErrorKind;
use floodwall_client::discovery::{Announcement, Standing};
use floodwall_harness::{Backing, Proxy, eventually, on_both_stores, stays, within};
use futures_util::future::try_join_all;
use serde_json::json;
use tokio::time::sleep;

use super::{SECOND, TTL, listed, outage, shop, until_it_shows};
use crate::{sdk, start};

on_both_stores!(
    one_connection_keeps_many_instances_up,
    a_lost_instance_is_registered_again_with_its_latest_metadata,
    an_old_process_leaves_its_successor_alone,
);

/// How many connections from this machine to `url` are open.
fn connections_to(url: &str) -> usize {
    let peer = format!("0100007F:{:04X} 01 ", url.rsplit(':').next().unwrap().parse::<u16>().unwrap());
    std::fs::read_to_string("/proc/net/tcp").unwrap().matches(&peer).count()
}

async fn one_connection_keeps_many_instances_up(backing: Backing) {
    let server = start(&backing).await;
    let proxy = Proxy::to(&server.url).await;
    let client = sdk([&proxy.url]).token(server.token("service").await).zone("east").connect().await.unwrap();
    let _watched = (client.service("shop").await.unwrap(), client.service("other").await.unwrap());
    let mut registrations = try_join_all((0..30).map(|id| client.register(shop(&id.to_string())))).await.unwrap();
    stays(TTL + SECOND, "all are up", async || {
        listed(&server).await.iter().filter(|one| one["state"] == "up" && one["zone"] == "east").count() == 30
    })
    .await;
    eventually("there is one connection", async || connections_to(&proxy.url) == 1).await;

    registrations.pop().unwrap().deregister().await.unwrap();
    assert_eq!(listed(&server).await.len(), 29);
    registrations.truncate(20);
    within(TTL, "the dropped ones are gone", async || listed(&server).await.len() == 20).await;
    client.close().await;
    assert_eq!(listed(&server).await.len(), 0);
    assert_eq!(client.register(shop("late")).await.unwrap_err().detail, "the client is closed");
}

async fn a_lost_instance_is_registered_again_with_its_latest_metadata(backing: Backing) {
    let server = start(&backing).await;
    let proxy = Proxy::to(&server.url).await;
    let client = sdk([&proxy.url]).connect().await.unwrap();
    let registration = client.register(shop("a").metadata("version", "1")).await.unwrap();
    let has_version = async |version| {
        listed(&server).await.iter().any(|one| one["state"] == "up" && one["metadata"] == json!({"version": version}))
    };

    registration.set_metadata([("version", "2")]).await.unwrap();
    server.admin.delete("/services/shop/instances/a").await.ok();
    within(TTL, "it is back after its removal", async || has_version("2").await).await;

    proxy.cut();
    registration.set_metadata([("version", "3")]).await.unwrap();
    assert!(matches!(registration.standing(), Standing::Pending(Some(_))));
    sleep(outage(300 * SECOND)).await;
    eventually("it is evicted", async || listed(&server).await.is_empty()).await;
    proxy.restore();
    within(TTL, "it is back after the outage", async || has_version("3").await).await;
    eventually("it knows", async || registration.standing() == Standing::Registered).await;
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn an_instance_whose_keys_are_deleted_from_etcd_is_back_within_a_ttl() {
    let backing = Backing::etcd().await;
    let (server, Backing::Etcd(etcd)) = (start(&backing).await, &backing) else { unreachable!() };
    let client = sdk([&server.url]).connect().await.unwrap();
    let _registration = client.register(shop("a").metadata("version", "1")).await.unwrap();
    let service = client.service("shop").await.unwrap();
    let before = service.instances();

    let mut etcd = etcd_client::Client::connect(&etcd.urls, None).await.unwrap();
    let deleted = etcd.delete("/floodwall/registry/", Some(DeleteOptions::new().with_prefix())).await.unwrap();
    assert_eq!(deleted.deleted(), 2);
    within(TTL, "it is back", async || {
        let now = service.instances();
        now.revision() > before.revision() && now.iter().eq(before.iter())
    })
    .await;
}

async fn an_old_process_leaves_its_successor_alone(backing: Backing) {
    let server = start(&backing).await;
    let process = async |weight| sdk([&server.url]).connect().await.unwrap().register(shop("a").weight(weight)).await;
    let [oldest, old, new] = [process(1).await, process(2).await, process(3).await].map(Result::unwrap);
    eventually("it knows", async || old.standing() == Standing::Superseded).await;
    assert_eq!(old.set_weight(9).await.unwrap_err().kind, ErrorKind::Conflict);
    oldest.deregister().await.unwrap();
    assert_eq!(listed(&server).await[0]["weight"], 3);

    new.deregister().await.unwrap();
    eventually("the one still running takes over", async || listed(&server).await.iter().any(|one| one["weight"] == 2))
        .await;
}

#[tokio::test]
async fn a_registration_that_is_given_up_half_way_leaves_nothing_behind() {
    let server = start(&Backing::Embedded).await;
    let client = sdk([&server.url]).connect().await.unwrap();
    let mut service = client.service("shop").await.unwrap();
    let mut registering = Box::pin(client.register(shop("a").ttl(3600 * SECOND)));
    assert!(futures_util::poll!(&mut registering).is_pending());
    assert_eq!(service.changed().await.len(), 1);
    drop(registering);
    until_it_shows(&service, "").await;
}

#[tokio::test]
async fn a_bad_registration_is_refused_with_its_field_even_during_an_outage() {
    let mut server = start(&Backing::Embedded).await;
    let client = sdk([&server.url]).token(server.token("viewer").await).connect().await.unwrap();
    assert_eq!(client.register(shop("a")).await.unwrap_err().kind, ErrorKind::Forbidden);
    server.process.kill();
    for (field, announcement) in [
        ("address", Announcement::new("shop", "127.0.0.1")),
        ("id", shop(" a")),
        ("ttl", shop("a").ttl(SECOND / 10)),
        ("weight", shop("a").weight(u32::MAX)),
        ("metadata", shop("a").metadata("notes", "x".repeat(1 << 20))),
    ] {
        assert_eq!(client.register(announcement).await.unwrap_err().field.as_deref(), Some(field));
    }
}

#[tokio::test]
async fn a_registration_whose_reply_was_lost_is_deregistered_all_the_same() {
    let server = start(&Backing::Embedded).await;
    let proxy = Proxy::to(&server.url).await;
    let client = sdk([&proxy.url]).timeout(2 * SECOND).connect().await.unwrap();
    proxy.lose_replies();
    let registration = client.register(shop("a").ttl(600 * SECOND)).await.unwrap();
    assert_ne!(registration.standing(), Standing::Registered);
    eventually("it is listed", async || listed(&server).await.len() == 1).await;
    assert_eq!(registration.deregister().await.unwrap_err().kind, ErrorKind::Unavailable);
    eventually("it is gone", async || listed(&server).await.is_empty()).await;
}
