//! Fleet-wide rules, between SDK clients and checks.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use floodwall_client::traffic::{Call, Guard, Reason};
use floodwall_harness::{Backing, Server, eventually, on_both_stores};
use floodwall_proto::v1::fleet_limits_client::FleetLimitsClient;
use floodwall_proto::v1::{LimitRequest, limit_request};
use futures_util::future::join_all;
use serde_json::json;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::{channel, check, guarded, passing, patient_cluster, publish};

on_both_stores!(
    each_algorithm_passes_its_limit_over_two_clients,
    clients_and_checks_share_a_quota,
    places_are_shared_and_come_back_when_a_client_closes,
);

/// Clients that keep calling one resource.
pub(super) struct Load {
    pub(super) guards: Vec<Guard>,
    passed: Vec<Arc<AtomicU64>>,
    _tasks: JoinSet<()>,
}

impl Load {
    /// Starts a client for each of `rates`, and waits until the owner knows them all.
    pub(super) async fn start(servers: &[Server], resource: &'static str, rates: &[u32]) -> Self {
        let guards: Vec<_> = join_all(rates.iter().map(async |_| guarded(servers).await.1)).await;
        let (passed, mut tasks) = (Vec::from_iter(rates.iter().map(|_| Arc::<AtomicU64>::default())), JoinSet::new());
        for ((guard, passed), rate) in guards.iter().cloned().zip(passed.clone()).zip(rates) {
            let mut ticks = tokio::time::interval(Duration::from_secs(1) / *rate);
            ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Skip);
            tasks.spawn(async move {
                loop {
                    ticks.tick().await;
                    passed.fetch_add(guard.enter(resource).await.is_ok().into(), Relaxed);
                }
            });
        }
        eventually("the owner knows all clients", async || {
            let standings = servers[0].admin.get("/limits").await.ok();
            standings["items"]
                .as_array()
                .unwrap()
                .iter()
                .any(|it| it["rule"] == resource && it["members"] == rates.len())
        })
        .await;
        // The first burst goes by, and all hear of their shares.
        sleep(Duration::from_millis(1500)).await;
        Self { guards, passed, _tasks: tasks }
    }

    /// What each client passes in about `seconds`, and how long that really was.
    pub(super) async fn measure(&self, seconds: u64) -> (Vec<f64>, f64) {
        self.passed.iter().for_each(|passed| passed.store(0, Relaxed));
        let started = Instant::now();
        sleep(Duration::from_secs(seconds)).await;
        (self.passed.iter().map(|passed| passed.load(Relaxed) as f64).collect(), started.elapsed().as_secs_f64())
    }
}

async fn each_algorithm_passes_its_limit_over_two_clients(backing: Backing) {
    let servers = patient_cluster(&backing).await;
    let each = ["token_bucket", "leaky_bucket", "fixed_window", "sliding_window"].map(async |algorithm| {
        let rule =
            json!({"kind": "rate", "resource": algorithm, "limit": 30, "algorithm": algorithm, "scope": "fleet"});
        publish(&servers, algorithm, rule).await;
        let load = Load::start(&servers, algorithm, &[100, 60]).await;
        // A stalled machine offers too little, so only passing too much fails at once.
        eventually(algorithm, async || {
            let (passed, seconds) = load.measure(5).await;
            let periods = passed.iter().sum::<f64>() / 30.0;
            assert!(periods < seconds + 1.5, "{algorithm}: {passed:?} in {seconds} s");
            periods > seconds - 1.0
        })
        .await;
    });
    join_all(each).await;
}

