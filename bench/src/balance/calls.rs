//! What a call through a balancer costs its caller, beside the plain client that it stands in for.

use std::time::Instant;

use anyhow::{Result, ensure};
use bytes::Bytes;
use floodwall_client::Client;
use floodwall_client::discovery::Announcement;
use floodwall_proto::v1::PeerQuestion;
use floodwall_proto::v1::peer_client::PeerClient;
use futures_util::future::try_join_all;
use http_body_util::{BodyExt, Empty};
use hyper_util::rt::TokioExecutor;
use rustix::time::{ClockId, clock_gettime};
use tonic::codegen::Service;
use tonic::transport::Endpoint;

use crate::bare::Bare;
use crate::report;
use crate::stage::{OnLoadCore, Stage};

const IN_FLIGHT: usize = 32;
const REPLY_BYTES: usize = 100;

pub(super) async fn run(stage: &Stage, client: &Client) -> Result<()> {
    let bare = Bare::start().await?;
    let at = |service, url: &str| client.register(Announcement::new(service, url.trim_start_matches("http://")));
    let _registered = (at("http", &bare.url).await?, at("grpc", &bare.grpc_url).await?);

    let balanced = client.balancer("http").await?.http();
    let plain = hyper_util::client::legacy::Client::builder(TokioExecutor::new()).build_http();
    let uri: http::Uri = format!("{}/bytes/{REPLY_BYTES}", bare.url).parse()?;
    let get = || http::Request::get(&uri).body(Empty::<Bytes>::new());
    compare(
        stage,
        "SDK: HTTP call",
        async || Ok(balanced.clone().call(get()?).await?.collect().await?.to_bytes()),
        ("hyper-util", async || Ok(plain.request(get()?).await?.collect().await?.to_bytes())),
    )
    .await?;

    let balanced = PeerClient::new(client.balancer("grpc").await?.channel());
    let plain = PeerClient::new(Endpoint::from_shared(bare.grpc_url.clone())?.connect().await?);
    let question = || PeerQuestion { topic: REPLY_BYTES.to_string(), body: Bytes::new() };
    compare(
        stage,
        "SDK: gRPC call",
        async || Ok(balanced.clone().ask(question()).await?.into_inner().body),
        ("tonic channel", async || Ok(plain.clone().ask(question()).await?.into_inner().body)),
    )
    .await
}

async fn compare(
    stage: &Stage,
    title: &str,
    balanced: impl AsyncFn() -> Result<Bytes>,
    (name, plain): (&str, impl AsyncFn() -> Result<Bytes>),
) -> Result<()> {
    if stage.wants(title) {
        let (_pinned, mut ours, mut theirs) = (OnLoadCore::enter()?, Vec::new(), Vec::new());
        for _ in 0..stage.rounds {
            ours.push(cpu_per_call(stage, &balanced).await?);
            theirs.push(cpu_per_call(stage, &plain).await?);
        }
        report::figures(title, "µs CPU", &[("balanced", report::median(ours)), (name, report::median(theirs))]);
    }
    Ok(())
}

/// In microseconds of this thread, which runs all of the caller's tasks.
async fn cpu_per_call(stage: &Stage, call: &impl AsyncFn() -> Result<Bytes>) -> Result<f64> {
    let (started, cpu_before) = (Instant::now(), clock_gettime(ClockId::ThreadCPUTime));
    let callers = (0..IN_FLIGHT).map(|_| async {
        let mut calls = 0;
        while started.elapsed() < stage.turn() {
            ensure!(call().await?.len() == REPLY_BYTES, "a wrong reply");
            calls += 1;
        }
        Ok(calls)
    });
    let calls: u32 = try_join_all(callers).await?.into_iter().sum();
    let cpu = std::time::Duration::try_from(clock_gettime(ClockId::ThreadCPUTime) - cpu_before)?;
    Ok(cpu.as_secs_f64() * 1e6 / f64::from(calls))
}
