//! Real calls through the balanced channel and HTTP service.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use floodwall_client::balance::{Balancer, Canary, Key, Options, Probe, Strategy};
use floodwall_client::discovery::Registration;
use floodwall_client::{Client, ErrorKind};
use floodwall_harness::{Backing, Server, eventually, on_both_stores};
use http_body_util::Empty;
use serde_json::Value;
use tonic::Code;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;
use tower::ServiceExt;

use super::backend::{Backend, Load, check, post};
use super::{SECOND, cluster, urls};
use crate::{sdk, start};

on_both_stores!(a_rolling_restart_fails_no_request, a_drain_waits_for_the_calls_of_every_caller);

/// A registered backend, with a client of its own as if it were a process.
pub(super) async fn instance(servers: &[Server]) -> (Backend, Registration) {
    let (backend, client) = (Backend::start().await, sdk(urls(servers)).connect().await.unwrap());
    let registration = client.register(backend.announcement()).await.unwrap();
    (backend, registration)
}

/// Two registered backends, and a client to call them from.
async fn pair() -> ([Server; 1], Client, [Backend; 2], [Registration; 2]) {
    let servers = [start(&Backing::Embedded).await];
    let ((a, first), (b, second)) = (instance(&servers).await, instance(&servers).await);
    let client = sdk(urls(&servers)).connect().await.unwrap();
    (servers, client, [a, b], [first, second])
}

async fn a_rolling_restart_fails_no_request(backing: Backing) {
    let servers = cluster(&backing).await;
    let old = futures_util::future::join_all((0..5).map(|_| instance(&servers))).await;
    let mut loads = Vec::new();
    for server in &servers {
        let service = sdk([&server.url]).connect().await.unwrap().service("shop").await.unwrap();
        eventually("it has all five", async || service.instances().len() == 5).await;
        loads.push(Load::start(&service.balance(Options::default().slow_start(SECOND)).await.unwrap()));
    }
    let mut new = Vec::new();
    for (backend, registration) in old {
        eventually("the old instance is in use", async || backend.calls() > 10).await;
        assert!(registration.shutdown(30 * SECOND).await.unwrap().is_confirmed());
        let calls = backend.calls();
        let (successor, registration) = instance(&servers).await;
        // Half are stopped at once, and half stay to show that nothing more arrives.
        let lingering = (new.len() % 2 == 1).then_some(backend);
        eventually("its successor is in use", async || successor.calls() > 10).await;
        assert!(lingering.is_none_or(|backend| backend.calls() == calls));
        new.push((successor, registration));
    }
    for load in loads {
        load.assert_none_failed().await;
    }
}

async fn a_drain_waits_for_the_calls_of_every_caller(backing: Backing) {
    let servers = cluster(&backing).await;
    let (_backend, registration) = instance(&servers[..1]).await;
    let caller = sdk([&servers.last().unwrap().url]).id("slow-caller").connect().await.unwrap();
    let balancer = caller.balancer("shop").await.unwrap();
    eventually("it has the instance", async || balancer.pick().is_ok()).await;
    let drain = async |wait: &str| {
        let path = format!("/services/shop/instances/{}/drain?wait={wait}", registration.id());
        servers[0].admin.post(&path, Value::Null).await.json()
    };

    let call = balancer.pick().unwrap();
    let early = drain("500ms").await;
    assert!(early["done"] == false && early["pending"][0]["id"] == "slow-caller", "{early}");
    assert_eq!(balancer.pick().unwrap_err().kind, ErrorKind::Unavailable);
    call.succeeded();
    assert_eq!(drain("30s").await["done"], true);
}

#[tokio::test]
async fn a_shutdown_names_the_caller_that_has_not_let_go() {
    let (_servers, client, _backends, [first, _second]) = pair().await;
    let balancer = client.balancer("shop").await.unwrap();
    let _calls = [balancer.pick().unwrap(), balancer.pick().unwrap()];
    let farewell = first.shutdown(SECOND / 2).await.unwrap();
    assert_eq!(farewell.pending.iter().map(|caller| caller.id.as_str()).collect::<Vec<_>>(), [client.id()]);
}