async fn clients_and_checks_share_a_quota(backing: Backing) {
    let servers = patient_cluster(&backing).await;
    let rule = |scope| json!({"kind": "rate", "resource": scope, "limit": 10, "per": "30d", "scope": scope});
    publish(&servers, "shared", rule("fleet")).await;
    publish(&servers, "own", rule("instance")).await;
    let (client, guard) = guarded(&servers).await;
    for resource in ["fleet", "instance"].repeat(3) {
        eventually("the client is in touch", async || guard.fleet_standing().cut_off_for.is_none()).await;
        drop(guard.enter(resource).await.unwrap());
    }
    eventually("the client's calls are counted, and no more", async || {
        let items = servers[0].admin.get("/limits").await.ok()["items"].take();
        (&items[0]["in_use"], &items[1]["in_use"]) == (&json!(0.0), &json!(3.0))
    })
    .await;
    // A call that was judged by the share is counted twice until the permit that came late is given back.
    let mut passed = 0;
    eventually("the rest of the quota has passed", async || {
        passed += passing(&servers, json!({"resource": "fleet"}), 12).await;
        passed >= 7
    })
    .await;
    assert_eq!(passed, 7);
    assert_eq!(passing(&servers, json!({"resource": "instance"}), 12).await, 10);
    eventually("the client is refused", async || guard.enter("fleet").await.is_err()).await;
    drop(guard.enter("instance").await.unwrap());
    assert!(servers[0].run(&["limits"]).await.ok().contains("Counted by: node-"));
    client.close().await;

    let mut grpc = FleetLimitsClient::new(channel(&servers[0]));
    let wild = limit_request::Permits {
        least: u64::MAX,
        need: u64::MAX,
        extra: u64::MAX,
        owed: u64::MAX,
        ..Default::default()
    };
    for (share, is_valid) in [(f64::NAN, false), (0.5, true)] {
        let rules = vec![limit_request::Rule {
            rule: "shared".into(),
            share,
            permits: vec![wild.clone()],
            ..Default::default()
        }];
        let reply = grpc.ask(LimitRequest { member: "wild".into(), rules, ..Default::default() }).await;
        assert_eq!(reply.ok().map(|reply| reply.into_inner().rules[0].permits[0].granted), is_valid.then_some(0));
    }
}

async fn places_are_shared_and_come_back_when_a_client_closes(backing: Backing) {
    let servers = patient_cluster(&backing).await;
    publish(&servers, "db", json!({"kind": "concurrency", "resource": "db", "limit": 2, "scope": "fleet"})).await;
    let ((first, holder), (_second, waiter)) = (guarded(&servers).await, guarded(&servers).await);
    let mut held = Vec::new();
    eventually("one client has both places", async || {
        held.extend(holder.enter("db").await);
        held.len() == 2
    })
    .await;
    eventually("checks are refused", async || check(servers.last().unwrap(), "db").await.status == 429).await;
    eventually("the other client is refused", async || {
        waiter.enter("db").await.is_err_and(|refusal| refusal.reason() == Reason::Bulkhead)
    })
    .await;
    first.close().await;
    eventually("the places are back", async || waiter.enter("db").await.is_ok()).await;
}

#[tokio::test]
async fn a_rule_that_counts_keys_apart_shows_its_busiest_key() {
    let servers = patient_cluster(&Backing::Embedded).await;
    publish(&servers, "a", json!({"kind": "rate", "resource": "a", "limit": 3, "per": "30d", "per_key": true})).await;
    let places = json!({"kind": "concurrency", "resource": "b", "limit": 1, "scope": "fleet", "per_key": true});
    publish(&servers, "b", places).await;
    assert_eq!(passing(&servers, json!({"resource": "a", "key": "ann"}), 4).await, 3);
    assert_eq!(passing(&servers, json!({"resource": "a", "key": "bob"}), 1).await, 1);
    let ((_client, guard), mut inside) = (guarded(&servers).await, Vec::new());
    eventually("both rules show their use", async || {
        inside.extend(guard.enter(Call::to("b").key("ann")).await);
        let items = servers[0].admin.get("/limits").await.ok()["items"].take();
        items[0]["in_use"] == 3.0 && items[1]["in_use"] == 1.0
    })
    .await;
}
