//! The same Consul requests to Floodwall and to Consul, and a gateway's check beside a bare handler.

use anyhow::Result;
use floodwall_harness::{ADMIN_TOKEN, Backing};
use http::Method;
use serde_json::json;

use crate::bare::Bare;
use crate::load::{Workload, request};
use crate::peers::Peer;
use crate::stage::{Side, Stage};

/// Consul's agent slows down as it fills, so registrations go round this many IDs.
const INSTANCES: u64 = 100;

pub(crate) async fn run(stage: &Stage) -> Result<()> {
    let none = |_: &str| None;
    let instances = |count| move |url: &str| Some((register(url), count));
    let a_key = |url: &str| Some((write_key(url, 1), 1));
    beside_consul(stage, "register", none, register).await?;
    beside_consul(stage, "pass a check", instances(INSTANCES), pass).await?;
    for count in [10, INSTANCES] {
        beside_consul(stage, &format!("health of {count} instances"), instances(count), |url| health(url, count))
            .await?;
    }
    beside_consul(stage, "read a key", a_key, read_key).await?;
    beside_consul(stage, "write a key", none, |url| write_key(url, 1000)).await?;
    gateway(stage).await
}

/// One row, on fresh servers that have each had so many calls of `filling`.
async fn beside_consul(
    stage: &Stage,
    title: &str,
    filling: impl Fn(&str) -> Option<(Workload, u64)>,
    workload: impl Fn(&str) -> Workload,
) -> Result<()> {
    let title = format!("Consul's API: {title}");
    if !stage.wants(&title) {
        return Ok(());
    }
    let (floodwall, consul) = (stage.floodwall(&Backing::Embedded).await?, Peer::consul().await?);
    let mut sides = Vec::new();
    for (name, process, url) in
        [("Floodwall", &floodwall.process, &floodwall.url), (consul.name, &consul.process, &consul.url)]
    {
        if let Some((filling, count)) = filling(url) {
            filling.fill(count).await?;
            // Consul's catalog follows its agent a moment later.
            let trial = workload(url);
            floodwall_harness::eventually("it has all that was written", async || trial.fill(1).await.is_ok()).await;
        }
        sides.push(Side::new(name, process, workload(url)));
    }
    stage.compare(&title, sides).await
}

fn register(url: &str) -> Workload {
    let definition = |n: u64| {
        json!({"ID": format!("i{}", n % INSTANCES), "Name": "web", "Address": "127.0.0.1", "Port": 8080,
            "Meta": {"build": n.to_string()}, "Check": {"TTL": "1h", "Status": "passing"}})
    };
    Workload::http(
        url,
        move |n| request(Method::PUT, "/v1/agent/service/register", definition(n).to_string()),
        <[u8]>::is_empty,
    )
}

fn pass(url: &str) -> Workload {
    Workload::http(
        url,
        |n| request(Method::PUT, &format!("/v1/agent/check/pass/service:i{}", n % INSTANCES), ""),
        <[u8]>::is_empty,
    )
}

fn health(url: &str, count: u64) -> Workload {
    let has_all =
        move |body: &[u8]| str::from_utf8(body).is_ok_and(|text| text.matches("\"Checks\"").count() as u64 == count);
    Workload::http(url, |_| request(Method::GET, "/v1/health/service/web?passing", ""), has_all)
}

/// A new value of 1 KiB each time.
fn write_key(url: &str, keys: u64) -> Workload {
    let write = move |n| request(Method::PUT, &format!("/v1/kv/app/{}", n % keys), format!("{n:01024}"));
    Workload::http(url, write, |body| body.trim_ascii() == b"true")
}

fn read_key(url: &str) -> Workload {
    Workload::http(url, |_| request(Method::GET, "/v1/kv/app/0", ""), |body| body.len() > 1024)
}

async fn gateway(stage: &Stage) -> Result<()> {
    let title = "a gateway's check, by address and with a switch";
    if !stage.wants(title) {
        return Ok(());
    }
    let (server, bare) = (stage.floodwall(&Backing::Embedded).await?, Bare::start().await?);
    server
        .admin
        .put("/rules/site", json!({"kind": "rate", "resource": "site", "limit": 1e6, "per_key": true}))
        .await
        .ok();
    server.admin.put("/switches/site", json!({"degraded": false})).await.ok();
    let path = format!("/api/v1/gateway/check?resource=site&switch=site&token={ADMIN_TOKEN}");
    let check = move |n: u64| {
        let (mut request, address) = (request(Method::GET, &path, ""), format!("10.0.{}.{}", n / 250 % 40, n % 250));
        request.headers_mut().insert("x-forwarded-for", address.parse().expect("it is ASCII"));
        request
    };
    let checks = Side::new("Floodwall", &server.process, Workload::http(&server.url, check, <[u8]>::is_empty));
    stage.compare(title, vec![checks, bare.axum(0)]).await
}
