//! Large requests, and calls that stay open.

use std::time::Duration;

use floodwall_harness::{Backing, Reply, Server, eventually};
use floodwall_proto::v1::documents_client::DocumentsClient;
use floodwall_proto::v1::{DocumentKind, PutDocumentRequest, WatchDocumentsRequest};
use futures_util::stream;
use reqwest::Method;
use serde_json::{Value, json};
use tonic::Code;

use super::*;
use crate::launch;

/// What a token may hold, if it is alone.
const SHARE: usize = MEMORY_MIB * MIB / 2 / 5 * 4;

/// The token's own small calls go on, and so do the large ones of others.
async fn assert_only_its_large_calls_suffer(server: &Server, token: &str) {
    let greedy = server.admin.with_token(token);
    greedy.put("/switches/a", json!({"degraded": true})).await.ok();
    greedy.get("/switches/a").await.ok();
    greedy.put("/services/a/instances/a", json!({"address": "127.0.0.1:1"})).await.ok();
    greedy.put("/services/a/instances/a/heartbeat", Value::Null).await.ok();
    Reply::to(server.admin.request(Method::PUT, "/configs/a").body(vec![0; MIB])).await.ok();
    assert_eq!(server.admin.get("/configs/a").await.body.len(), MIB);
}

#[tokio::test]
async fn bodies_past_a_tokens_share_are_refused_before_they_are_sent() {
    let server = capped(&Backing::Embedded, MEMORY_MIB).start().await;
    let (token, mut stalled) = (server.token("operator").await, Vec::new());
    for _ in 0..300 {
        let mut socket = connect(&server).await;
        send(&mut socket, &token, "PUT /api/v1/configs/a", MIB).await;
        stalled.push(socket);
    }
    eventually("it holds its share", async || memory_in_calls(&server.admin).await > SHARE - 4 * MIB).await;
    assert!(memory_in_calls(&server.admin).await <= SHARE);

    let mut socket = connect(&server).await;
    send(&mut socket, &token, "POST /api/v1/apply?dry_run=true", 32 * MIB).await;
    assert_eq!(status(&mut socket).await, 429);
    let (kind, body) = (DocumentKind::Config.into(), vec![0; MIB].into());
    let put = with_token(&token, PutDocumentRequest { kind, name: "a".into(), body, ..Default::default() });
    let refusal = DocumentsClient::new(narrow_channel(&server).await).put(put).await.unwrap_err();
    assert!(refusal.code() == Code::ResourceExhausted && refusal.message().contains("\"operator\""), "{refusal}");

    assert_only_its_large_calls_suffer(&server, &token).await;
    drop(stalled);
    assert_all_given_back(&server).await;
}

#[tokio::test]
async fn a_dry_run_is_charged_for_each_document_that_it_keeps() {
    let server = launch(&Backing::Embedded).env("FLOODWALL_MEMORY_MIB", "96").start().await;
    let dry_run = async |count| {
        let switches: String = (0..count).map(|number| format!(" {number:0200}: {{degraded: true}}\n")).collect();
        Reply::to(server.admin.request(Method::POST, "/apply?dry_run=true").body(format!("switches:\n{switches}")))
            .await
    };
    assert_eq!(dry_run(1000).await.ok()["changes"].as_array().unwrap().len(), 1000);
    assert!(dry_run(5000).await.problem(429)["detail"].as_str().unwrap().contains("memory"));
    assert_all_given_back(&server).await;
}

#[tokio::test]
async fn a_file_with_too_many_of_a_kind_is_refused_without_reading_the_rest() {
    let server = launch(&Backing::Embedded).env("FLOODWALL_MEMORY_MIB", "1024").start().await;
    let switches: String = (0..100_010).map(|number| format!(" s{number}: {{degraded: true}}\n")).collect();
    let request = server.admin.request(Method::POST, "/apply?dry_run=true").timeout(Duration::from_secs(120));
    let refusal = Reply::to(request.body(format!("switches:\n{switches} not YAML: ]"))).await.problem(429);
    assert!(refusal["detail"].as_str().unwrap().contains("100000 switches, and the file has more"));
    assert_all_given_back(&server).await;
}

#[tokio::test]
async fn the_keys_of_one_namespaces_rules_leave_memory_for_the_others() {
    let server = launch(&Backing::Embedded).env("FLOODWALL_MEMORY_MIB", "64").start().await;
    let (admin, rule) =
        (&server.admin, json!({"kind": "rate", "resource": "a", "limit": 1, "per": "1d", "per_key": true}));
    for (namespace, rules) in [("other", 1), ("greedy", 100)] {
        for name in 0..rules {
            admin.put(&format!("/rules/{name}?namespace={namespace}"), rule.clone()).await.ok();
        }
        let limits = format!("/limits?namespace={namespace}");
        eventually("the rules have an owner", async || admin.get(&limits).await.text().contains("\"0\"")).await;
    }
    let passed = async |namespace: &str| {
        let (path, mut passed) = (format!("/check?namespace={namespace}"), 0);
        for key in 0..200 {
            let reply = admin.post(&path, json!({"resource": "a", "key": format!("{key:0200}")})).await;
            passed += u32::from(reply.status == 200);
        }
        passed
    };
    // Four fifths of 16 MiB hold about 10,000 keys of this length, and each check adds 100.
    assert!((90..110).contains(&passed("greedy").await));
    assert_eq!([passed("other").await, passed("greedy").await], [200, 0]);
}

#[tokio::test]
async fn one_token_cannot_hold_all_streams() {
    let server = launch(&Backing::Embedded).env("FLOODWALL_MEMORY_MIB", "64").start().await;
    let watch = async |channel, token: &str| {
        let first = with_token(token, stream::iter([WatchDocumentsRequest::default()]));
        let mut pushes = DocumentsClient::new(channel).watch(first).await?.into_inner();
        pushes.message().await.map(|_| pushes)
    };
    let (token, mut held, mut channel) = (server.token("operator").await, Vec::new(), narrow_channel(&server).await);
    let refusal = loop {
        match watch(channel.clone(), &token).await {
            Ok(pushes) => held.push(pushes),
            Err(refusal) => break refusal,
        }
        assert!(held.len() < 3000);
        if held.len() % 1000 == 0 {
            channel = narrow_channel(&server).await;
        }
    };
    assert!(refusal.code() == Code::ResourceExhausted && held.len() > 2000, "{}: {refusal}", held.len());
    let long_poll = server.admin.with_token(&token).get("/switches?after=1&wait=50s").await;
    assert!(long_poll.status == 429 && long_poll.header("retry-after").is_some());
    watch(channel, &server.token("viewer").await).await.unwrap();
    assert_only_its_large_calls_suffer(&server, &token).await;
    drop(held);
    assert_all_given_back(&server).await;
}
