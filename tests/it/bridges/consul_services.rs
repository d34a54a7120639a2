//! Consul's agent, health and catalog calls, as Spring Cloud Consul makes them among others.

use floodwall_harness::{Backing, Server, eventually, on_both_stores};
use serde_json::{Value, json};

use super::{backend, register};
use crate::start;

on_both_stores!(
    a_lapsed_instance_comes_back_with_its_next_pass_even_after_a_restart,
    a_blocking_read_wakes_when_a_service_first_appears,
    suspects_that_the_guard_holds_stay_passing,
);

async fn passing(server: &Server, service: &str) -> usize {
    server.admin.get(&format!("//v1/health/service/{service}?passing")).await.ok().as_array().unwrap().len()
}

async fn a_lapsed_instance_comes_back_with_its_next_pass_even_after_a_restart(backing: Backing) {
    let mut server = start(&backing).await;
    register(&server, json!({"ID": "a/1", "Name": "web", "Port": 80, "Check": {"TTL": "2s", "Status": "passing"}}))
        .await;
    eventually("it lapses", async || passing(&server, "web").await == 0).await;
    server.stop().await;
    server.restart().await;
    let listed = &server.admin.get("/services/web").await.ok()["instances"][0];
    assert_eq!((&listed["state"], &listed["address"]), (&json!("suspect"), &json!("127.0.0.1:80")));
    eventually("a pass revives it", async || {
        server.admin.put("//v1/agent/check/pass/service%3Aa/1?note=", Value::Null).await.ok();
        passing(&server, "web").await == 1
    })
    .await;
}

async fn suspects_that_the_guard_holds_stay_passing(backing: Backing) {
    let server = start(&backing).await;
    let instance = json!({"address": "127.0.0.1:80", "ttl": "3s"});
    let paths = ["a", "b", "c"].map(|id| format!("/services/web/instances/{id}"));
    futures_util::future::join_all(paths.iter().map(|path| server.admin.put(path, instance.clone()))).await;
    eventually("all are held", async || server.admin.metric("floodwall_registry_held_instances").await == 3.0).await;
    assert_eq!(passing(&server, "web").await, 3);
    assert_eq!(server.admin.get("//v1/health/state/critical").await.ok(), json!([]));
    server.run(&["release", "web"]).await.ok();
    assert_eq!(passing(&server, "web").await, 0);
}

async fn a_blocking_read_wakes_when_a_service_first_appears(backing: Backing) {
    let server = start(&backing).await;
    for (name, path) in [("a", "catalog/services"), ("b", "health/service/b"), ("c", "catalog/service/c")] {
        let index: u64 =
            server.admin.get(&format!("//v1/{path}")).await.header("x-consul-index").unwrap().parse().unwrap();
        let blocked = format!("//v1/{path}?index={index}&wait=20m");
        let (woken, ()) =
            tokio::join!(server.admin.get(&blocked), register(&server, json!({"Name": name, "Port": 80})));
        assert!(woken.text().contains(&format!("\"{name}\"")), "{path}: {}", woken.text());
        assert!(woken.header("x-consul-index").unwrap().parse::<u64>().unwrap() > index.max(1));
    }
}

#[tokio::test]
async fn an_index_from_another_system_gets_an_answer_with_ours() {
    let server = start(&Backing::Embedded).await;
    let reply = server.admin.get("//v1/catalog/services?index=999999999999&wait=10ms").await;
    assert_eq!((reply.ok(), reply.header("x-consul-index").unwrap().len() < 12), (json!({}), true));
}

#[tokio::test]
async fn springs_default_registration_is_probed_until_it_passes() {
    let (server, port) = (start(&Backing::Embedded).await, backend("UP").await);
    let check = json!({"Script": null, "Interval": "1s", "TTL": null, "HTTP": format!("http://localhost:{port}/actuator/health"),
        "Method": null, "Header": {}, "TCP": null, "Timeout": null, "TLSSkipVerify": null, "Status": null});
    let meta = json!({"secure": "false"});
    register(
        &server,
        json!({"ID": "shop-1", "Name": "shop", "Tags": [], "Address": "127.0.0.1", "Meta": meta, "Port": port,
        "EnableTagOverride": null, "Check": check, "Checks": null}),
    )
    .await;
    eventually("the probe passes", async || passing(&server, "shop").await == 1).await;

    for (enable, listed) in [(true, 0), (false, 1)] {
        server
            .admin
            .put(&format!("//v1/agent/service/maintenance/shop-1?enable={enable}&reason=deploy"), Value::Null)
            .await
            .ok();
        assert_eq!(passing(&server, "shop").await, listed);
        assert_eq!(server.admin.get("//v1/agent/service/shop-1").await.ok()["Meta"], meta);
    }
}

#[tokio::test]
async fn a_lone_critical_instance_goes_when_it_asked_to_but_a_whole_fleet_is_held() {
    let server = start(&Backing::Embedded).await;
    let check = json!({"TTL": "1s", "Status": "passing", "DeregisterCriticalServiceAfter": "2s"});
    register(&server, json!({"Name": "lone", "Port": 80, "Check": check, "Namespace": "other"})).await;
    for id in ["a", "b", "c"] {
        register(&server, json!({"ID": id, "Name": "fleet", "Port": 80, "Check": check})).await;
    }
    eventually("the lone one goes", async || {
        server.admin.get("//v1/catalog/services?ns=other").await.ok() == json!({})
    })
    .await;
    eventually("the fleet is held", async || server.admin.get("/services").await.ok()["items"][0]["held"] == 3).await;
}

#[tokio::test]
async fn a_check_is_found_by_its_own_id() {
    let server = start(&Backing::Embedded).await;
    register(&server, json!({"Name": "web", "Port": 80, "Check": {"CheckID": "beat", "TTL": "10m"}})).await;
    server.admin.put("//v1/agent/check/update/beat", json!({"Status": "warning", "Output": "slow"})).await.ok();
    assert_eq!(server.admin.get("//v1/agent/checks").await.ok()["beat"]["Status"], "warning");
}

#[tokio::test]
async fn what_is_not_served_or_not_known_gets_an_error_that_says_so() {
    let server = start(&Backing::Embedded).await;
    let put = async |path: &str, body| server.admin.put(&format!("//v1/{path}"), body).await;
    for (reply, status, text) in [
        (put("session/create", Value::Null).await, 501, "does not serve PUT /v1/session/create"),
        (put("catalog/services", Value::Null).await, 501, "does not serve"),
        (put("kv/lock?acquire=1", Value::Null).await, 400, "locks are not served"),
        (put("kv/lock?acquire=", Value::Null).await, 400, "locks are not served"),
        (put("kv/lock?cas=", Value::Null).await, 400, "must not be empty"),
        (server.admin.get("//v1/health/service/a?filter=x").await, 400, "filter"),
        (put("agent/check/pass/service:a", Value::Null).await, 404, "Unknown check ID"),
        (put("agent/service/deregister/a", Value::Null).await, 404, "Unknown service ID"),
        (put("agent/service/register", json!({"Port": 80})).await, 400, "name"),
        (put("agent/service/register", json!({"Name": "a"})).await, 400, "Port"),
        (put("agent/service/register", json!([[[]]])).await, 400, ""),
    ] {
        assert_eq!((reply.status, reply.text().contains(text)), (status, true), "{}", reply.text());
    }
}
