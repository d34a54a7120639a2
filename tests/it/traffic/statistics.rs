//! Statistics, from SDK calls and checks to REST, the command line and the metrics.

use floodwall_client::traffic::{Call, Outcome};
use floodwall_harness::{Backing, eventually, on_both_stores};
use floodwall_proto::v1::traffic_client::TrafficClient;
use floodwall_proto::v1::{TrafficReport, TrafficSecond};
use serde_json::{Value, json};

use super::{channel, guarded, passing, patient_cluster, publish};
use crate::start;

on_both_stores!(calls_add_up_over_clients_and_servers_with_no_store_write);

const RESOURCE: &str = "GET /a/{\"b\"}";

async fn calls_add_up_over_clients_and_servers_with_no_store_write(backing: Backing) {
    let servers = patient_cluster(&backing).await;
    publish(&servers, "bots", json!({"kind": "access", "resource": RESOURCE, "deny": ["bot"]})).await;
    publish(&servers, "fuse", json!({"kind": "breaker", "resource": "down", "error_count": 1, "open_for": "1h"})).await;
    let store_writes = async || servers[0].admin.get("/servers").await.ok()["revision"].as_u64().unwrap();
    let before = store_writes().await;

    let mut held = Vec::new();
    for server in [servers.first().unwrap(), servers.last().unwrap()] {
        let (client, guard) = guarded(std::slice::from_ref(server)).await;
        (0..100).for_each(|_| drop(guard.try_enter(Call::to(RESOURCE).caller("shop"))));
        (0..5).for_each(|_| drop(guard.try_enter(Call::to(RESOURCE).caller("bot"))));
        guard.try_enter(RESOURCE).unwrap().finish(Outcome::Timeout);
        guard.try_enter("down").unwrap().finish(Outcome::Failure);
        held.push((guard.try_enter(RESOURCE).unwrap(), client));
    }
    passing(&servers, json!({"resource": RESOURCE}), 6).await;
    let (leaving, guard) = guarded(&servers).await;
    drop(guard.try_enter(RESOURCE));
    leaving.close().await;

    let reader = &servers[servers.len() / 2];
    let figures = |item: &Value| ["passed", "refused", "timeouts", "in_flight"].map(|field| item[field].as_u64());
    let mut items = Value::Null;
    eventually("all calls are summed", async || {
        items = reader.admin.get("/traffic").await.ok()["items"].take();
        figures(&items[0]) == [211, 10, 2, 2].map(Some) && items[1]["breakers"]["fuse"]["open"] == 2
    })
    .await;
    assert_eq!((&items[0]["resource"], &items[0]["refused_by"]), (&json!(RESOURCE), &json!({"bots": 10})));
    assert_eq!(items[0]["callers"]["shop"]["passed"], 200);
    assert!(items[0]["suggested_timeout"].is_string() && items[0]["p99_ms"].is_number() && items[1]["errors"] == 2);
    // The mirrors' own probes may write now and then.
    assert!(store_writes().await - before < 20);

    let timeline: Value =
        serde_json::from_str(&reader.run(&["traffic", RESOURCE, "--window", "15m", "--json"]).await.ok()).unwrap();
    let points = timeline["points"].as_array().unwrap();
    assert_eq!((points.len(), points.iter().filter_map(|point| point["passed"].as_u64()).sum()), (900, 211));
    assert!(reader.run(&["traffic", "--window", "5m"]).await.ok().contains("fuse open in 2"));
    assert_eq!(reader.admin.get("/traffic?namespace=elsewhere").await.ok()["items"], json!([]));

    let (series, mut passed) = (r#"floodwall_calls_passed_total{namespace="default",resource="GET /a/{\"b\"}"}"#, 0.0);
    for server in &servers {
        passed += server.admin.metric(series).await;
    }
    assert_eq!(passed, 211.0);
}

#[tokio::test]
async fn a_report_from_a_wrong_clock_or_with_wild_numbers_does_no_harm() {
    let server = start(&Backing::Embedded).await;
    let mut grpc = TrafficClient::new(channel(&server));
    let latency = [(u32::MAX, u64::MAX), (3, u64::MAX)].into();
    let wild = TrafficSecond { time: 999, resource: "r".into(), passed: u64::MAX, latency, ..Default::default() };
    let report =
        |count| TrafficReport { sent_at_ms: 1_000_000, seconds: vec![wild.clone(); count], ..Default::default() };
    grpc.report(report(2)).await.unwrap();
    assert_eq!(grpc.report(report(2001)).await.unwrap_err().code(), tonic::Code::InvalidArgument);
    eventually("it counts as of now", async || server.admin.get("/traffic/r").await.ok()["passed"] == u64::MAX).await;
    assert_eq!(server.admin.get("//metrics").await.status, 200);
    for (query, field) in [("window=16m", "window"), ("window=0s", "window"), ("step=2m", "step"), ("step=1ms", "step")]
    {
        assert_eq!(server.admin.get(&format!("/traffic/r?{query}")).await.problem(400)["field"], field);
    }
}
