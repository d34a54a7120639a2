//! `/check` and the statistics, through each door.

use std::time::{Instant, UNIX_EPOCH};

use anyhow::{Result, ensure};
use floodwall_harness::{Backing, Server, eventually};
use floodwall_proto::v1::traffic_client::TrafficClient;
use floodwall_proto::v1::{CheckRequest, TrafficReport, TrafficSecond};
use http::Method;
use serde_json::json;

use crate::bare::Bare;
use crate::load::{self, Workload, with_token};
use crate::report;
use crate::stage::{Side, Stage};

const REST: &str = "check, REST";
const GRPC: &str = "check, gRPC";
const FORWARDED: &str = "check, through another server";
const READING: &str = "statistics";

fn rest(server: &Server, body: fn(u64) -> String) -> Workload {
    let request = move |number| load::request(Method::POST, "/api/v1/check", body(number));
    Workload::http(&server.url, request, |body| body == br#"{"allowed":true}"#)
}

fn plain(_: u64) -> String {
    r#"{"resource":"checkout"}"#.into()
}

fn keyed(number: u64) -> String {
    format!(r#"{{"resource":"search","key":"user-{}"}}"#, number % 50_000)
}

async fn add_rules(server: &Server) {
    server.admin.put("/rules/plain", json!({"kind": "rate", "resource": "checkout", "limit": 1e9})).await.ok();
    server
        .admin
        .put("/rules/keyed", json!({"kind": "rate", "resource": "search", "limit": 1000, "per_key": true}))
        .await
        .ok();
    server.admin.post("/check", json!({"resource": "checkout"})).await.ok();
}

pub(super) async fn run(stage: &Stage) -> Result<()> {
    if stage.wants(REST) || stage.wants(GRPC) {
        let (server, bare) = (stage.floodwall(&Backing::Embedded).await?, Bare::start().await?);
        add_rules(&server).await;
        let ours = |name, workload| Side::new(name, &server.process, workload);
        let sides =
            vec![ours("Floodwall", rest(&server, plain)), ours("50,000 keys", rest(&server, keyed)), bare.axum(16)];
        stage.compare(REST, sides).await?;
        let grpc = Workload::grpc(&server.url, async |channel, _| {
            let request = CheckRequest { resource: "checkout".into(), ..CheckRequest::default() };
            ensure!(TrafficClient::new(channel).check(with_token(request)).await?.get_ref().allowed, "it was refused");
            Ok(())
        });
        stage.compare(GRPC, vec![ours("Floodwall", grpc), bare.tonic(2)]).await?;
    }
    if stage.wants(FORWARDED) {
        forwarded(stage).await?;
    }
    if stage.wants(READING) {
        reading(stage).await?;
    }
    Ok(())
}

async fn forwarded(stage: &Stage) -> Result<()> {
    let backing = Backing::Etcd(stage.etcd().await);
    let mut servers = [stage.floodwall(&backing).await?, stage.floodwall(&backing).await?];
    add_rules(&servers[0]).await;
    eventually("the owner is the first", async || {
        servers.swap(0, 1);
        servers[0].admin.metric("floodwall_limits_owned").await == 1.0
    })
    .await;
    let [owner, other] = &servers;
    let both = |name, workload| Side { name, processes: vec![&owner.process, &other.process], workload };
    let sides = vec![
        both("Floodwall", rest(other, plain)),
        both("50,000 keys", rest(other, keyed)),
        both("at the owner", rest(owner, plain)),
    ];
    stage.compare(FORWARDED, sides).await?;
    println!("  checks judged by a share: {}", other.admin.metric("floodwall_limits_checks_on_shares").await);
    Ok(())
}

/// A full history of 1,000 busy resources.
async fn reading(stage: &Stage) -> Result<()> {
    let server = stage.floodwall(&Backing::Embedded).await?;
    let mut grpc = TrafficClient::new(tonic::transport::Endpoint::new(server.url.clone())?.connect().await?);
    let (before, now) = (load::resident_mib(&server.process)?, UNIX_EPOCH.elapsed()?.as_secs());
    for time in now - 900..now {
        let second = |number| TrafficSecond {
            time,
            resource: format!("resource-{number}"),
            passed: 1000,
            refused: [("a-limit".into(), 20)].into(),
            latency: (60..76).map(|bucket| (bucket, 60)).collect(),
            ..TrafficSecond::default()
        };
        let (seconds, sent_at_ms) = ((0..1000).map(second).collect(), UNIX_EPOCH.elapsed()?.as_millis() as u64);
        grpc.report(with_token(TrafficReport { seconds, sent_at_ms, ..TrafficReport::default() })).await?;
    }
    let mut sides = Vec::new();
    for path in [
        "/traffic?window=10s",
        "/traffic?window=1m",
        "/traffic?window=15m",
        "/traffic/resource-7?window=15m",
        "//metrics",
    ] {
        let mut times = Vec::new();
        for _ in 0..stage.rounds {
            let started = Instant::now();
            ensure!(server.admin.get(path).await.text().contains("resource-7"), "{path} lacks a resource");
            times.push(started.elapsed().as_secs_f64() * 1e3);
        }
        sides.push((path, report::median(times)));
    }
    let memory = load::resident_mib(&server.process)? - before;
    report::figures(&format!("{READING}: 15 minutes of 1,000 resources, in {memory:.0} MiB"), "ms", &sides);
    Ok(())
}
