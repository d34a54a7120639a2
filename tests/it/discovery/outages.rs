//! Floodwall's bad days, as its clients see them.

use floodwall_client::Status;
use floodwall_client::discovery::{InstanceState, Service};
use floodwall_harness::{Backing, Process, Proxy, Signal, eventually, on_both_stores, stays, within};
use futures_util::future::{join_all, try_join_all};
use serde_json::json;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::backend::Load;
use super::calls::instance;
use super::{SECOND, TTL, cluster, listed, outage, put, shop, until_it_shows, urls};
use crate::{launch, sdk, start};

on_both_stores!(
    promise_4_our_outage_is_not_the_users_outage,
    no_watcher_misses_an_instance_while_servers_restart_in_turn,
    a_frozen_client_turns_suspect_and_then_goes,
);

fn up(service: &Service) -> usize {
    service.instances().iter().filter(|instance| instance.state == InstanceState::Up).count()
}

async fn promise_4_our_outage_is_not_the_users_outage(backing: Backing) {
    let mut servers = cluster(&backing).await;
    let instances = join_all((0..5).map(|_| instance(&servers))).await;
    let balancer = sdk(urls(&servers)).connect().await.unwrap().balancer("shop").await.unwrap();
    until_up(balancer.service(), 5).await;
    let load = Load::start(&balancer);

    servers.iter_mut().for_each(|server| server.process.kill());
    let before: Vec<_> = instances.iter().map(|(backend, _)| backend.calls()).collect();
    sleep(outage(60 * SECOND)).await;
    assert!(instances.iter().zip(before).all(|((backend, _), before)| backend.calls() > before + 10));
    join_all(servers.iter_mut().map(|server| server.restart())).await;
    let _sixth = instance(&servers).await;
    until_up(balancer.service(), 6).await;
    load.assert_none_failed().await;
}

async fn until_up(service: &Service, count: usize) {
    eventually(&format!("{count} are up"), async || up(service) == count).await;
}

async fn no_watcher_misses_an_instance_while_servers_restart_in_turn(backing: Backing) {
    let mut servers = cluster(&backing).await;
    let clients = try_join_all((0..10).map(|_| sdk(urls(&servers)).connect())).await.unwrap();
    let registering = (0..100).map(|id| clients[id % 10].register(shop(&id.to_string())));
    let _registrations = try_join_all(registering).await.unwrap();
    let (services, mut watchers) =
        (try_join_all(clients.iter().map(|one| one.service("shop"))).await.unwrap(), JoinSet::new());
    for mut service in services.clone() {
        until_up(&service, 100).await;
        watchers.spawn(async move { while service.changed().await.len() >= 100 {} });
    }
    for turn in 0..3 {
        let server = turn % servers.len();
        // Both ways of going down.
        if turn != 1 {
            servers[server].stop().await;
        }
        servers[server].restart().await;
        sleep(SECOND).await;
    }
    // Past the time for which a restart holds evictions back.
    sleep(2 * TTL + SECOND).await;
    put(&servers[0], "last", json!({})).await;
    join_all(services.iter().map(|service| until_up(service, 101))).await;
    assert!(watchers.try_join_next().is_none(), "a watcher saw fewer than 100");
}

async fn a_frozen_client_turns_suspect_and_then_goes(backing: Backing) {
    let server = start(&backing).await;
    // Nothing is evicted for two TTLs after a start, and the freeze lasts one.
    let settled = Instant::now() + 10 * SECOND;
    let client = sdk([&server.url]).connect().await.unwrap();
    let _others = try_join_all(["a", "b", "c", "d"].map(|id| client.register(shop(id)))).await.unwrap();
    let words = ["register", "shop", "--id", "frozen", "--address", "127.0.0.1:1", "--ttl", "10s", "--"];
    let frozen =
        Process::spawn(server.command(&[&words[..], &["sh", "-c", super::wrapper::WHILE_PARENT_LIVES]].concat()));
    let service = client.service("shop").await.unwrap();
    until_up(&service, 5).await;
    tokio::time::sleep_until(settled).await;

    frozen.signal(Signal::STOP);
    let since = Instant::now();
    within(12 * SECOND, "it is suspect", async || up(&service) == 4).await;
    assert_eq!(service.instances().get("frozen").unwrap().state, InstanceState::Suspect);
    within(16 * SECOND - since.elapsed(), "it is gone", async || service.instances().len() == 4).await;
    frozen.signal(Signal::CONT);
    until_up(&service, 5).await;
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn clients_leave_a_server_whose_traffic_to_etcd_is_dropped_silently() {
    let backing = Backing::etcd().await;
    let Backing::Etcd(etcd) = &backing else { unreachable!() };
    let to_etcd = Proxy::to(&etcd.urls[0]).await;
    let (sound, cut_off) = (start(&backing).await, launch(&backing).env("FLOODWALL_ETCD", &to_etcd.url).start().await);
    let to_sound = Proxy::to(&sound.url).await;
    to_sound.cut();
    let client = sdk([&cut_off.url, &to_sound.url]).connect().await.unwrap();
    let _registration = client.register(shop("own").ttl(10 * SECOND)).await.unwrap();
    let service = client.service("shop").await.unwrap();
    to_sound.restore();

    to_etcd.drop_silently();
    put(&sound, "new", json!({})).await;
    let moved = Status::Connected { url: to_sound.url.clone(), stale: false };
    let moving = async {
        within(15 * SECOND, "the client has moved", async || client.status() == moved).await;
        until_it_shows(&service, "new own").await;
    };
    let all_up = async || listed(&sound).await.iter().all(|one| one["state"] == "up");
    tokio::join!(moving, stays(12 * SECOND, "its heartbeats find the sound server", all_up));
    assert!(cut_off.admin.get("/services/shop").await.header("floodwall-stale").is_some());
}
