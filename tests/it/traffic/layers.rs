//! The tower layers, on real axum and tonic servers and clients.

use axum::Router;
use axum::body::Body;
use axum::extract::Path;
use axum::routing::get;
use floodwall_client::traffic::{CALLER_HEADER, Call, CallExt, Refusal, Serving};
use floodwall_harness::{Backing, Reply, Rest, eventually};
use http::{HeaderMap, Method, Request, StatusCode};
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tonic::Code;
use tonic::transport::server::TcpIncoming;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;
use tower::{Layer, ServiceExt};

use super::{guarded, publish};
use crate::start;

async fn serve(routes: Router) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, routes).into_future());
    url
}

#[tokio::test]
async fn an_axum_server_refuses_by_route_template_with_the_right_status() {
    let servers = [start(&Backing::Embedded).await];
    let (_client, guard) = guarded(&servers).await;
    for (name, rule) in [
        ("each", json!({"kind": "rate", "resource": "GET /orders/{id}", "limit": 1, "per": "1m", "per_key": true})),
        ("fuse", json!({"kind": "breaker", "resource": "GET /status/{code}", "error_count": 1, "open_for": "1h"})),
        ("slow", json!({"kind": "timeout", "resource": "GET /hang", "after": "10ms"})),
        ("bots", json!({"kind": "access", "resource": "*", "deny": ["爬虫"]})),
    ] {
        publish(&servers, name, rule).await;
    }
    let routes = Router::new()
        .route("/orders/{id}", get(async || "an order"))
        .route("/status/{code}", get(async |Path(code)| StatusCode::from_u16(code).unwrap()))
        .route("/hang", get(std::future::pending::<()>));
    let layer = guard.axum_layer().describe(|request, call| call.key = request.uri.query().map(str::to_owned));
    let app = Rest::anonymous(&serve(routes.layer(layer)).await);

    assert_eq!(app.get("//orders/1?ann").await.text(), "an order");
    let refused = app.get("//orders/2?ann").await;
    assert_eq!(refused.problem(429)["rule"], "each");
    assert!((20..=60).contains(&refused.header("retry-after").unwrap().parse().unwrap()));
    assert_eq!(Reply::to(app.request(Method::HEAD, "//orders/2?ann")).await.status, 429);
    assert_eq!(app.get("//orders/2?bob").await.status, 200);

    for (asked, answered) in [(404, 404), (200, 200), (500, 500), (200, 503)] {
        assert_eq!(app.get(&format!("//status/{asked}")).await.status, answered);
    }
    assert_eq!(app.get("//hang").await.problem(503)["reason"], "timeout");
    Reply::to(app.request(Method::GET, "//orders/3").header(CALLER_HEADER, "%E7%88%AC%E8%99%AB")).await.problem(403);

    assert_eq!([app.get("//no/such").await.status, app.get("//nor/this").await.status], [404; 2]);
    let mut resources: Vec<_> = Vec::new();
    eventually("the calls are reported", async || {
        let items = servers[0].admin.get("/traffic").await.ok()["items"].take();
        resources = items.as_array().unwrap().iter().map(|item| item["resource"].to_string()).collect();
        resources.iter().any(|resource| resource.contains("(unmatched)"))
    })
    .await;
    assert_eq!(resources.len(), 4, "{resources:?}");
}

#[tokio::test]
async fn an_outbound_call_carries_the_callers_name_and_trace_and_knows_its_entry() {
    let servers = [start(&Backing::Embedded).await];
    let (client, guard) = guarded(&servers).await;
    publish(&servers, "via", json!({"kind": "rate", "resource": "echo", "via": "GET /b", "limit": 0})).await;
    let echo = async |headers: HeaderMap| {
        let text = |name| headers.get(name).map(|value: &http::HeaderValue| value.to_str().unwrap());
        json!([text("floodwall-caller"), text("traceparent"), text("tracestate")]).to_string()
    };
    let echo_url = serve(Router::new().route("/", get(echo))).await;
    let outbound = guard.http_client_layer("echo").layer(Client::builder(TokioExecutor::new()).build_http());
    let relay = get(async move || {
        assert!(Serving::current().is_some());
        let reply = outbound.oneshot(Request::get(echo_url).body(Body::empty()).unwrap()).await.unwrap();
        assert_eq!(reply.extensions().get::<Refusal>().is_some(), reply.status() == 429);
        reply
    });
    let layer = guard.axum_layer().sample_traces(1.0, client.switch("tracing").await.unwrap());
    let app = Rest::anonymous(&serve(Router::new().route("/a", relay.clone()).route("/b", relay).layer(layer)).await);
    let passed_on = async |traceparent: &str| -> Value {
        Reply::to(app.request(Method::GET, "//a").header("traceparent", traceparent).header("tracestate", "a=b"))
            .await
            .ok()
    };

    let (trace, parent) = ("0123456789abcdef0123456789abcdef", "00000000000000a1");
    let sampled = format!("00-{trace}-{parent}-01");
    let seen = passed_on(&sampled).await;
    let onward: Vec<_> = seen[1].as_str().unwrap().split('-').collect();
    assert_eq!((&seen[0], onward[1], onward[3], &seen[2]), (&json!("test"), trace, "01", &json!("a=b")));
    assert_ne!(onward[2], parent);
    let fresh = passed_on("00-not-a-trace").await;
    assert!(fresh[1].as_str().unwrap().ends_with("-03") && fresh[2].is_null(), "{fresh}");
    assert_eq!(app.get("//b").await.problem(429)["rule"], "via");

    servers[0].admin.put("/switches/tracing", json!({"degraded": true})).await.ok();
    eventually("sampling stops", async || passed_on(&sampled).await[1].as_str().unwrap().ends_with("-00")).await;
}

