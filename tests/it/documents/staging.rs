//! Rollouts, drills and plans.

use floodwall_client::documents::{Config, Switch};
use floodwall_harness::{Backing, Server, eventually, on_both_stores};
use futures_util::future::join_all;
use serde_json::{Map, Value, json};

use super::{Pool, column, neighbour, put_bytes, revision};
use crate::{sdk, start};

on_both_stores!(
    staged_clients_keep_their_version_until_the_rollout_ends,
    a_rollout_aborts_when_one_of_its_clients_rejects_it,
    a_rollout_aborts_when_a_client_rejects_it_and_is_gone_at_once,
    a_drill_records_whether_the_fallback_ran,
    a_plan_is_applied_and_undone_at_one_revision,
    a_temporary_change_does_not_make_a_plan_permanent,
);

const POOL: &str = "/configs/pool.yaml";

async fn pool_of(server: &Server, id: String, zone: &str) -> Config<Pool> {
    sdk([&server.url]).id(id).zone(zone).connect().await.unwrap().config("pool.yaml").await.unwrap()
}

async fn staged_clients_keep_their_version_until_the_rollout_ends(backing: Backing) {
    let mut server = start(&backing).await;
    let rest = server.admin.clone();
    put_bytes(&rest, POOL, "size: 1").await.ok();
    let pools = join_all((0..30).map(|n| pool_of(&server, format!("client-{n}"), "a"))).await;
    let having = async |size| {
        eventually("all have confirmed", async || rest.get(&format!("{POOL}/proof")).await.ok()["applied"] == 30).await;
        (0..30).filter(|n| pools[*n].get().size == size).collect::<Vec<_>>()
    };
    let staged =
        put_bytes(&rest, &format!("{POOL}?rollout_percent=10"), "size: 2").await.ok()["rollout"]["revision"].clone();
    let few = having(2).await;
    assert!((1..10).contains(&few.len()), "{few:?}");
    put_bytes(&rest, POOL, "size: 3").await.problem(409);
    assert_eq!(
        [rest.get(POOL).await.text(), rest.get(&format!("{POOL}?revision={staged}")).await.text()],
        ["size: 1", "size: 2"]
    );
    server.restart().await;
    assert_eq!(having(2).await, few);

    rest.post(&format!("{POOL}/widen"), json!({"percent": 60})).await.ok();
    let more = having(2).await;
    assert!(more.len() > few.len() && more.len() < 30 && few.iter().all(|n| more.contains(n)), "{more:?}");
    rest.post(&format!("{POOL}/widen"), json!({"percent": 10})).await.problem(400);
    let aborted = revision(rest.post(&format!("{POOL}/abort"), Value::Null).await);
    assert!(having(1).await.len() == 30 && pools.iter().all(|pool| pool.revision().0 == aborted));

    put_bytes(&rest, &format!("{POOL}?rollout_percent=10"), "size: 4").await.ok();
    assert_eq!(having(4).await, few);
    rest.post(&format!("{POOL}/promote"), Value::Null).await.ok();
    assert_eq!((having(4).await.len(), rest.get(POOL).await.text()), (30, "size: 4".into()));
    rest.post(&format!("{POOL}/promote"), Value::Null).await.problem(409);
}

async fn a_rollout_aborts_when_one_of_its_clients_rejects_it(backing: Backing) {
    let (server, other) = (start(&backing).await, neighbour(&backing).await);
    let other = other.as_ref().unwrap_or(&server);
    put_bytes(&other.admin, POOL, "size: 1").await.ok();
    let (canary, rest) = (pool_of(other, "canary".into(), "a").await, pool_of(other, "rest".into(), "b").await);
    put_bytes(&server.admin, &format!("{POOL}?rollout_labels=zone=a&abort_on_rejection=true"), "size: -1").await.ok();
    let last = async || server.admin.get(&format!("{POOL}/history")).await.ok()["items"][0].clone();
    eventually("it is aborted", async || last().await["action"] == "abort").await;
    assert!(last().await["detail"].as_str().unwrap().contains("client canary rejected it"));
    assert_eq!(server.admin.get(&format!("{POOL}/proof?wait=30s")).await.ok()["applied"], 2);
    assert_eq!((canary.get().size, canary.rejection(), rest.get().size), (1, None, 1));
}

