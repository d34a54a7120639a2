//! The rate limit service, called with Envoy's own protocol definitions and as the shipped config would.

use floodwall_harness::{Backing, Server};
use serde_json::{Value, json};

use super::{degrade, deny, in_workspace, json_output, limit, python};
use crate::start;

async fn call(server: &Server, token: &str, calls: Value) -> Vec<Value> {
    let config = in_workspace("deploy/gateways/envoy/envoy.yaml");
    let mut command =
        python("tests/clients/envoy_calls.py", &server.url, &[config.to_str().unwrap(), &calls.to_string()]);
    command.env("FLOODWALL_TOKEN", token);
    serde_json::from_value(json_output(command).await).unwrap()
}

fn codes(replies: &[Value]) -> Vec<&str> {
    replies.iter().map(|reply| reply["overall_code"].as_str().or(reply["error"].as_str()).unwrap()).collect()
}

#[tokio::test]
#[ignore = "needs Python"]
async fn the_shipped_config_limits_by_address_and_header_and_denies() {
    let server = start(&Backing::Embedded).await;
    let token = server.token("service").await;
    limit(&server, "site", 2).await;
    limit(&server, "api", 1).await;
    deny(&server, "site", "192.0.2.9").await;
    let site = |address| json!({"path": "/", "address": address});
    let api = |address, key| json!({"path": "/api/orders", "address": address, "headers": {"x-api-key": key}});
    let calls =
        json!([site("192.0.2.1"), api("192.0.2.1", "a"), site("192.0.2.1"), api("192.0.2.2", "a"), site("192.0.2.9")]);
    let replies = call(&server, &token, calls).await;
    assert_eq!(codes(&replies), ["OK", "OK", "OVER_LIMIT", "OVER_LIMIT", "OVER_LIMIT"]);
    assert_eq!([&replies[3]["statuses"][0]["code"], &replies[3]["statuses"][1]["code"]], ["OK", "OVER_LIMIT"]);
    let header = &replies[2]["response_headers_to_add"][0];
    assert!(header["key"] == "retry-after" && header["value"].as_str().unwrap().parse::<u32>().unwrap() > 1700);

    degrade(&server, "api", true).await;
    assert_eq!(
        codes(&call(&server, &token, json!([api("192.0.2.3", "b"), site("192.0.2.3")])).await),
        ["OVER_LIMIT", "OK"]
    );
}

#[tokio::test]
#[ignore = "needs Python"]
async fn hits_are_counted_as_envoy_means_them() {
    let server = start(&Backing::Embedded).await;
    limit(&server, "site", 5).await;
    let entries = json!([{"key": "generic_key", "value": "site"}, {"key": "user", "value": "u1"}]);
    let hits = |of_request: u32, of_descriptor: Option<u32>| json!({"domain": "edge", "hits_addend": of_request, "descriptors": [{"entries": entries, "hits_addend": of_descriptor}]});
    let calls = json!([hits(3, None), hits(9, Some(0)), hits(9, Some(1)), hits(0, None), hits(0, None), hits(9, Some(0)), {"domain": "edge"}]);
    let replies = call(&server, &server.token("service").await, calls).await;
    assert_eq!(codes(&replies), ["OK", "OK", "OK", "OK", "OVER_LIMIT", "OVER_LIMIT", "INVALID_ARGUMENT"]);
    let status = &replies[1]["statuses"][0];
    assert_eq!(status["current_limit"], json!({"name": "site", "requests_per_unit": 5, "unit": "HOUR"}));
    assert_eq!(status["limit_remaining"], 2);
    assert_eq!(codes(&call(&server, "not-a-known-token", json!([hits(1, None)])).await), ["UNAUTHENTICATED"]);
}
