//! Starting and stopping, and what a server tells of itself.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use floodwall_client::Status;
use floodwall_harness::{ADMIN_TOKEN, Backing, Launch, Output, Reply, Rest, eventually, free_port, on_both_stores};
use reqwest::Method;
use serde_json::{Value, json};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;

use crate::{launch, sdk, start};

on_both_stores!(
    the_first_start_saves_an_admin_token,
    a_revoked_first_token_stays_revoked,
    sigterm_ends_streams_and_exits_cleanly
);

async fn the_first_start_saves_an_admin_token(backing: Backing) {
    let mut server = launch(&backing).env("FLOODWALL_ADMIN_TOKEN", "").start().await;
    let file = server.process.folder().join("floodwall-data/admin-token");
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let token = std::fs::read_to_string(&file).unwrap();
    server.restart().await;
    server.admin.with_token(token.trim()).get("/tokens").await.ok();
    assert_eq!(server.process.log().matches("/sign-in?code=").count(), 1);
    assert!(!server.process.log().contains(token.trim()));
}

async fn a_revoked_first_token_stays_revoked(backing: Backing) {
    let mut server = start(&backing).await;
    server.admin.post("/tokens", json!({"name": "second", "role": "admin"})).await.ok();
    server.admin.delete("/tokens/admin").await.ok();
    server.restart().await;
    server.admin.get("/tokens").await.problem(401);
}

async fn sigterm_ends_streams_and_exits_cleanly(backing: Backing) {
    let mut server = start(&backing).await;
    let client = sdk([&server.url]).connect().await.unwrap();
    server.stop().await;
    eventually("the client notices", async || matches!(client.status(), Status::Disconnected { .. })).await;
    server.restart().await;
    assert_eq!(server.admin.get("/servers").await.ok()["items"].as_array().unwrap().len(), 1);
    eventually("the client is back", async || matches!(client.status(), Status::Connected { .. })).await;
}

async fn fails_with_one_line(launch: Launch, cause: &str) {
    let mut server = launch.spawn();
    assert!(!server.process.wait().await.success());
    let log = server.process.log();
    assert!(log.lines().count() == 1 && log.contains(cause), "expected one line on {cause:?}: {log}");
}

#[tokio::test]
async fn a_start_that_cannot_work_gives_one_clear_line() {
    let running = start(&Backing::Embedded).await;
    let with = |name, value: &str| launch(&Backing::Embedded).env(name, value);
    fails_with_one_line(with("FLOODWALL_LISTEN", running.url.trim_start_matches("http://")), "already in use").await;
    let locked = running.process.folder().join("floodwall-data");
    fails_with_one_line(with("FLOODWALL_DATA_DIR", locked.to_str().unwrap()), "another server is using it").await;
    fails_with_one_line(with("FLOODWALL_DATA_DIR", "log"), "cannot open the data folder").await;
    let nowhere = format!("http://127.0.0.1:{}", free_port());
    fails_with_one_line(with("FLOODWALL_ETCD", &nowhere), &format!("cannot use etcd at {nowhere}: Connection refused"))
        .await;
    fails_with_one_line(with("FLOODWALL_LISTEN", "0.0.0.0:0"), "--allow-plain-text").await;
    fails_with_one_line(with("FLOODWALL_TLS_CERT", "log").env("FLOODWALL_TLS_KEY", "log"), "no PEM certificate").await;
    fails_with_one_line(with("FLOODWALL_ADMIN_TOKEN", "short"), "16 characters").await;
}

#[tokio::test]
async fn the_request_id_follows_traceparent_into_the_reply_and_the_log() {
    let server =
        launch(&Backing::Embedded).env("FLOODWALL_LOG", "debug").env("FLOODWALL_LOG_FORMAT", "json").start().await;
    let trace = "4bf92f3577b34da6a3ce929d0e0e4736";
    let request = server.admin.request(Method::POST, "/tokens").json(&json!({"name": "a", "role": "viewer"}));
    let reply = Reply::to(request.header("traceparent", format!("00-{trace}-00f067aa0ba902b7-01"))).await;
    assert_eq!(reply.header("x-request-id"), Some(trace));
    assert_eq!(server.admin.get("/audit").await.ok()["items"][0]["request_id"], trace);

    server.admin.get("/servers?secret=hush").await.ok();
    let log = server.process.log();
    let lines = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    let traced: Vec<_> = lines.filter(|line| line["request_id"] == trace).map(|line| line["message"].clone()).collect();
    assert_eq!(traced, ["token.create", "call"]);
    assert!(!log.contains(ADMIN_TOKEN) && !log.contains("hush"));
}

