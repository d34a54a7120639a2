//! Each bridge takes its token where its clients put it, and serves nothing without one.

use floodwall_harness::{ADMIN_TOKEN, Backing, Reply, Rest, on_both_stores};
use reqwest::Method;
use serde_json::json;

use super::{put_key, register};
use crate::{launch, start};

on_both_stores!(promise_7_no_bridge_serves_a_call_without_a_token);

async fn promise_7_no_bridge_serves_a_call_without_a_token(backing: Backing) {
    let server = start(&backing).await;
    put_key(&server, "secret", "hidden").await.ok();
    let anonymous = Rest::anonymous(&server.url);
    for (method, path, status) in [
        (Method::GET, "//v1/kv/secret?raw", 403),
        (Method::GET, "//v1/kv/secret?raw&token=", 403),
        (Method::PUT, "//v1/agent/service/register", 403),
        (Method::GET, "//v1/status/leader", 403),
        (Method::GET, "//v1/agent/self", 403),
        (Method::GET, "//v1/not/served", 403),
        (Method::POST, "//ofrep/v1/evaluate/flags", 401),
        (Method::GET, "/prometheus/targets", 401),
        (Method::GET, "/gateway/check?resource=a", 401),
    ] {
        for client in [anonymous.clone(), anonymous.with_token("not-a-known-token")] {
            assert_eq!(Reply::to(client.request(method.clone(), path)).await.status, status, "{path}");
        }
    }
    // At a gateway, `Authorization` is the end user's. Our own API takes no token from a query.
    assert_eq!(server.admin.get("/gateway/check?resource=a").await.status, 401);
    assert_eq!(anonymous.get(&format!("/configs/secret?token={ADMIN_TOKEN}")).await.status, 401);
}

#[tokio::test]
async fn a_token_in_a_query_works_and_never_reaches_the_log() {
    let server = launch(&Backing::Embedded).env("FLOODWALL_LOG", "debug").start().await;
    let (anonymous, token) = (Rest::anonymous(&server.url), server.token("service").await);
    for (path, status) in [
        ("//v1/catalog/services?", 200),
        ("//v1/kv/a?index=x&", 400),
        ("//v1/acl/list?", 501),
        ("/gateway/check?resource=a&", 200),
        ("/gateway/check?resorce=a&", 400),
    ] {
        assert_eq!(anonymous.get(&format!("{path}token={token}")).await.status, status, "{path}");
    }
    let log = server.process.log();
    assert!(log.contains("/v1/acl/list") && !log.contains(&token), "{log}");
}

#[tokio::test]
async fn a_token_keeps_its_role_and_chooses_its_namespace() {
    let server = start(&Backing::Embedded).await;
    register(&server, json!({"Name": "in-default", "Port": 80})).await;
    let made = server.admin.post("/tokens", json!({"name": "team", "role": "service", "namespace": "team"})).await.ok();
    let team = Rest::anonymous(&server.url).with_token(made["token"].as_str().unwrap());

    team.put("//v1/agent/service/register", json!({"Name": "in-team", "Port": 80})).await.ok();
    assert_eq!(team.get("//v1/catalog/services").await.ok(), json!({"in-team": []}));
    assert_eq!(server.admin.get("//v1/catalog/services?ns=team").await.ok(), json!({"in-team": []}));
    assert_eq!(team.get("/prometheus/targets").await.ok()[0]["labels"]["__meta_floodwall_service"], "in-team");
    for path in ["//v1/catalog/services?ns=default", "//v1/kv/floodwall/sentinel/java/flow?ns=default"] {
        assert_eq!(team.get(path).await.status, 403, "{path}");
    }
    let refused = team.put("//v1/kv/a", json!(1)).await;
    assert_eq!((refused.status, refused.header("content-type")), (403, Some("text/plain; charset=utf-8")));
    assert!(refused.text().contains("operator"), "{}", refused.text());
}
