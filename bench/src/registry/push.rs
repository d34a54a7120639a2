//! How soon one change in a large service reaches all of its watchers, and how much each is sent.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use floodwall_proto::v1::registry_client::RegistryClient;
use floodwall_proto::v1::{ServiceSubscription, ServiceUpdate, WatchServicesRequest};
use futures_util::future::try_join_all;
use http::Method;
use prost::Message;
use tokio::task::JoinSet;
use tonic::Streaming;
use tonic::transport::Endpoint;

use super::contender::{Contender, Dialect, Kind, Numbered};
use crate::load::{Http, cpu_time, request, with_token};
use crate::report::{self, median};
use crate::stage::{OnLoadCore, Stage};

const TITLE: &str = "push of one change among 1,000 instances to 1,000 watchers";
const INSTANCES: u64 = 1000;
const WATCHERS: usize = 1000;

/// How long the last watcher waited, and the bytes that it got.
type Sample = (Duration, usize);

pub(super) async fn run(stage: &Stage) -> Result<()> {
    if !stage.wants(TITLE) {
        return Ok(());
    }
    let (mut times, mut sizes) = (Vec::new(), Vec::new());
    for kind in [Kind::Embedded, Kind::OnEtcd, Kind::Consul] {
        let contender = Contender::start(stage, kind).await?;
        contender.fill_services(INSTANCES, u64::MAX).await?;
        let _pinned = OnLoadCore::enter()?;
        // One round takes Consul many seconds, and Floodwall so little that it needs more to be steady.
        let samples = match kind {
            Kind::Consul => vec![blocking_queries(&contender).await?],
            _ => streams(&contender, 3 * u64::from(stage.rounds)).await?,
        };
        times.push((kind.name(), median(samples.iter().map(|(took, _)| took.as_secs_f64() * 1e3).collect())));
        sizes.push((kind.name(), median(samples.iter().map(|(_, bytes)| *bytes as f64).collect())));
    }
    report::figures(TITLE, "ms", &times);
    report::figures(&format!("{TITLE}, sent to each"), "bytes", &sizes);
    Ok(())
}

async fn streams(contender: &Contender, rounds: u64) -> Result<Vec<Sample>> {
    let mut streams = Vec::new();
    for _ in 0..WATCHERS {
        streams.push(subscribe(contender.url()).await?);
    }
    let mut samples = Vec::new();
    for round in 0..rounds {
        let updates = try_join_all(streams.iter_mut().map(async |stream| {
            let update = stream.message().await?.context("the stream has ended")?;
            ensure!(update.instances.len() == 1, "a wrong update");
            Ok(update.encoded_len())
        }));
        samples.push(time_change(contender, INSTANCES + round, updates).await?);
    }
    Ok(samples)
}

async fn subscribe(url: &str) -> Result<Streaming<ServiceUpdate>> {
    let mut registry = RegistryClient::new(Endpoint::from_shared(url.to_owned())?.connect().await?);
    let subscribe = vec![ServiceSubscription { id: 1, service: "s0".into(), ..Default::default() }];
    let requests = tokio_stream::once(WatchServicesRequest { subscribe, ..Default::default() });
    let mut updates = registry.watch(with_token(requests)).await?.into_inner();
    ensure!(updates.message().await?.is_some_and(|first| first.instances.len() as u64 == INSTANCES), "no snapshot");
    Ok(updates)
}

async fn blocking_queries(consul: &Contender) -> Result<Sample> {
    until_idle(consul).await?;
    let path = Dialect::Consul.discover();
    let now = Http::connect(consul.url()).await?.send(request(Method::GET, path, "")).await?;
    let index = now.headers().get("x-consul-index").context("no index")?.to_str()?;
    let mut queries = JoinSet::new();
    for _ in 0..WATCHERS {
        let http = Http::connect(consul.url()).await?;
        let query = request(Method::GET, &format!("{path}&wait=5m&index={index}"), "");
        let before = now.body().len();
        queries.spawn(async move {
            let bytes = http.send(query).await?.body().len();
            ensure!(bytes > before, "a reply without the change");
            Ok(bytes)
        });
    }
    time_change(consul, INSTANCES, async { queries.join_all().await.into_iter().collect() }).await
}

/// Registers instance `n`, and times `arrivals` from just before that.
async fn time_change(
    contender: &Contender,
    n: u64,
    arrivals: impl Future<Output = Result<Vec<usize>>>,
) -> Result<Sample> {
    let http = Http::connect(contender.url()).await?;
    until_idle(contender).await?;
    let started = Instant::now();
    let (_, sizes) = tokio::try_join!(http.send(contender.http().register(Numbered::new(n, u64::MAX))), arrivals)?;
    Ok((started.elapsed(), sizes.into_iter().max().unwrap_or_default()))
}

/// Waits until the server has done with what came before.
async fn until_idle(contender: &Contender) -> Result<()> {
    const WINDOW: Duration = Duration::from_millis(300);
    let process = contender.processes()[0];
    loop {
        let before = cpu_time(process)?;
        tokio::time::sleep(WINDOW).await;
        if cpu_time(process)? - before <= WINDOW / 10 {
            return Ok(());
        }
    }
}
