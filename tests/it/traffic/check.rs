//! `POST /check`, its gRPC twin and `floodwall check`.

use std::time::{Duration, Instant};

use floodwall_harness::{Backing, on_both_stores};
use floodwall_proto::v1::CheckRequest;
use floodwall_proto::v1::traffic_client::TrafficClient;
use futures_util::future::join_all;
use serde_json::{Value, json};

use super::{channel, check, passing, patient_cluster, publish};
use crate::start;

on_both_stores!(
    each_algorithm_is_one_count_over_all_servers,
    a_refusal_names_its_rule_through_every_door,
    promise_6_a_limit_holds_through_reloads_and_a_flood_of_keys,
    a_leaky_bucket_holds_the_reply_until_its_turn,
);

async fn each_algorithm_is_one_count_over_all_servers(backing: Backing) {
    let servers = patient_cluster(&backing).await;
    for (algorithm, passes) in [("token_bucket", 7), ("fixed_window", 7), ("sliding_window", 7), ("leaky_bucket", 1)] {
        let rule = json!({"kind": "rate", "resource": algorithm, "limit": 7, "per": "300d", "algorithm": algorithm});
        publish(&servers, algorithm, rule).await;
        let at_once = join_all(servers.iter().cycle().take(30).map(|server| check(server, algorithm))).await;
        assert_eq!(at_once.iter().filter(|reply| reply.status == 200).count(), passes, "{algorithm}");
    }
    servers[0].admin.delete("/rules/token_bucket").await.ok();
    check(&servers[0], "token_bucket").await.ok();
    publish(&servers, "token_bucket", json!({"kind": "rate", "resource": "token_bucket", "limit": 7, "per": "1d"}))
        .await;
    assert_eq!(passing(&servers, json!({"resource": "token_bucket", "cost": 0}), 9).await, 9);
    assert_eq!(passing(&servers, json!({"resource": "token_bucket", "cost": 3}), 6).await, 2);
}

async fn a_refusal_names_its_rule_through_every_door(backing: Backing) {
    let servers = patient_cluster(&backing).await;
    publish(&servers, "hourly", json!({"kind": "rate", "resource": "结账", "limit": 1, "per": "1h"})).await;
    publish(&servers, "no-bots", json!({"kind": "access", "resource": "refunds", "deny": ["crawler"]})).await;
    publish(&servers, "shut", json!({"kind": "concurrency", "resource": "db", "limit": 0})).await;
    assert_eq!(servers[0].run(&["check", "结账"]).await.ok(), "allowed\n");

    for server in &servers {
        let refused = check(server, "结账").await;
        assert_eq!(refused.problem(429)["rule"], "hourly");
        assert!((3500..=3600).contains(&refused.header("retry-after").unwrap().parse().unwrap()));
        let too_costly = server.admin.post("/check", json!({"resource": "结账", "cost": 2})).await;
        assert_eq!(
            (&too_costly.problem(429)["reason"], too_costly.header("retry-after")),
            (&json!("too_costly"), None)
        );
        assert_eq!(check(server, "db").await.problem(429)["reason"], "bulkhead");
        server.admin.post("/check?namespace=elsewhere", json!({"resource": "结账"})).await.ok();
    }
    let server = servers.last().unwrap();
    let denied = server.admin.post("/check", json!({"resource": "refunds", "caller": "crawler"})).await;
    assert_eq!(denied.problem(403)["rule"], "no-bots");

    let mut grpc = TrafficClient::new(channel(server));
    let request = |resource: &str| CheckRequest { resource: resource.into(), ..CheckRequest::default() };
    let refused = grpc.check(request("结账")).await.unwrap().into_inner();
    assert_eq!((refused.allowed, &*refused.rule, &*refused.reason), (false, "hourly", "limit"));
    assert!(refused.retry_after_ms > Some(3_500_000));
    assert!(grpc.check(request("refunds")).await.unwrap().into_inner().allowed);

    let refused = server.run(&["check", "refunds", "--caller", "crawler", "--json"]).await;
    let verdict: Value = serde_json::from_str(&refused.stdout).unwrap();
    assert_eq!((refused.code, &verdict["allowed"], &verdict["rule"]), (1, &json!(false), &json!("no-bots")));
    assert_eq!(server.run(&["check", "x", "--token", &server.token("viewer").await]).await.code, 5);
}

async fn promise_6_a_limit_holds_through_reloads_and_a_flood_of_keys(backing: Backing) {
    let servers = patient_cluster(&backing).await;
    let rule = |limit| json!({"kind": "rate", "resource": "sms", "limit": limit, "per": "30d", "per_key": true, "max_keys": 50});
    let greedy = json!({"resource": "sms", "key": "greedy"});
    publish(&servers, "sms", rule(3)).await;
    assert_eq!(passing(&servers, greedy.clone(), 6).await, 3);
    publish(&servers, "sms", rule(3)).await;
    publish(&servers, "other", json!({"kind": "rate", "resource": "other", "limit": 1})).await;
    assert_eq!(passing(&servers, greedy.clone(), 6).await, 0);
    publish(&servers, "sms", rule(4)).await;
    assert_eq!(passing(&servers, greedy.clone(), 6).await, 1);

    let flood = servers.iter().enumerate().map(async |(lane, server)| {
        let (mut grpc, mut passed) = (TrafficClient::new(channel(server)), 0);
        for key in 0..200 {
            let request =
                CheckRequest { resource: "sms".into(), key: Some(format!("{lane}-{key}")), ..Default::default() };
            passed += usize::from(grpc.check(request).await.unwrap().into_inner().allowed);
        }
        passed
    });
    assert_eq!(join_all(flood).await.into_iter().sum::<usize>(), 49 + 4, "the keys that fit, and one shared count");
    assert_eq!(passing(&servers, greedy, 6).await, 0);
}

async fn a_leaky_bucket_holds_the_reply_until_its_turn(backing: Backing) {
    let servers = patient_cluster(&backing).await;
    let rule = json!({"kind": "rate", "resource": "mail", "limit": 10, "algorithm": "leaky_bucket", "max_wait": "10s"});
    publish(&servers, "mail", rule).await;
    let started = Instant::now();
    let replies = join_all(servers.iter().cycle().take(9).map(|server| check(server, "mail"))).await;
    assert!(replies.iter().all(|reply| reply.status == 200));
    assert!(started.elapsed() > Duration::from_millis(790));
}

#[tokio::test]
async fn a_bad_check_names_its_field() {
    let server = start(&Backing::Embedded).await;
    for (body, field) in [
        (json!({}), "resource"),
        (json!({"resource": ""}), "resource"),
        (json!({"resource": "r".repeat(256)}), "resource"),
        (json!({"resource": "r", "caller": " x"}), "caller"),
        (json!({"resource": "r", "key": "k".repeat(5000)}), "key"),
        (json!({"resource": "r", "cost": -1}), "cost"),
        (json!({"resource": "r", "priority": "urgent"}), "priority"),
        (json!({"resource": "r", "kye": "k"}), "kye"),
    ] {
        assert_eq!(server.admin.post("/check", body).await.problem(400)["field"], field);
    }
}
