//! Promises 2 to 4, for documents.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use floodwall_client::documents::{Kind, Source};
use floodwall_client::{ErrorKind, Status};
use floodwall_harness::{Backing, Proxy, Signal, eventually, on_both_stores, stays};
use futures_util::future::join_all;
use reqwest::Method;
use serde_json::{Map, json};

use super::{Pool, column, neighbour, put_bytes, put_if, revision};
use crate::{launch, sdk, start};

on_both_stores!(
    an_acknowledged_change_is_never_lost,
    two_edits_of_one_version_never_both_succeed,
    a_client_never_goes_back,
    a_client_never_sees_half_of_one_change,
    our_outage_is_not_the_users_outage,
    a_client_never_reads_older_than_its_own_write,
);

async fn an_acknowledged_change_is_never_lost(backing: Backing) {
    let mut server = start(&backing).await;
    let (rest, count) = (server.admin.clone(), Cell::new(0));
    let write_until_killed = async |writer| {
        let mut acknowledged = Vec::new();
        loop {
            let name = format!("{writer}-{}", acknowledged.len());
            match rest.request(Method::PUT, &format!("/configs/{name}")).body(name.clone()).send().await {
                Ok(reply) if reply.status().is_success() => acknowledged.push((name, reply.headers()["etag"].clone())),
                _ => return acknowledged,
            }
            count.set(count.get() + 1);
        }
    };
    let killing = async {
        eventually("many writes are acknowledged", async || count.get() > 100).await;
        server.process.kill();
    };
    let (acknowledged, ()) = tokio::join!(join_all((0..8).map(write_until_killed)), killing);
    if let Backing::Etcd(mut etcd) = backing {
        etcd.members[0].respawn(|_| {});
        etcd.wait_until_healthy().await;
        server.restart().await;
        return all_are_there(&rest, acknowledged.concat()).await;
    }
    server.restart().await;
    all_are_there(&rest, acknowledged.concat()).await;
}

async fn all_are_there(rest: &floodwall_harness::Rest, acknowledged: Vec<(String, http::HeaderValue)>) {
    for (name, tag) in acknowledged {
        let read = rest.get(&format!("/configs/{name}")).await;
        assert_eq!((read.text(), &read.headers["etag"]), (name, &tag));
    }
}

async fn two_edits_of_one_version_never_both_succeed(backing: Backing) {
    let (server, other) = (start(&backing).await, neighbour(&backing).await);
    let doors = [&server.admin, &other.as_ref().unwrap_or(&server).admin];
    let rule = |limit| json!({"kind": "concurrency", "resource": "db", "limit": limit});
    let mut tag = revision(server.admin.put("/rules/db", rule(0)).await).to_string();
    for _ in 0..3 {
        let replies = join_all((0..20).map(|n| put_if(doors[n % 2], "/rules/db", ("if-match", &tag), rule(n)))).await;
        let (won, lost): (Vec<_>, Vec<_>) = replies.iter().partition(|reply| reply.status == 200);
        assert!(won.len() == 1 && lost.iter().all(|reply| reply.status == 412), "{replies:?}");
        tag = won[0].json()["revision"].to_string();
    }
    let unconditional = join_all((0..20).map(|n| doors[n % 2].put("/rules/db", rule(n)))).await;
    let last = unconditional.into_iter().map(revision).max().unwrap();
    let live = server.admin.get(&format!("/rules/db?after={}", last - 1)).await;
    assert_eq!(revision(live), last);
    assert_eq!(column(&server.admin.get("/rules/db/history").await.ok()["items"], "revision").len(), 24);
}

