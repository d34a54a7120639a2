//! The SDK's prefetched and in-process IDs.

use std::pin::pin;
use std::time::Duration;

use floodwall_client::ErrorKind;
use floodwall_client::ids::Preset;
use floodwall_harness::{Backing, eventually, on_both_stores};
use futures_util::future::join_all;
use serde_json::json;
use tokio::time::timeout;

use super::{assert_distinct, assert_rising, taken_machines};
use crate::{launch, sdk, start};

on_both_stores!(
    a_hundred_handles_share_one_claim_and_no_id,
    an_application_restarts_in_an_outage_and_waits_for_its_claim
);

async fn a_hundred_handles_share_one_claim_and_no_id(backing: Backing) {
    let server = start(&backing).await;
    let client = sdk([&server.url]).connect().await.unwrap();
    let handles = join_all((0..100).map(async |_| client.ids().local().await.unwrap())).await;
    assert_eq!(taken_machines(&server.admin, "default").await.len(), 2);
    let take_in_thread = |local: floodwall_client::ids::LocalIds| {
        tokio::task::spawn_blocking(move || (0..2000).map(|_| local.try_next().unwrap()).collect::<Vec<_>>())
    };
    let each: Vec<_> =
        join_all(handles.into_iter().map(take_in_thread)).await.into_iter().map(Result::unwrap).collect();
    each.iter().for_each(|ids| assert_rising(ids));
    assert_distinct(each.concat());
    assert_eq!(client.ids().local().await.unwrap().figures().issued, 200_000);
}

async fn an_application_restarts_in_an_outage_and_waits_for_its_claim(backing: Backing) {
    let (mut server, cache) = (start(&backing).await, tempfile::tempdir().unwrap());
    server.admin.put("/generators/orders", json!({"tag_bits": 4, "machine_bits": 6})).await.ok();
    let application = sdk([&server.url]).cache_dir(cache.path());
    let first = application.clone().connect().await.unwrap().generator("orders").tagged(9).local().await.unwrap();
    let mut ids = first.batch(1000).await.unwrap();
    server.process.kill();

    let closed = application.clone().connect().await.unwrap();
    let unclaimed = closed.generator("orders").local().await.unwrap();
    let (refusal, ()) = tokio::join!(unclaimed.next(), closed.close());
    assert_eq!(refusal.unwrap_err().kind, ErrorKind::Unavailable);

    let local = application.connect().await.unwrap().generator("orders").tagged(9).local().await.unwrap();
    assert_eq!((local.layout(), local.try_next()), (first.layout(), None));
    let mut waiting = pin!(local.batch(1000));
    timeout(Duration::from_secs(4), &mut waiting).await.unwrap_err();
    server.restart().await;
    ids.extend(waiting.await.unwrap());
    assert_eq!(local.layout().decode(ids[1000]).unwrap().tag, Some(9));
    assert_distinct(ids);
}

#[tokio::test]
async fn a_first_start_in_an_outage_takes_a_fallback_layout_and_issues_nothing_under_a_wrong_one() {
    let (mut server, snapshot) = (start(&Backing::Embedded).await, tempfile::NamedTempFile::new().unwrap());
    server.admin.put("/generators/web", json!({"preset": "javascript"})).await.ok();
    std::fs::write(&snapshot, server.run(&["export"]).await.ok()).unwrap();
    server.process.kill();
    let client = sdk([&server.url]).snapshot(snapshot.path()).connect().await.unwrap();
    assert_eq!(client.ids().local().await.unwrap_err().kind, ErrorKind::Unavailable);
    let local = async |name| client.generator(name).fallback_layout(Preset::Default.layout()).local().await.unwrap();
    let (right, wrong) = (local("default").await, local("web").await);
    server.restart().await;
    right.next().await.unwrap();
    assert_eq!(wrong.next().await.unwrap_err().kind, ErrorKind::Conflict);
}

#[tokio::test]
async fn local_ids_need_no_server_and_end_with_the_client() {
    let mut server = start(&Backing::Embedded).await;
    let client = sdk([&server.url]).connect().await.unwrap();
    let local = client.ids().local().await.unwrap();
    server.process.kill();
    let mut ids = local.batch(100_000).await.unwrap();
    ids.push(client.ids().local().await.unwrap().next().await.unwrap());
    assert_rising(&ids);

    server.restart().await;
    client.close().await;
    assert_eq!((local.try_next(), local.next().await.unwrap_err().kind), (None, ErrorKind::Unavailable));
    eventually("its machine ID is free", async || {
        taken_machines(&server.admin, "default").await.iter().all(|taken| taken["kind"] == "server")
    })
    .await;
}

#[tokio::test]
async fn prefetched_ids_are_shared_by_tasks_at_any_batch_size() {
    let server = start(&Backing::Embedded).await;
    let client = sdk([&server.url]).connect().await.unwrap();
    for (batch, each) in [(1, 10), (7, 50), (1000, 2000)] {
        let prefetched = client.ids().prefetch(batch).await.unwrap();
        let take_some = async |_| {
            let mut ids = Vec::new();
            for _ in 0..each {
                ids.push(prefetched.next().await.unwrap());
            }
            assert_rising(&ids);
            ids
        };
        assert_distinct(join_all((0..10).map(take_some)).await.concat());
    }
    assert_eq!(client.generator("none").prefetch(10).await.unwrap_err().kind, ErrorKind::NotFound);
}

#[tokio::test]
async fn prefetched_ids_outlast_the_server_and_resume_after_it() {
    let mut server = start(&Backing::Embedded).await;
    let prefetched = sdk([&server.url]).connect().await.unwrap().ids().prefetch(100).await.unwrap();
    server.process.kill();
    for _ in 0..100 {
        prefetched.next().await.unwrap();
    }
    assert_eq!(prefetched.next().await.unwrap_err().kind, ErrorKind::Unavailable);
    server.restart().await;
    eventually("IDs come again", async || prefetched.next().await.is_ok()).await;
}

#[tokio::test]
async fn a_quiet_service_does_not_hand_out_old_prefetched_ids() {
    let server = start(&Backing::Embedded).await;
    let prefetched = sdk([&server.url]).connect().await.unwrap().ids().prefetch(100_000).await.unwrap();
    let first = prefetched.next().await.unwrap();
    eventually("the batch is replaced", async || (prefetched.next().await.unwrap() >> 22) - (first >> 22) > 4000).await;
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_claim_moves_with_its_client_to_another_server() {
    let backing = Backing::etcd().await;
    // With machine IDs scarce the reservation is short, and so is extended soon.
    let start_on_four = || launch(&backing).env("FLOODWALL_ID_LAYOUT", "machine_bits=2").start();
    let mut servers = [start_on_four().await, start_on_four().await];
    let client = sdk(servers.iter().map(|server| &server.url)).connect().await.unwrap();
    let local = client.ids().local().await.unwrap();
    let floodwall_client::Status::Connected { url, .. } = client.status() else { panic!("it has just connected") };
    servers.sort_by_key(|server| server.url != url);
    servers[0].process.kill();

    let own = async || taken_machines(&servers[1].admin, "default").await.into_iter().find(|it| it["kind"] == "sdk");
    eventually("the other server shows the claim", async || own().await.is_some()).await;
    let before = own().await.unwrap();
    eventually("it is extended", async || own().await.unwrap()["reserved_until"] != before["reserved_until"]).await;
    assert_eq!(before["machine"], local.layout().decode(local.next().await.unwrap()).unwrap().machine);
    client.ids().next().await.unwrap();
}
