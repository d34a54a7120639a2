//! Registering, heartbeats, deregistering and listing.

use floodwall_harness::{Backing, on_both_stores};
use floodwall_proto::v1::{
    BeatOutcome, DeregisterRequest, DiscoverRequest, HeartbeatRequest, InstanceBeat, ListServicesRequest,
    RegisterRequest,
};
use serde_json::{Value, json};

use super::stream::{as_admin, grpc};
use super::{another, heartbeat, ids, instances, listed, path, register};
use crate::start;

on_both_stores!(
    an_instance_is_listed_until_it_deregisters,
    an_old_process_cannot_touch_its_successor,
    any_server_takes_a_heartbeat_straight_after_the_registration,
    one_grpc_call_carries_many_heartbeats,
    a_restart_keeps_instances_and_their_sessions,
    a_late_copy_of_a_first_registration_displaces_nobody,
);

async fn an_instance_is_listed_until_it_deregisters(backing: Backing) {
    let server = start(&backing).await;
    let service = server.admin.with_token(&server.token("service").await);
    assert_eq!(listed(&service, "").await, [""; 0]);
    let body = json!({"address": "[::1]:80", "ttl": "1m", "weight": 3, "zone": "eu", "metadata": {"v": "2"}, "tags": ["b", "a=\"/\"", "b"]});
    let registered = service.put(&path("a%2F结"), body).await.ok();
    assert_eq!(registered["ttl"], "60s");
    let expected = json!({"id": "a/结", "address": "[::1]:80", "state": "up", "weight": 3, "zone": "eu", "metadata": {"v": "2"}, "tags": ["b", "a=\"/\"", "b"]});
    assert_eq!(
        service.get("/services/shop").await.ok(),
        json!({"revision": registered["revision"], "instances": [expected]})
    );
    assert_eq!(listed(&service, "?namespace=other").await, [""; 0]);

    assert_eq!(heartbeat(&service, "a%2F结").await, 204);
    assert_eq!(service.get("/services/shop").await.ok()["revision"], registered["revision"]);
    register(&service, "b", "1m").await;
    assert_eq!(listed(&service, "?zone=eu&metadata=v=2").await, ["a/结"]);
    assert_eq!(listed(&service, "?metadata=v=2,w=1").await, [""; 0]);
    let summary = service.get("/services").await.ok()["items"][0].take();
    assert_eq!((&summary["instances"], &summary["tags"]), (&json!(2), &json!(["a=\"/\"", "b"])));
    assert_eq!(service.metric("floodwall_registry_instances").await, 2.0);

    for _ in 0..2 {
        service.delete(&path("a%2F结")).await.ok();
    }
    assert_eq!(listed(&service, "").await, ["b"]);
    assert_eq!(service.get("/services").await.ok()["items"][0]["tags"], Value::Null);
    assert_eq!(heartbeat(&service, "a%2F结").await, 404);
}

#[tokio::test]
async fn the_ttl_granted_has_one_unit_and_null_is_the_same_as_absent() {
    let server = start(&Backing::Embedded).await;
    for (asked, granted) in [("90s", "90s"), ("1.5s", "1500ms"), ("24h", "86400s")] {
        let body = json!({"address": "127.0.0.1:80", "ttl": asked, "zone": null, "metadata": null, "tags": null});
        assert_eq!(server.admin.put(&path("a"), body).await.ok()["ttl"], granted);
    }
}

async fn an_old_process_cannot_touch_its_successor(backing: Backing) {
    let server = start(&backing).await;
    let rest = &server.admin;
    let with_session =
        |suffix: &str, reply: &Value| format!("{}{suffix}?session={}", path("a"), reply["session"].as_str().unwrap());
    let (old, new) = (register(rest, "a", "1m").await, register(rest, "a", "1m").await);
    let moved = json!({"address": "127.0.0.1:9090"});
    rest.put(&with_session("/heartbeat", &old), Value::Null).await.problem(409);
    rest.put(&with_session("", &old), moved.clone()).await.problem(409);
    rest.delete(&with_session("", &old)).await.problem(409);
    assert_eq!(instances(rest, "").await[0]["address"], "127.0.0.1:8080");

    assert_eq!(rest.put(&with_session("", &new), moved).await.ok()["session"], new["session"]);
    rest.put(&with_session("/heartbeat", &new), Value::Null).await.ok();
    assert_eq!(instances(rest, "").await[0]["address"], "127.0.0.1:9090");
    rest.delete(&with_session("", &new)).await.ok();
    assert_eq!(listed(rest, "").await, [""; 0]);
}

async fn any_server_takes_a_heartbeat_straight_after_the_registration(backing: Backing) {
    let (server, other) = (start(&backing).await, another(&backing).await);
    let other = other.as_ref().unwrap_or(&server);
    let (mut here, mut there) = (grpc(&server.url).await, grpc(&other.url).await);
    for id in ids("i", 50).into_iter().cycle().take(100) {
        let session = here.register(as_admin(request(&id))).await.unwrap().into_inner().session;
        let instances = vec![InstanceBeat { service: "shop".into(), id, session }];
        let reply = there.heartbeat(as_admin(HeartbeatRequest { instances, ..Default::default() })).await.unwrap();
        assert_eq!(reply.get_ref().outcomes, [BeatOutcome::Renewed as i32]);
    }
}

fn request(id: &str) -> RegisterRequest {
    let (service, address) = ("shop".into(), "127.0.0.1:8080".into());
    RegisterRequest { service, id: id.into(), address, ttl_ms: 60_000, ..Default::default() }
}

