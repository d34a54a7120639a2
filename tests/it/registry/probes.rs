//! Health checks that the servers run, against listeners that these tests open on loopback.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU16, AtomicUsize};

use axum::Router;
use axum::routing::get;
use floodwall_harness::{Backing, Rest, eventually, on_both_stores};
use http::{StatusCode, header};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tonic_health::ServingStatus;

use super::{another, ids, instances, path, states};
use crate::start;

on_both_stores!(an_http_check_follows_the_status_and_nothing_else, each_instance_is_probed_by_one_server);

async fn listener() -> (TcpListener, u16) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    (listener, port)
}

async fn serve(routes: Router) -> u16 {
    let (listener, port) = listener().await;
    tokio::spawn(axum::serve(listener, routes).into_future());
    port
}

async fn register(rest: &Rest, id: &str, port: u16, check: Value) {
    rest.put(&path(id), json!({"address": format!("127.0.0.1:{port}"), "ttl": "5m", "check": check})).await.ok();
}

async fn until_check_is(rest: &Rest, check: Value) {
    eventually(&check.to_string(), async || instances(rest, "").await[0]["check"] == check).await;
}

async fn an_http_check_follows_the_status_and_nothing_else(backing: Backing) {
    let (status, followed) = (Arc::new(AtomicU16::new(302)), Arc::new(AtomicUsize::new(0)));
    let (answer, count) = (status.clone(), followed.clone());
    let health = async move || {
        (StatusCode::from_u16(answer.load(Relaxed)).unwrap(), [(header::LOCATION, "/elsewhere")], "a private body")
    };
    let elsewhere = async move || count.fetch_add(1, Relaxed).to_string();
    let port = serve(Router::new().route("/health", get(health)).route("/elsewhere", get(elsewhere))).await;
    let server = start(&backing).await;
    let rest = &server.admin;
    register(rest, "a", port, json!({"protocol": "http", "path": "/health?deep=1", "interval": "1s"})).await;
    until_check_is(rest, json!({"status": "critical", "note": "HTTP 302"})).await;
    assert_eq!((states(rest).await, &instances(rest, "").await[0]["failing"]), ((0, 1), &json!(true)));
    assert_eq!(followed.load(Relaxed), 0);

    status.store(200, Relaxed);
    until_check_is(rest, json!({"status": "passing"})).await;
    status.store(429, Relaxed);
    until_check_is(rest, json!({"status": "warning", "note": "HTTP 429"})).await;
    assert_eq!(states(rest).await, (1, 0));
    assert!(!server.process.log().contains("private"));
}

async fn each_instance_is_probed_by_one_server(backing: Backing) {
    let servers: Vec<_> = [start(&backing).await].into_iter().chain(another(&backing).await).collect();
    let port = serve(Router::new()).await;
    for id in ids("i", 40) {
        register(&servers[0].admin, &id, port, json!({"protocol": "tcp", "interval": "1h", "timeout": "30s"})).await;
    }
    eventually("all have passed", async || states(&servers[0].admin).await == (40, 0)).await;
    let mut counts = Vec::new();
    for server in &servers {
        counts.push(server.admin.metric("floodwall_registry_probes_total").await);
    }
    assert!(counts.iter().sum::<f64>() == 40.0 && !counts.contains(&0.0), "{counts:?}");
}

#[tokio::test]
async fn a_grpc_check_asks_the_health_service() {
    let (health, service) = tonic_health::server::health_reporter();
    let port = serve(tonic::service::Routes::new(service).into_axum_router()).await;
    let server = start(&Backing::Embedded).await;
    register(&server.admin, "a", port, json!({"protocol": "grpc", "path": "shop.Cart", "interval": "1s"})).await;
    until_check_is(&server.admin, json!({"status": "critical", "note": "gRPC NotFound"})).await;
    health.set_service_status("shop.Cart", ServingStatus::Serving).await;
    until_check_is(&server.admin, json!({"status": "passing"})).await;
    health.set_service_status("shop.Cart", ServingStatus::NotServing).await;
    until_check_is(&server.admin, json!({"status": "critical", "note": "gRPC NOT_SERVING"})).await;
}

#[tokio::test]
async fn a_check_fails_on_silence_and_on_a_closed_port() {
    let server = start(&Backing::Embedded).await;
    let (_silent, port) = listener().await;
    register(&server.admin, "a", port, json!({"protocol": "http", "timeout": "50ms"})).await;
    until_check_is(&server.admin, json!({"status": "critical", "note": "timed out"})).await;

    // Bound, so that it stays this test's own, but not listening.
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind(([127, 0, 0, 1], 0).into()).unwrap();
    register(&server.admin, "a", port, json!({"protocol": "tcp", "port": closed.local_addr().unwrap().port()})).await;
    until_check_is(&server.admin, json!({"status": "critical", "note": "connection refused"})).await;
}