#[tokio::test]
async fn metrics_count_calls_by_route_and_not_by_what_callers_sent() {
    let server = start(&Backing::Embedded).await;
    for name in ["one", "two"] {
        server.admin.delete(&format!("/tokens/{name}")).await.problem(404);
        server.admin.get(&format!("/no-such-{name}")).await.problem(404);
    }
    let series = r#"floodwall_request_seconds_count{method="DELETE",route="/api/v1/tokens/{name}",status="404"}"#;
    assert_eq!(server.admin.metric(series).await, 2.0);
    assert!(!server.admin.get("//metrics").await.text().contains("no-such"));
}

#[tokio::test]
async fn every_reference_in_the_openapi_document_resolves() {
    let description = start(&Backing::Embedded).await.admin.get("/openapi.json").await;
    let (text, document) = (description.text(), description.ok());
    let references: Vec<_> = text.split(r##""$ref":"#"##).skip(1).map(|rest| rest.split('"').next().unwrap()).collect();
    assert!(references.len() > 10);
    let dangling: Vec<_> = references.into_iter().filter(|target| document.pointer(target).is_none()).collect();
    assert_eq!(dangling, [""; 0]);

    let mut names: Vec<_> =
        text.split(r#""operationId":""#).skip(1).map(|rest| rest.split('"').next().unwrap()).collect();
    names.sort_unstable();
    assert_eq!(names.windows(2).find(|pair| pair[0] == pair[1]), None);
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_server_without_its_store_stays_ready_and_says_that_it_is_stale() {
    let mut backing = Backing::etcd().await;
    let server = start(&backing).await;
    let Backing::Etcd(etcd) = &mut backing else { unreachable!() };
    etcd.members[0].kill();
    eventually("replies are marked", async || server.admin.get("/servers").await.header("floodwall-stale").is_some())
        .await;
    assert_eq!(Rest::anonymous(&server.url).get("//readyz").await.status, 200);
    assert_eq!(server.admin.get("/alerts").await.ok()["items"][0]["kind"], "store_unreachable");
    assert_eq!(server.admin.metric(r#"floodwall_alerts{kind="store_unreachable"}"#).await, 1.0);
    server.admin.post("/tokens", json!({"name": "a", "role": "viewer"})).await.problem(503);

    etcd.members[0].respawn(|_| {});
    eventually("the alert is over", async || server.admin.get("/alerts").await.ok()["items"] == json!([])).await;
    server.token("viewer").await;
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn servers_see_each_others_clients_and_pass_on_the_lead() {
    let backing = Backing::etcd().await;
    let (mut first, second) = (start(&backing).await, start(&backing).await);
    let client = sdk([&first.url]).connect().await.unwrap();
    assert_eq!(second.admin.get("/clients").await.ok()["items"][0]["id"], client.id());
    assert_eq!(
        (first.admin.metric("floodwall_leader").await, second.admin.metric("floodwall_leader").await),
        (1.0, 0.0)
    );
    first.process.kill();
    eventually("the second leads", async || second.admin.metric("floodwall_leader").await == 1.0).await;
}

#[tokio::test]
async fn grpc_health_needs_no_token() {
    let server = start(&Backing::Embedded).await;
    let channel = tonic::transport::Endpoint::from_shared(server.url.clone()).unwrap().connect().await.unwrap();
    for service in ["", "floodwall.v1.Ids"] {
        let reply = HealthClient::new(channel.clone()).check(HealthCheckRequest { service: service.into() }).await;
        assert_eq!(reply.unwrap().into_inner().status(), ServingStatus::Serving);
    }
}

#[tokio::test]
#[ignore = "needs grpcurl"]
async fn grpcurl_fetches_ids_by_reflection() {
    let server = start(&Backing::Embedded).await;
    let mut grpcurl = Command::new("grpcurl");
    grpcurl.args(["-plaintext", "-H", &format!("authorization: Bearer {ADMIN_TOKEN}"), "-d", r#"{"count": 3}"#]);
    grpcurl.args([server.url.trim_start_matches("http://"), "floodwall.v1.Ids/Next"]);
    let reply: Value = serde_json::from_str(&Output::of(grpcurl).await.ok()).unwrap();
    assert_eq!(reply["ids"].as_array().unwrap().len(), 3);
}
