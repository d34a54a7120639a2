//! Limits through the loss of their owner, or of every server.

use std::time::Duration;

use floodwall_harness::{Backing, Signal, eventually, on_both_stores};
use futures_util::FutureExt;
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::fleet::Load;
use super::{check, cluster, owner, passing, patient_cluster, publish};

on_both_stores!(
    promise_6_a_quota_is_neither_refilled_nor_emptied_by_the_owners_death,
    a_clean_stop_hands_over_every_count,
    with_every_server_down_each_client_keeps_its_share,
);

async fn promise_6_a_quota_is_neither_refilled_nor_emptied_by_the_owners_death(backing: Backing) {
    let mut servers = patient_cluster(&backing).await;
    let algorithms = ["token_bucket", "fixed_window", "sliding_window"];
    let call = |resource, key| json!({"resource": resource, "key": key});
    for name in algorithms {
        let rule =
            json!({"kind": "rate", "resource": name, "limit": 6, "per": "300d", "algorithm": name, "per_key": true});
        publish(&servers, name, rule).await;
        assert_eq!(
            [passing(&servers, call(name, "all"), 6).await, passing(&servers, call(name, "some"), 2).await],
            [6, 2]
        );
    }
    let dying = owner(&servers).await;
    // Quotas are saved each second, and nothing shows from outside that they have been.
    sleep(Duration::from_secs(3)).await;
    servers[dying].restart().await;
    for name in algorithms {
        assert_eq!(passing(&servers, call(name, "all"), 6).await, 0, "{name}, perhaps on shares");
    }
    owner(&servers).await;
    eventually("all are in touch", async || servers[0].admin.get("/limits").await.ok()["on_shares"] == json!([])).await;
    for name in algorithms {
        for (key, left) in [("all", 0), ("some", 4), ("none", 6)] {
            assert_eq!(passing(&servers, call(name, key), 9).await, left, "{name} {key}");
        }
    }
}

async fn a_clean_stop_hands_over_every_count(backing: Backing) {
    let mut servers = patient_cluster(&backing).await;
    let rule = json!({"kind": "rate", "resource": "codes", "limit": 1, "per": "59s", "per_key": true});
    publish(&servers, "codes", rule).await;
    let call = |key| json!({"resource": "codes", "key": key});
    assert_eq!(passing(&servers, call("before"), 3).await, 1);
    let stopping = owner(&servers).await;
    servers[stopping].stop().await;
    servers[stopping].restart().await;
    owner(&servers).await;
    eventually("all are in touch", async || servers[0].admin.get("/limits").await.ok()["on_shares"] == json!([])).await;
    assert_eq!([passing(&servers, call("before"), 3).await, passing(&servers, call("after"), 3).await], [0, 1]);

    servers[0].admin.delete("/rules/codes").await.ok();
    eventually("no rule needs no owner", async || servers[0].admin.get("/limits").await.ok()["owner"].is_null()).await;
}

async fn with_every_server_down_each_client_keeps_its_share(backing: Backing) {
    let mut servers = patient_cluster(&backing).await;
    publish(&servers, "r", json!({"kind": "rate", "resource": "r", "limit": 100, "scope": "fleet"})).await;
    let load = Load::start(&servers, "r", &[50; 10]).await;
    servers.iter_mut().for_each(|server| server.process.kill());
    let all_cut_off = async || load.guards.iter().all(|guard| guard.fleet_standing().cut_off_for.is_some());
    eventually("all are on their shares", all_cut_off).await;
    load.measure(1).await;
    let (passed, seconds) = load.measure(4).await;
    assert!(passed.iter().all(|passed| (7.0..=12.5).contains(&(passed / seconds))), "{passed:?} in {seconds} s");

    servers[0].restart().await;
    let reported = async || servers[0].admin.metric("floodwall_limits_calls_on_shares_total").await > 400.0;
    eventually("the fallback shows in the metrics", reported).await;
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn promise_6_a_fleet_limit_holds_when_its_owner_is_killed() {
    a_fleet_limit_holds_through(Signal::KILL).await;
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn promise_6_a_fleet_limit_holds_when_its_owner_freezes() {
    a_fleet_limit_holds_through(Signal::STOP).await;
}

async fn a_fleet_limit_holds_through(signal: Signal) {
    const LIMIT: f64 = 300.0;
    let backing = Backing::etcd().await;
    let mut servers = cluster(&backing, "45ms").await;
    publish(&servers, "r", json!({"kind": "rate", "resource": "r", "limit": LIMIT, "scope": "fleet"})).await;
    publish(&servers, "checked", json!({"kind": "rate", "resource": "checked", "limit": 3000})).await;
    let load = Load::start(&servers, "r", &[500, 400, 200, 150, 100, 50, 40, 30, 20, 10]).await;
    let lost = servers.swap_remove(owner(&servers).await);
    lost.process.signal(signal);

    let measuring = async {
        let (mut passed, mut seconds) = (0.0, 0.0);
        for _ in 0..7 {
            let (each, time) = load.measure(2).await;
            assert!(each.iter().sum::<f64>() > LIMIT / 10.0, "the fleet has all but stopped: {each:?}");
            (passed, seconds) = (passed + each.iter().sum::<f64>(), seconds + time);
        }
        // One burst, and the permits for 200 ms of five times the limit.
        assert!(passed <= LIMIT * (seconds + 2.0), "{passed} in {seconds} s");
    };
    let watching = async {
        let guard = &load.guards[0];
        eventually("a client turns to its share", async || guard.fleet_standing().cut_off_for.is_some()).await;
        assert!(guard.enter("r").now_or_never().is_some(), "later calls do not wait");
        check(&servers[0], "checked").await.ok();
        eventually("the fallback shows", async || {
            servers[0].admin.metric("floodwall_limits_checks_on_shares").await > 0.0
        })
        .await;
        owner(&servers).await;
    };
    let (_, watched) = tokio::join!(measuring, timeout(Duration::from_secs(15), watching));
    watched.expect("a new owner within 15 seconds");

    if signal == Signal::STOP {
        lost.process.signal(Signal::CONT);
        eventually("the old owner knows", async || lost.admin.metric("floodwall_limits_owned").await == 0.0).await;
    }
    let all_in_touch = async || load.guards.iter().all(|guard| guard.fleet_standing().cut_off_for.is_none());
    eventually("all clients are back", all_in_touch).await;
}
