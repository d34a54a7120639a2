//! What a call through a balancer costs its caller, beside the plain client that it stands in for.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bytes::Bytes;
use floodwall_client::balance::Balancer;
use floodwall_client::discovery::{Announcement, Registration};
use floodwall_proto::v1::PeerQuestion;
use floodwall_proto::v1::peer_client::PeerClient;
use futures_util::future::try_join_all;
use http_body_util::{BodyExt, Empty};
use hyper_util::rt::TokioExecutor;
use rustix::time::{ClockId, clock_gettime};
use tonic::codegen::Service;

use crate::cast::{Cast, SDK};
use crate::load::{CPU_PER_CALL, channel};
use crate::report::{Goal, Role, Row};
use crate::side::Side;

const IN_FLIGHT: usize = 32;
const REPLY_BYTES: usize = 100;

pub(super) async fn run(cast: &Cast<'_>) {
    cast.stage.row("Balanced HTTP call", over_http(cast)).await;
    cast.stage.row("Balanced gRPC call", over_grpc(cast)).await;
}

/// A balancer over the one instance at `url`.
async fn balancer(cast: &Cast<'_>, url: &str) -> Result<(Balancer, Registration)> {
    let (client, address) = (cast.client(SDK).await?, url.trim_start_matches("http://"));
    let registration = client.register(Announcement::new(address, address)).await?;
    Ok((client.balancer(address).await?, registration))
}

async fn over_http(cast: &Cast<'_>) -> Result<Row> {
    let url = &cast.bare().await?.url;
    let (balancer, _registered) = balancer(cast, url).await?;
    let (balanced, plain) =
        (balancer.http(), hyper_util::client::legacy::Client::builder(TokioExecutor::new()).build_http());
    let uri: http::Uri = format!("{url}/bytes/{REPLY_BYTES}/balanced").parse()?;
    let get = || http::Request::get(&uri).body(Empty::<Bytes>::new());
    let balanced = async || Ok(balanced.clone().call(get()?).await?.collect().await?.to_bytes());
    compare(cast, balanced, "hyper-util", async || Ok(plain.request(get()?).await?.collect().await?.to_bytes())).await
}

async fn over_grpc(cast: &Cast<'_>) -> Result<Row> {
    let url = &cast.bare().await?.grpc_url;
    let (balancer, _registered) = balancer(cast, url).await?;
    let (balanced, plain) = (PeerClient::new(balancer.channel()), PeerClient::new(channel(url).await?));
    let question = || PeerQuestion { topic: REPLY_BYTES.to_string(), body: Bytes::new() };
    let balanced = async || Ok(balanced.clone().ask(question()).await?.into_inner().body);
    compare(cast, balanced, "tonic's channel", async || Ok(plain.clone().ask(question()).await?.into_inner().body))
        .await
}

async fn compare(
    cast: &Cast<'_>,
    balanced: impl AsyncFn() -> Result<Bytes>,
    name: &str,
    plain: impl AsyncFn() -> Result<Bytes>,
) -> Result<Row> {
    let sides = vec![
        Side::new(SDK.name, Role::Ours(Goal::Within(1.5, name.into())), async |turn| {
            cpu_per_call(turn, &balanced).await
        }),
        Side::new(name, Role::Yardstick, async |turn| cpu_per_call(turn, &plain).await),
    ];
    Ok(cast.stage.compare(CPU_PER_CALL, sides).await?.note("The caller's CPU."))
}

/// In microseconds of this thread, which runs all of the caller's tasks.
async fn cpu_per_call(turn: Duration, call: &impl AsyncFn() -> Result<Bytes>) -> Result<f64> {
    let (started, cpu_before) = (Instant::now(), clock_gettime(ClockId::ThreadCPUTime));
    let callers = (0..IN_FLIGHT).map(|_| async {
        let mut calls = 0;
        while started.elapsed() < turn {
            ensure!(call().await?.len() == REPLY_BYTES, "a wrong reply");
            calls += 1;
        }
        Ok(calls)
    });
    let calls: u32 = try_join_all(callers).await?.into_iter().sum();
    let cpu = Duration::try_from(clock_gettime(ClockId::ThreadCPUTime) - cpu_before)?;
    Ok(cpu.as_secs_f64() * 1e6 / f64::from(calls))
}
