//! From the start of a write until the last watcher holds the new value. Each watcher has its own connection.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use floodwall_harness::Process;
use floodwall_proto::v1::WatchDocumentsRequest;
use futures_util::{StreamExt, TryStreamExt, stream};
use http::{HeaderValue, Method};
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::keepers::{Connection, Keeper, Keepers, get, nacos_path, value};
use crate::load::{cpu_time, with_token};
use crate::peers::form;
use crate::report;
use crate::stage::{OnLoadCore, Stage};

pub(super) const THOUSAND: &str = "Config push to the last of 1,000 watchers";
pub(super) const TEN_THOUSAND: &str = "Config push to the last of 10,000 watchers";
const NAME: &str = "watched";
const PATIENCE: Duration = Duration::from_secs(30);

pub(super) async fn run(stage: &Stage, keepers: &Keepers) -> Result<()> {
    let (_pinned, all) = (OnLoadCore::enter()?, keepers.all());
    for (title, watchers, keepers) in [(THOUSAND, 1000, &all[..]), (TEN_THOUSAND, 10_000, &all[..2])] {
        if !stage.wants(title) {
            continue;
        }
        let mut figures = Vec::new();
        for (keeper, process) in keepers {
            let pushing = time_pushes(keeper, process, watchers, 3 * u64::from(stage.rounds));
            figures.push((keeper.name, pushing.await.with_context(|| format!("{title}: {}", keeper.name))?));
        }
        report::figures(title, "ms", &figures);
    }
    Ok(())
}

async fn time_pushes(keeper: &Keeper, server: &Process, count: usize, rounds: u64) -> Result<f64> {
    let (writer, mut watchers) = (keeper.connect().await?, JoinSet::new());
    writer.write(NAME, value(0)).await?;
    // For each round: its value, and how many watchers have yet to see it.
    let tally = Arc::new((0..=rounds).map(|n| (value(n), AtomicUsize::new(count), Notify::new())).collect::<Vec<_>>());
    let mut connections = stream::repeat_with(|| keeper.connect()).take(count).buffer_unordered(64);
    while let Some(connection) = connections.try_next().await? {
        let (tally, mut round) = (tally.clone(), 0);
        watchers.spawn(watch(connection, move |seen| {
            if let Some((_, missing, all_in)) = tally.get(round).filter(|(expected, ..)| expected.as_bytes() == seen) {
                round += 1;
                if missing.fetch_sub(1, Ordering::Relaxed) == 1 {
                    all_in.notify_one();
                }
            }
        }));
    }
    let mut took = Vec::new();
    for (round, (value, _, all_in)) in tally.iter().enumerate() {
        let started = Instant::now();
        let writing = async { if round == 0 { Ok(()) } else { writer.write(NAME, value.clone()).await } };
        let arriving = async { Ok(timeout(PATIENCE, all_in.notified()).await.map(|()| started.elapsed())?) };
        tokio::select! {
            both = async { tokio::try_join!(writing, arriving) } => took.push(both?.1.as_secs_f64() * 1e3),
            Some(ended) = watchers.join_next() => return Err(ended?.err().unwrap_or_else(|| anyhow!("a watch ended"))),
        }
        until_idle(server).await?;
    }
    watchers.shutdown().await;
    until_idle(server).await?;
    Ok(report::median(took.split_off(1)))
}

/// Lets the long polls open again, so that this is not counted in the next round.
async fn until_idle(server: &Process) -> Result<()> {
    loop {
        let before = cpu_time(server)?;
        sleep(Duration::from_millis(80)).await;
        if cpu_time(server)? - before <= Duration::from_millis(10) {
            return Ok(());
        }
    }
}

fn header<'a, T>(reply: &'a http::Response<T>, name: &str) -> Result<&'a str> {
    Ok(reply.headers().get(name).with_context(|| format!("no {name} in the reply"))?.to_str()?.trim_matches('"'))
}

/// Gives `see` the value, and then each new one.
async fn watch(connection: Connection, mut see: impl FnMut(&[u8])) -> Result<()> {
    let (http, path, index_header) = match connection {
        Connection::Rest(http) => (http, format!("/api/v1/configs/{NAME}?wait=60s&after="), "etag"),
        Connection::Consul(http) => (http, format!("/v1/kv/{NAME}?raw&wait=60s&index="), "x-consul-index"),
        // Its listener gives only the name, so a read follows.
        Connection::Nacos(http) => loop {
            let read = get(&http, nacos_path(NAME)).await?;
            see(read.body());
            let listening = format!("Listening-Configs={NAME}%02g%02{}%01", header(&read, "content-md5")?);
            let mut listen = form(Method::POST, "/nacos/v1/cs/configs/listener", listening);
            listen.headers_mut().insert("long-pulling-timeout", HeaderValue::from_static("60000"));
            http.send(listen).await?;
        },
        Connection::Grpc(mut client) => {
            let first = WatchDocumentsRequest { configs: vec![NAME.into()], configs_only: true, ..Default::default() };
            let mut pushes = client.watch(with_token(stream::iter([first]))).await?.into_inner();
            while let Some(push) = pushes.message().await? {
                push.documents.iter().for_each(|document| see(&document.body));
            }
            return Ok(());
        }
        Connection::Etcd(mut client) => {
            let mut changes = client.watch(NAME, None).await?;
            changes.message().await?;
            client.get(NAME, None).await?.kvs().iter().for_each(|entry| see(entry.value()));
            while let Some(change) = changes.message().await? {
                change.events().iter().filter_map(|event| event.kv()).for_each(|entry| see(entry.value()));
            }
            return Ok(());
        }
    };
    let mut reply = get(&http, format!("{path}0")).await?;
    loop {
        see(reply.body());
        reply = get(&http, format!("{path}{}", header(&reply, index_header)?)).await?;
    }
}