async fn a_rollout_aborts_when_a_client_rejects_it_and_is_gone_at_once(backing: Backing) {
    let (server, other) = (start(&backing).await, neighbour(&backing).await);
    for server in other.iter().chain([&server]) {
        put_bytes(&server.admin, POOL, "size: 1").await.ok();
        let stage = async || {
            put_bytes(&server.admin, &format!("{POOL}?rollout_percent=100&abort_on_rejection=true"), "size: -1")
                .await
                .ok()
        };
        let is_aborted_by = async |id: &str| {
            let last = async || server.admin.get(&format!("{POOL}/history")).await.ok()["items"][0].clone();
            eventually("it is aborted", async || last().await["action"] == "abort").await;
            assert!(last().await["detail"].as_str().unwrap().contains(&format!("client {id} rejected it")));
        };

        stage().await;
        let starting = sdk([&server.url]).id("starting");
        let exit_on_error = move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
            runtime.block_on(async { starting.connect().await.unwrap().config::<Pool>("pool.yaml").await.unwrap_err() })
        };
        tokio::task::spawn_blocking(exit_on_error).await.unwrap();
        is_aborted_by("starting").await;

        let running = sdk([&server.url]).id("running").connect().await.unwrap();
        let (rejects, mut rejected) = tokio::sync::watch::channel(());
        let parse = move |bytes: &[u8]| {
            (bytes == b"size: 1").then_some(()).ok_or("too small").inspect_err(|_| rejects.send_replace(()))
        };
        let _pool = running.config_with("pool.yaml", parse).await.unwrap();
        tokio::join!(stage(), async {
            rejected.changed().await.unwrap();
            running.close().await;
        });
        is_aborted_by("running").await;
    }
}

async fn a_drill_records_whether_the_fallback_ran(backing: Backing) {
    let (server, other) = (start(&backing).await, neighbour(&backing).await);
    let other = other.as_ref().unwrap_or(&server);
    let switch_of = async |id: &str, zone| {
        sdk([&other.url]).id(id).zone(zone).connect().await.unwrap().switch("ads").await.unwrap()
    };
    let [busy, idle, spared]: [Switch; 3] =
        [switch_of("busy", "a").await, switch_of("idle", "a").await, switch_of("spared", "b").await];
    server.admin.post("/switches/ads/drill", Value::Null).await.problem(409);
    assert!(![&busy, &idle, &spared].iter().any(|switch| switch.is_degraded()));
    eventually("both have reported a read", async || {
        let tried = server.admin.post("/switches/ads/drill", json!({"clients": 5, "labels": {"zone": "a"}})).await;
        let clients = tried.json()["drill"]["clients"].as_object().map_or(0, Map::len);
        server.admin.delete("/switches/ads/drill").await;
        clients == 2
    })
    .await;

    let serving = async {
        loop {
            assert!(!spared.is_degraded());
            busy.is_degraded();
            tokio::time::sleep(std::time::Duration::from_millis(10)).await;
        }
    };
    let drilled = tokio::select! {
        drilled = server.run(&["switch", "drill", "ads", "--clients=5", "--labels=zone=a", "--duration=4s", "--json"]) => drilled,
        () = serving => unreachable!(),
    };
    let drill: Value = serde_json::from_str(&drilled.stdout).expect(&drilled.stderr);
    assert_eq!((drilled.code, &drill["clients"]), (1, &json!({"busy": "exercised", "idle": "not_exercised"})));
    eventually("it is over for the clients", async || !busy.is_degraded() && !idle.is_degraded()).await;
    let history = &server.admin.get("/switches/ads/history").await.ok()["items"];
    assert_eq!(history[0]["detail"], "the fallback ran on 1 of 2 clients");
    server.admin.post("/switches/ads/rollback", json!({"revision": history[1]["revision"]})).await.problem(400);
}