#[tokio::test]
async fn a_call_that_cannot_connect_goes_to_another_instance() {
    let (_servers, client, [dead, live], _registrations) = pair().await;
    drop(dead);
    let options = Options::default().no_probes().eject(0, SECOND);
    let balancer = client.service("shop").await.unwrap().balance(options).await.unwrap();
    let load = Load::start(&balancer);
    eventually("calls flow", async || live.calls() > 100).await;
    load.assert_none_failed().await;

    drop(live);
    tokio::task::yield_now().await;
    let status = check(&balancer.channel()).await.unwrap_err();
    assert_eq!(status.code(), Code::Unavailable);
    assert!(status.message().starts_with("shop at 127.0.0.1:"), "{status}");
}

#[tokio::test]
async fn an_instance_that_answers_with_errors_is_ejected() {
    let (_servers, client, [broken, _live], _registrations) = pair().await;
    broken.switches.broken.store(true, Relaxed);
    let service = client.service("shop").await.unwrap();
    let options = Options::default().eject(5, 600 * SECOND);
    let http = service.balance(options.clone()).await.unwrap().http();
    let channel = service.balance(options).await.unwrap().channel();
    let mut failures = (0, 0);
    for _ in 0..30 {
        failures.0 += usize::from(post(&http).await.is_err());
        failures.1 += usize::from(check(&channel).await.is_err());
    }
    assert_eq!((failures, broken.calls()), ((5, 5), 10));
}

#[tokio::test]
async fn a_call_that_timed_out_is_not_repeated_and_counts_against_its_instance() {
    let (_servers, client, backends, _registrations) = pair().await;
    backends.iter().for_each(|backend| backend.switches.frozen.store(true, Relaxed));
    let options = Options::default().eject(1, 600 * SECOND);
    let balancer = client.service("shop").await.unwrap().balance(options).await.unwrap();
    let mut request = tonic::Request::new(HealthCheckRequest::default());
    request.set_timeout(SECOND / 2);
    assert_eq!(HealthClient::new(balancer.channel()).check(request).await.unwrap_err().code(), Code::DeadlineExceeded);
    eventually("one is ejected", async || balancer.pick().unwrap().id == balancer.pick().unwrap().id).await;
    assert!(post(&balancer.http().timeout(SECOND / 2)).await.unwrap_err().contains("no answer within"));
    eventually("each had one call", async || backends.iter().all(|backend| backend.calls() == 1)).await;
}

#[tokio::test]
async fn probes_find_an_instance_that_the_registry_thinks_is_up() {
    let (_servers, client, [first, second], _registrations) = pair().await;
    let service = client.service("shop").await.unwrap();
    let probed = async |probe| {
        let options = Options::new(Strategy::RoundRobin).slow_start(Duration::ZERO).probe(probe, SECOND / 20);
        service.balance(options).await.unwrap()
    };
    let (by_http, by_tcp) = (probed(Probe::http("/echo").unwrap()).await, probed(Probe::tcp()).await);
    let only_second =
        |balancer: &Balancer| (0..2).all(|_| balancer.pick().unwrap().address.as_str() == second.address.to_string());
    first.switches.broken.store(true, Relaxed);
    eventually("the HTTP probe notices", async || only_second(&by_http)).await;
    assert!(!only_second(&by_tcp));
    first.switches.broken.store(false, Relaxed);
    eventually("it is taken back", async || !only_second(&by_http)).await;
    drop(first);
    eventually("the TCP probe notices", async || only_second(&by_tcp)).await;
}

#[tokio::test]
async fn a_request_with_a_chosen_key_reaches_the_canary() {
    let (_servers, client, [usual, canary], registrations) = pair().await;
    registrations[1].set_metadata([("version", "2")]).await.unwrap();
    let balancer = client.balancer("shop").await.unwrap();
    assert_eq!(balancer.set_canary(Some(Canary::new("version", "2").share(5.0))).unwrap_err().kind, ErrorKind::Invalid);
    balancer.set_canary(Some(Canary::new("version", "2").keys(["tester"]))).unwrap();
    eventually("it applies", async || (0..2).all(|_| balancer.pick().unwrap().metadata.is_empty())).await;
    for user in ["tester", "ann", "tester", "bob", "cy"] {
        let request = http::Request::get("/echo").extension(Key::new(user)).body(Empty::new()).unwrap();
        assert!(balancer.http().oneshot(request).await.unwrap().status().is_success());
    }
    assert_eq!((usual.calls(), canary.calls()), (3, 2));
}