async fn one_grpc_call_carries_many_heartbeats(backing: Backing) {
    let server = start(&backing).await;
    let mut registry = grpc(&server.url).await;
    let session = registry.register(as_admin(request("a"))).await.unwrap().into_inner().session;
    registry.register(as_admin(request("b"))).await.unwrap();
    let beat = |id: &str| InstanceBeat { service: "shop".into(), id: id.into(), session: session.clone() };
    let beats = HeartbeatRequest { instances: ["a", "b", "c"].map(beat).into(), ..Default::default() };
    let outcomes: Vec<_> = registry.heartbeat(as_admin(beats)).await.unwrap().get_ref().outcomes().collect();
    assert_eq!(outcomes, [BeatOutcome::Renewed, BeatOutcome::Superseded, BeatOutcome::Unknown]);

    let leave = DeregisterRequest { service: "shop".into(), id: "a".into(), session, ..Default::default() };
    let left = registry.deregister(as_admin(leave)).await.unwrap().into_inner();
    let found = registry.discover(as_admin(DiscoverRequest { service: "shop".into(), ..Default::default() })).await;
    let found = found.unwrap().into_inner();
    assert_eq!((found.revision, found.instances.len(), &*found.instances[0].id), (left.revision, 1, "b"));
    let services =
        registry.list_services(as_admin(ListServicesRequest::default())).await.unwrap().into_inner().services;
    assert_eq!((&*services[0].name, services[0].instances), ("shop", 1));
}

async fn a_restart_keeps_instances_and_their_sessions(backing: Backing) {
    let mut server = start(&backing).await;
    let registered = register(&server.admin, "stays", "1m").await;
    register(&server.admin, "leaves", "1m").await;
    server.admin.delete(&path("leaves")).await.ok();
    server.restart().await;
    assert_eq!(listed(&server.admin, "").await, ["stays"]);
    let beat = format!("{}/heartbeat?session={}", path("stays"), registered["session"].as_str().unwrap());
    server.admin.put(&beat, Value::Null).await.ok();
}

#[tokio::test]
async fn bad_input_is_refused_with_its_field() {
    let server = start(&Backing::Embedded).await;
    let many: serde_json::Map<_, _> = ids("k", 65).into_iter().map(|key| (key, json!("v"))).collect();
    for (field, value) in [
        ("address", json!("http://shop")),
        ("ttl", json!("0s")),
        ("ttl", json!("25h")),
        ("ttl", json!(10)),
        ("tll", json!("10s")),
        ("weight", json!(-1)),
        ("weight", json!(1_000_001)),
        ("zone", json!(" eu")),
        ("metadata", json!(many)),
        ("tags", json!(["x".repeat(20_000)])),
        ("check.path", json!({"protocol": "http", "path": "health"})),
        ("check.interval", json!({"protocol": "tcp", "interval": "1ms"})),
        ("check.host", json!({"protocol": "tcp", "host": "127.0.0.1"})),
    ] {
        let mut body = json!({"address": "127.0.0.1:8080"});
        body[field.split('.').next().unwrap()] = value;
        assert_eq!(server.admin.put(&path("a"), body).await.problem(400)["field"], field);
    }
    assert_eq!(server.admin.get("/services/shop?metadata=v").await.problem(400)["field"], "metadata");
    assert_eq!(listed(&server.admin, "").await, [""; 0]);
}

#[tokio::test]
async fn each_role_may_do_only_its_part() {
    let server = start(&Backing::Embedded).await;
    register(&server.admin, "a", "1m").await;
    let viewer = server.admin.with_token(&server.token("viewer").await);
    viewer.put(&path("b"), json!({"address": "127.0.0.1:8080"})).await.problem(403);
    viewer.delete(&path("a")).await.problem(403);
    assert_eq!(heartbeat(&viewer, "a").await, 403);

    let created =
        server.admin.post("/tokens", json!({"name": "team", "role": "service", "namespace": "default"})).await;
    let service = server.admin.with_token(created.ok()["token"].as_str().unwrap());
    service.put(&format!("{}/settings", path("a")), json!({"isolated": true})).await.problem(403);
    service.post(&format!("{}/drain", path("a")), Value::Null).await.problem(403);
    service.post("/services/shop/release", Value::Null).await.problem(403);
    for read in ["", "/shop", "/shop/callers"] {
        service.get(&format!("/services{read}?namespace=other")).await.problem(403);
    }
    assert_eq!(listed(&viewer, "").await, ["a"]);
}

async fn a_late_copy_of_a_first_registration_displaces_nobody(backing: Backing) {
    let server = start(&backing).await;
    let registry = grpc(&server.url).await;
    let holder_after = async |session: &str, replaced: &str| {
        let claim = RegisterRequest { session: session.into(), takes_over: Some(replaced.into()), ..request("a") };
        registry.clone().register(as_admin(claim)).await.unwrap().into_inner().holder
    };
    for (session, replaced, holder) in [
        ("first", "", ""),
        ("first", "", ""),
        ("second", "", "first"),
        ("second", "first", ""),
        ("third", "second", ""),
        ("first", "", "third"),
        ("second", "first", "third"),
    ] {
        assert_eq!(holder_after(session, replaced).await, holder, "{session} over {replaced:?}");
    }
    server.admin.put(&format!("{}/heartbeat?session=third", path("a")), Value::Null).await.ok();
    assert_eq!(super::states(&server.admin).await, (1, 0));
}
