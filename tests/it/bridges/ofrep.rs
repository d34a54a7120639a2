//! Switches as OpenFeature flags.

use floodwall_harness::{ADMIN_TOKEN, Backing, Reply, Rest, on_both_stores};
use reqwest::Method;
use serde_json::json;

use super::{degrade, json_output, python};
use crate::{sdk, start};

const FLAGS: &str = "//ofrep/v1/evaluate/flags";

on_both_stores!(a_key_gets_the_answer_that_the_sdk_gives_it);

async fn a_key_gets_the_answer_that_the_sdk_gives_it(backing: Backing) {
    let server = start(&backing).await;
    server.admin.put("/switches/shop%2Fads", json!({"degraded": true, "percent": 50})).await.ok();
    let switch = sdk([&server.url]).connect().await.unwrap().switch("shop/ads").await.unwrap();
    let mut degraded = 0;
    for key in (0..30).map(|n| format!("user-{n}")) {
        let flag =
            server.admin.post(&format!("{FLAGS}/shop/ads"), json!({"context": {"targetingKey": key}})).await.ok();
        assert_eq!((&flag["value"], &flag["reason"]), (&json!(switch.is_degraded_for(&key)), &json!("SPLIT")));
        degraded += usize::from(flag["value"] == true);
    }
    assert!((5..25).contains(&degraded), "{degraded}");
    assert!(server.admin.get("/switches").await.ok()["items"][0]["last_exercised"].is_string());
}

#[tokio::test]
async fn all_flags_come_with_a_tag_that_changes_when_they_do() {
    let server = start(&Backing::Embedded).await;
    degrade(&server, "ads", true).await;
    let request = |method| Rest::anonymous(&server.url).request(method, FLAGS);
    let ask = async |tag: &str| {
        Reply::to(request(Method::POST).header("x-api-key", ADMIN_TOKEN).header("if-none-match", tag)).await
    };
    let first = ask("\"other\"").await;
    assert_eq!(
        first.ok(),
        json!({"flags": [{"key": "ads", "value": true, "reason": "STATIC", "variant": "degraded"}]})
    );
    assert_eq!(ask(first.header("etag").unwrap()).await.status, 304);
    degrade(&server, "ads", false).await;
    assert_eq!(ask(first.header("etag").unwrap()).await.ok()["flags"][0]["value"], false);

    let preflight = Reply::to(request(Method::OPTIONS)).await;
    assert_eq!((preflight.status, preflight.header("access-control-allow-origin")), (204, Some("*")));
    assert!(first.header("access-control-expose-headers").unwrap().contains("etag"));
}

#[tokio::test]
async fn a_failure_has_the_protocols_own_code() {
    let server = start(&Backing::Embedded).await;
    for (body, status, code) in [
        ("{}", 404, "FLAG_NOT_FOUND"),
        ("{", 400, "PARSE_ERROR"),
        (r#"{"context": []}"#, 400, "INVALID_CONTEXT"),
        (r#"{"context": {"targetingKey": 7}}"#, 400, "INVALID_CONTEXT"),
    ] {
        let reply = Reply::to(server.admin.request(Method::POST, &format!("{FLAGS}/ads")).body(body)).await;
        assert_eq!(
            (reply.status, &reply.json()["errorCode"], &reply.json()["key"]),
            (status, &json!(code), &json!("ads"))
        );
    }
}

#[tokio::test]
#[ignore = "needs Python"]
async fn openfeatures_provider_evaluates_switches() {
    let server = start(&Backing::Embedded).await;
    degrade(&server, "ads", true).await;
    degrade(&server, "search", false).await;
    server.admin.put("/switches/most", json!({"degraded": true, "percent": 99.99})).await.ok();
    let asked = ["ads", "search=u1", "most=u1", "most", "unknown"];
    assert_eq!(
        json_output(python("tests/clients/openfeature_calls.py", &server.url, &asked)).await,
        json!([
            [true, "STATIC"],
            [false, "STATIC"],
            [true, "SPLIT"],
            [false, "TARGETING_KEY_MISSING"],
            [false, "FLAG_NOT_FOUND"]
        ])
    );
}