#[tokio::test]
async fn a_drill_gives_way_to_a_write_and_ends_without_a_server() {
    let mut server = start(&Backing::Embedded).await;
    let switch = sdk([&server.url]).connect().await.unwrap().switch("ads").await.unwrap();
    let drill = async |duration| {
        let starts = async || {
            !switch.is_degraded()
                && server.admin.post("/switches/ads/drill", json!({"duration": duration})).await.status == 200
        };
        eventually("it starts", starts).await;
        eventually("it is degraded", async || switch.is_degraded()).await;
    };
    drill("1h").await;
    server.admin.put("/switches/ads", json!({"degraded": false})).await.ok();
    drill("3s").await;
    server.process.kill();
    eventually("the client ends it", async || !switch.is_degraded()).await;
}

async fn a_plan_is_applied_and_undone_at_one_revision(backing: Backing) {
    let mut server = start(&backing).await;
    let (rest, rule) = (server.admin.clone(), |limit| json!({"kind": "concurrency", "resource": "db", "limit": limit}));
    rest.put("/switches/s0", json!({"degraded": false, "owner": "web"})).await.ok();
    rest.put("/rules/dropped", rule(1)).await.ok();
    let before = rest.get("/export").await.text();
    let switches: Map<_, _> = (0..38).map(|n| (format!("s{n}"), json!({"degraded": true}))).collect();
    rest.put("/plans/sale%20day", json!({"switches": switches, "rules": {"db": rule(5), "dropped": null}})).await.ok();

    let applied = revision(rest.post("/plans/sale%20day/apply", Value::Null).await);
    assert_eq!(column(&rest.get("/switches").await.ok()["items"], "revision"), [applied; 38]);
    assert_eq!(column(&rest.get("/rules").await.ok()["items"], "revision"), [applied]);
    assert_eq!(rest.get("/switches/s0").await.ok()["owner"], "web");
    rest.post("/plans/sale%20day/apply", Value::Null).await.problem(409);
    rest.delete("/plans/sale%20day").await.problem(409);

    rest.put("/rules/db", rule(9)).await.ok();
    server.restart().await;
    let undone = rest.post("/plans/sale%20day/undo", Value::Null).await.ok();
    assert_eq!(undone["left"], json!([{"kind": "rule", "name": "db"}]));
    assert_eq!(column(&rest.get("/rules").await.ok()["items"], "limit"), [9, 1]);
    rest.delete("/rules/db").await.ok();

    rest.post("/plans/sale%20day/apply?revert_after=100ms", Value::Null).await.ok();
    eventually("it undoes itself", async || rest.delete("/plans/sale%20day").await.status == 200).await;
    assert_eq!(rest.get("/export").await.text(), before);
}

async fn a_temporary_change_does_not_make_a_plan_permanent(backing: Backing) {
    let mut server = start(&backing).await;
    let (rest, rule) = (server.admin.clone(), |limit| json!({"kind": "concurrency", "resource": "db", "limit": limit}));
    let post = async |path| rest.post(path, Value::Null).await.ok();
    let limits = async || column(&rest.get("/rules").await.ok()["items"], "limit");
    let names = ["aborted", "covered", "reverted", "rewritten", "timed"];
    for name in names {
        rest.put(&format!("/rules/{name}"), rule(1)).await.ok();
    }
    rest.put("/plans/sale", json!({"rules": Map::from_iter(names.map(|name| (name.into(), rule(2))))})).await.ok();
    rest.put("/plans/peak", json!({"rules": {"covered": rule(3)}})).await.ok();
    post("/plans/sale/apply").await;

    rest.put("/rules/aborted?rollout_percent=50", rule(3)).await.ok();
    post("/rules/aborted/abort").await;
    post("/plans/peak/apply").await;
    post("/plans/peak/undo").await;
    rest.put("/rules/rewritten", rule(2)).await.ok();
    for path in ["reverted?revert_after=1ms", "rewritten?revert_after=1ms", "timed?revert_after=1h"] {
        rest.put(&format!("/rules/{path}"), rule(3)).await.ok();
    }
    eventually("the short timers run out", async || limits().await == [2, 2, 2, 2, 3]).await;

    server.restart().await;
    assert_eq!(column(&post("/plans/sale/undo").await["left"], "name"), ["rewritten"]);
    assert_eq!(limits().await, [1, 1, 1, 2, 3]);
    rest.put("/rules/timed?revert_after=1ms", rule(3)).await.ok();
    eventually("it goes back to before the plan", async || limits().await == [1, 1, 1, 2, 1]).await;
}