/// On etcd the client meets a server that is behind it. On the embedded store it meets one that was killed.
async fn a_client_never_goes_back(backing: Backing) {
    let (mut server, cache) = (start(&backing).await, tempfile::tempdir().unwrap());
    put_bytes(&server.admin, "/configs/pool.json", r#"{"size": 1}"#).await.ok();
    let mut behind = None;
    if let Backing::Etcd(etcd) = &backing {
        let proxy = Proxy::to(&etcd.urls[0]).await;
        let cut_off = launch(&backing).env("FLOODWALL_ETCD", &proxy.url).start().await;
        proxy.cut();
        behind = Some((cut_off, proxy));
    }
    let urls: Vec<_> = behind.iter().map(|(behind, _)| &behind.url).chain([&server.url]).cloned().collect();
    let connect = async || sdk(&urls).cache_dir(cache.path()).connect().await.unwrap();
    put_bytes(&server.admin, "/configs/pool.json", r#"{"size": 2}"#).await.ok();
    server.admin.put("/switches/a", json!({"degraded": true})).await.ok();
    let mut client = connect().await;
    for run in 0..2 {
        let (pool, switch) = (client.config::<Pool>("pool.json").await.unwrap(), client.switch("a").await.unwrap());
        let is_newest = async || pool.get().size == 2 && switch.is_degraded();
        if run == 0 {
            eventually("it has the newest", is_newest).await;
            server.process.kill();
        }
        stays(Duration::from_secs(2), "it keeps the newest", is_newest).await;
        client.close().await;
        client = connect().await;
    }
    let mut pool = client.config::<Pool>("pool.json").await.unwrap();
    server.restart().await;
    behind.iter().for_each(|(_, proxy)| proxy.restore());
    put_bytes(&server.admin, "/configs/pool.json", r#"{"size": 3}"#).await.ok();
    assert_eq!(pool.changed().await.size, 3);
}

async fn a_client_never_sees_half_of_one_change(backing: Backing) {
    let server = start(&backing).await;
    let client = sdk([&server.url]).connect().await.unwrap();
    put_bytes(&server.admin, "/configs/pool.json", r#"{"size": 0}"#).await.ok();
    let names: Vec<_> = (0..30).map(|n| format!("s{n}")).collect();
    let switches: Vec<_> = join_all(names.iter().map(|name| client.switch(name))).await.into_iter().flatten().collect();
    let (pool, is_done) = (client.config::<Pool>("pool.json").await.unwrap(), Arc::new(AtomicBool::new(false)));
    // Change n degrades n% of keys and sets the size to n, so nothing read later may show less than what was read before.
    let buckets = floodwall_model::documents::Buckets::of;
    let key_at = |name: &str, percent: u16| {
        (0..).map(|key: u32| key.to_string()).find(|key| buckets(name).place(key.as_bytes()) / 100 == percent).unwrap()
    };
    let keys: Vec<Vec<_>> = names.iter().map(|name| (0..20).map(|percent| key_at(name, percent)).collect()).collect();
    let (done, seen) = (is_done.clone(), pool.clone());
    let reading = std::thread::spawn(move || {
        let mut newest = 0;
        while !done.load(Ordering::Relaxed) {
            let sizes = switches
                .iter()
                .zip(&keys)
                .map(|(switch, keys)| keys.partition_point(|key| switch.is_degraded_for(key)));
            for size in sizes.chain(std::iter::once_with(|| seen.get().size as usize)) {
                assert!(size >= newest, "change {newest} was seen, and then change {size}");
                newest = size;
            }
            std::thread::yield_now();
        }
    });
    for n in 1..=20 {
        let switches: Map<_, _> =
            names.iter().map(|name| (name.clone(), json!({"degraded": true, "percent": n}))).collect();
        server
            .admin
            .post(
                "/apply",
                json!({"switches": switches, "configs": {"pool.json": {"text": json!({"size": n}).to_string()}}}),
            )
            .await
            .ok();
    }
    eventually("the last change has arrived", async || pool.get().size == 20).await;
    is_done.store(true, Ordering::Relaxed);
    reading.join().unwrap();
}

async fn our_outage_is_not_the_users_outage(backing: Backing) {
    let (mut server, cache) = (start(&backing).await, tempfile::tempdir().unwrap());
    server.admin.put("/switches/a", json!({"degraded": true})).await.ok();
    put_bytes(&server.admin, "/configs/pool.yaml", "size: 7").await.ok();
    let url = server.url.clone();
    let run_application = async || {
        let client = sdk([&url]).cache_dir(cache.path()).connect().await.unwrap();
        let (switch, pool) = (client.switch("a").await.unwrap(), client.config::<Pool>("pool.yaml").await.unwrap());
        assert_eq!((switch.is_degraded(), pool.get().size, pool.rejection()), (true, 7, None));
        (client, switch, pool)
    };
    let (running, switch, pool) = run_application().await;
    assert_eq!(running.freshness().unwrap().stale_for, None);
    let is_stale = async || running.freshness().unwrap().stale_for.is_some();

    if let Backing::Etcd(etcd) = &backing {
        etcd.members[0].signal(Signal::KILL);
        eventually("it knows that the store is away", is_stale).await;
        run_application().await.0.close().await;
    }
    server.process.kill();
    eventually("it has lost the server", async || matches!(running.status(), Status::Disconnected { .. })).await;
    assert_eq!((switch.is_degraded(), pool.get().size, is_stale().await), (true, 7, true));
    running.close().await;

    let (restarted, ..) = run_application().await;
    let freshness = restarted.freshness().unwrap();
    assert!(freshness.source == Source::Cache && freshness.stale_for > Some(Duration::ZERO), "{freshness:?}");
}

/// Tries `call` until the client has found the way that is open.
async fn once_through<T>(call: impl AsyncFn() -> Result<T, floodwall_client::Error>) -> T {
    let mut outcome = None;
    eventually("a server is reached", async || {
        outcome = Some(call().await).filter(|tried| !matches!(tried, Err(cut) if cut.kind == ErrorKind::Unavailable));
        outcome.is_some()
    })
    .await;
    outcome.unwrap().unwrap()
}

async fn a_client_never_reads_older_than_its_own_write(backing: Backing) {
    let server = start(&backing).await;
    let mut other = None;
    if let Backing::Etcd(etcd) = &backing {
        let to_store = Proxy::to(&etcd.urls[0]).await;
        other = Some((launch(&backing).env("FLOODWALL_ETCD", &to_store.url).start().await, to_store));
    }
    let ways =
        [Proxy::to(&server.url).await, Proxy::to(other.as_ref().map_or(&server.url, |(other, _)| &other.url)).await];
    let client = sdk(ways.iter().map(|way| &way.url)).connect().await.unwrap();
    let only = |open: usize| {
        ways[open].restore();
        ways[1 - open].cut();
    };
    let names: Vec<_> = (0..25).map(|n| n.to_string()).collect();
    let write = async |name: &str, round: u32| {
        once_through(async || client.edit(Kind::Config, name).put(round.to_string()).await).await
    };
    let read = async |name: &str| once_through(async || client.document(Kind::Config, name).await).await.revision;
    for round in 0..40 {
        only(0);
        let written = join_all(names.iter().map(|name| write(name, round))).await;
        only(1);
        assert_eq!(join_all(names.iter().map(|name| read(name))).await, written);
    }
    // The second server is seldom behind by chance, so now it is made to be.
    if let Some((_, to_store)) = &other {
        to_store.cut();
        only(0);
        let written = write("0", 40).await;
        only(1);
        let restoring = async {
            tokio::time::sleep(Duration::from_millis(500)).await;
            to_store.restore();
        };
        assert_eq!(tokio::join!(read("0"), restoring).0, written);
    }
}
