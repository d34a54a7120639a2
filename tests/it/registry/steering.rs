//! Isolating, weighting and draining.

use floodwall_harness::{Backing, eventually, on_both_stores};
use floodwall_proto::v1::{AwaitCallersRequest, InstanceFilter, SteerRequest};
use serde_json::{Value, json};

use super::stream::{Watch, as_admin, changed, grpc, shop};
use super::{another, instances, listed, path, register};
use crate::start;

on_both_stores!(settings_outlive_a_restart_of_instance_and_server, a_drain_waits_for_the_callers_on_every_server);

async fn settings_outlive_a_restart_of_instance_and_server(backing: Backing) {
    let mut server = start(&backing).await;
    register(&server.admin, "a", "1m").await;
    server.run(&["isolate", "shop", "a", "--reason", "bad disk"]).await.ok();
    server.run(&["weight", "shop", "a", "5"]).await.ok();
    assert_eq!(server.run(&["isolate", "shop", "misspelt"]).await.code, 3);
    assert_eq!(listed(&server.admin, "").await, [""; 0]);

    server.admin.delete(&path("a")).await.ok();
    server.restart().await;
    let rest = &server.admin;
    rest.put(&path("a"), json!({"address": "127.0.0.1:8080", "ttl": "1m", "metadata": {"v": "2"}})).await.ok();
    register(rest, "b", "1m").await;
    assert_eq!(listed(rest, "").await, ["b"]);
    let all = instances(rest, "?include_isolated=true").await;
    let shown = |instance: &Value| json!(["isolated", "weight", "metadata"].map(|field| &instance[field]));
    assert_eq!([shown(&all[0]), shown(&all[1])], [json!([true, 5, {"v": "2"}]), json!([null, 1, {}])]);

    server.run(&["resume", "shop", "a"]).await.ok();
    assert_eq!(shown(&instances(rest, "").await[0]), json!([null, 5, {"v": "2"}]));
    server.run(&["weight", "shop", "a", "--reset"]).await.ok();
    assert_eq!(instances(rest, "").await[0]["weight"], 1);
    let trail = rest.get("/audit?action=instance.isolate").await.ok();
    assert_eq!((&trail["items"][0]["subject"], &trail["items"][0]["reason"]), (&json!("shop/a"), &json!("bad disk")));
}

async fn a_drain_waits_for_the_callers_on_every_server(backing: Backing) {
    let (server, other) = (start(&backing).await, another(&backing).await);
    let other = other.as_ref().unwrap_or(&server);
    register(&server.admin, "a", "1m").await;
    eventually("both servers list it", async || listed(&other.admin, "").await == ["a"]).await;
    let mut quick = Watch::shop(&server.url, Some("quick")).await;
    let mut slow = Watch::shop(&other.url, Some("slow")).await;
    let _observer = Watch::shop(&other.url, None).await;
    let callers = server.run(&["services", "shop", "--callers"]).await.ok();
    assert!(callers.contains("quick") && callers.contains("slow") && callers.lines().count() == 3, "{callers}");

    let (drained, ()) = tokio::join!(server.run(&["drain", "shop", "a", "--wait=2s"]), async {
        let update = quick.next().await;
        assert!(update.confirm && update.removed == ["a"]);
        quick.confirm(&update);
    });
    assert_eq!(drained.code, 7, "{drained:?}");
    assert!(drained.stdout.contains("slow") && !drained.stdout.contains("quick"), "{drained:?}");

    let (drained, ()) = tokio::join!(server.run(&["drain", "--wait", "shop", "a", "--json"]), async {
        let update = slow.next().await;
        slow.confirm(&update);
    });
    let drained: Value = serde_json::from_str(&drained.ok()).unwrap();
    assert_eq!((&drained["done"], &drained["confirmed"]), (&json!(true), &json!(2)));
}

#[tokio::test]
async fn a_caller_that_resumes_must_confirm_again() {
    let server = start(&Backing::Embedded).await;
    register(&server.admin, "a", "1m").await;
    let (mut registry, mut before) = (grpc(&server.url).await, Watch::shop(&server.url, None).await);
    let steer = SteerRequest { service: "shop".into(), id: "a".into(), weight: Some(0), ..Default::default() };
    let revision = registry.steer(as_admin(steer)).await.unwrap().into_inner().revision;
    assert_eq!(changed(&before.next().await), ["a"]);

    let mut watch = Watch::open(&server.url, Some("web-1"), vec![shop(1, InstanceFilter::default(), revision)]).await;
    let resumed = watch.next().await;
    let mut ask = async |wait_ms| {
        let request = AwaitCallersRequest { service: "shop".into(), revision, wait_ms, ..Default::default() };
        registry.await_callers(as_admin(request)).await.unwrap().into_inner()
    };
    assert_eq!(ask(0).await.pending[0].id, "web-1");
    watch.confirm(&resumed);
    assert!(ask(30_000).await.done);
}