#[tokio::test]
async fn tonic_servers_and_clients_refuse_with_a_status() {
    const METHOD: &str = "grpc.health.v1.Health/Check";
    let servers = [start(&Backing::Embedded).await];
    let (client, guard) = guarded(&servers).await;
    let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap();
    let channel = tonic::transport::Endpoint::new(format!("http://{}", incoming.local_addr().unwrap())).unwrap();
    let layer = guard.grpc_server_layer().unless(client.switch("maintenance").await.unwrap());
    let mut server = tonic::transport::Server::builder().layer(layer);
    tokio::spawn(server.add_service(tonic_health::server::health_reporter().1).serve_with_incoming(incoming));
    let health = HealthClient::new(guard.grpc_client_layer().layer(channel.connect_lazy()));
    let call = async || health.clone().check(HealthCheckRequest::default()).await;

    publish(&servers, "one", json!({"kind": "rate", "resource": METHOD, "caller": "test", "limit": 1, "per": "1h"}))
        .await;
    let fuse = json!({"kind": "breaker", "resource": format!("call {METHOD}"), "error_count": 1, "open_for": "1h"});
    publish(&servers, "fuse", fuse).await;
    call().await.unwrap();
    for _ in 0..2 {
        let refused = call().await.unwrap_err();
        assert_eq!(refused.code(), Code::ResourceExhausted, "{refused}");
        assert!(refused.metadata().contains_key("grpc-retry-pushback-ms"));
    }
    servers[0].admin.put("/switches/maintenance", json!({"degraded": true})).await.ok();
    eventually("the server is switched off", async || call().await.unwrap_err().code() == Code::Unavailable).await;
    assert!(call().await.unwrap_err().message().starts_with("breaker \"fuse\" is open"));
}

#[tokio::test]
async fn calls_and_layers_are_refused_for_the_keys_that_a_switch_is_degraded_for() {
    let servers = [start(&Backing::Embedded).await];
    servers[0].admin.put("/switches/half", json!({"degraded": true, "percent": 50})).await.ok();
    let (client, guard) = guarded(&servers).await;
    let (half, idle) = (client.switch("half").await.unwrap(), client.switch("idle").await.unwrap());
    let layer = guard.axum_layer().unless(half.clone());
    let layer = layer.describe(|request, call| call.key = request.uri.query().map(str::to_owned));
    let app = Rest::anonymous(&serve(Router::new().route("/a", get(async || "a")).layer(layer)).await);

    let keys: Vec<_> = (0..20).map(|key| key.to_string()).collect();
    assert!((1..20).contains(&keys.iter().filter(|key| half.is_degraded_for(key)).count()));
    for key in keys.iter().map(String::as_str) {
        let (call, degraded) = (Call::to("a"), half.is_degraded_for(key));
        for call in
            [call.key(key).unless(&half), call.unless(&half).key(key), call.unless(&idle).unless(&half).key(key)]
        {
            let refused_by = guard.try_enter(call).err().map(|refusal| refusal.rule().to_owned());
            assert_eq!(refused_by.as_deref(), degraded.then_some("half"), "{key}");
        }
        assert_eq!(app.get(&format!("//a?{key}")).await.status, if degraded { 503 } else { 200 }, "{key}");
    }
    assert!(guard.try_enter(Call::to("a").unless(&half)).is_ok());
    assert_eq!(app.get("//a").await.status, 200);
}

#[tokio::test]
async fn failure_when_replaces_what_counts_against_a_resource() {
    let servers = [start(&Backing::Embedded).await];
    let (_client, guard) = guarded(&servers).await;
    let fuse = json!({"kind": "breaker", "resource": "GET /{code}", "error_count": 1, "open_for": "1h"});
    publish(&servers, "fuse", fuse).await;
    let routes = Router::new().route("/{code}", get(async |Path(code)| StatusCode::from_u16(code).unwrap()));
    let layer = guard.axum_layer().failure_when(|response| response.status == 404);
    let app = Rest::anonymous(&serve(routes.layer(layer)).await);
    for (asked, answered) in [(500, 500), (200, 200), (404, 404), (200, 503)] {
        assert_eq!(app.get(&format!("//{asked}")).await.status, answered);
    }
}

#[tokio::test]
async fn a_trace_is_sampled_as_its_caller_says_or_else_by_the_ratio() {
    let servers = [start(&Backing::Embedded).await];
    servers[0].admin.put("/switches/off", json!({"degraded": true})).await.ok();
    let (client, guard) = guarded(&servers).await;
    let routes = Router::new().route("/a", get(async || Serving::current().unwrap().trace().is_sampled().to_string()));
    for (ratio, switch, expected) in
        [(0.0, "on", [true, false, false]), (1.0, "on", [true, false, true]), (1.0, "off", [false; 3])]
    {
        let layer = guard.axum_layer().sample_traces(ratio, client.switch(switch).await.unwrap());
        let app = Rest::anonymous(&serve(routes.clone().layer(layer)).await);
        for (flags, sampled) in ["01", "00", "invalid"].into_iter().zip(expected) {
            let parent = format!("00-{:032x}-{:016x}-{flags}", 1, 2);
            let reply = Reply::to(app.request(Method::GET, "//a").header("traceparent", parent)).await;
            assert_eq!(reply.ok(), sampled, "{ratio} {switch} {flags}");
        }
    }
}
