//! Fleet-wide limits: their speed beside Redis, and how well they hold.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use floodwall_client::traffic::Guard;
use floodwall_harness::{Backing, Server, Signal};
use futures_util::future::{join_all, try_join_all};
use serde_json::json;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::connect;
use crate::load::{self, Workload};
use crate::peers::Peer;
use crate::redis::Redis;
use crate::report;
use crate::stage::{OnLoadCore, Stage};

const SPEED: &str = "fleet limit, one client at full speed";
const ACCURACY: &str = "fleet limit of 10,000 a second, 10 clients offering 50,000";
const LIMIT: f64 = 10_000.0;
const RATES: [f64; 10] = [25_000.0, 12_000.0, 6_000.0, 3_000.0, 2_000.0, 1_000.0, 600.0, 300.0, 90.0, 10.0];

/// A token bucket that keeps the time at which it is full again. Its arguments are in microseconds.
const BUCKET: &str = "
local clock = redis.call('TIME')
local now = clock[1] * 1e6 + clock[2]
local full_at = math.max(tonumber(redis.call('GET', KEYS[1]) or 0), now) + ARGV[1]
if full_at - now > tonumber(ARGV[2]) then return 0 end
redis.call('SET', KEYS[1], full_at, 'PX', 2000)
return 1";

pub(super) async fn run(stage: &Stage) -> Result<()> {
    if stage.wants(SPEED) {
        speed(stage).await?;
    }
    for (fault, name) in
        [(None, "all well"), (Some(Signal::KILL), "owner killed"), (Some(Signal::STOP), "owner frozen")]
    {
        let title = format!("{ACCURACY}, {name}");
        if stage.wants(&title) {
            accuracy(stage, &title, fault).await?;
        }
    }
    Ok(())
}

async fn speed(stage: &Stage) -> Result<()> {
    let (servers, redis) = ([stage.floodwall(&Backing::Embedded).await?], Peer::redis(&[]).await?);
    servers[0]
        .admin
        .put("/rules/r", json!({"kind": "rate", "resource": "r", "limit": 1e9, "scope": "fleet"}))
        .await
        .ok();
    let guard = connect(&servers).await?.guard().await?;
    let (url, script) = (redis.url.clone(), Redis::connect(&redis.url).await?.call(&["SCRIPT", "LOAD", BUCKET]).await?);
    let lua = Workload::new(
        async move || Redis::connect(&url).await,
        async move |redis: &Redis, _| {
            ensure!(redis.call(&["EVALSHA", &script, "1", "r", "1", "1000000"]).await? == "1", "Redis refused");
            Ok(())
        },
    );
    let (_pinned, mut ours, mut theirs, mut calls) = (OnLoadCore::enter()?, Vec::new(), Vec::new(), 0);
    for _ in 0..stage.rounds {
        let (before, started) = (calls, Instant::now());
        while started.elapsed() < stage.turn() {
            for _ in 0..1000 {
                drop(guard.enter("r").await?);
            }
            calls += 1000;
            // The client's exchanges run on this thread too.
            tokio::task::yield_now().await;
        }
        ours.push(f64::from(calls - before) / started.elapsed().as_secs_f64());
        theirs.push(load::measure(&lua, &[&redis.process], stage.turn()).await?.calls_a_second);
    }
    report::figures(SPEED, "/s", &[("Floodwall SDK", report::median(ours)), ("Redis, Lua", report::median(theirs))]);
    let (exchanges, alone) =
        (servers[0].admin.metric("floodwall_limits_exchanges").await, guard.fleet_standing().judged_alone);
    println!("  {exchanges} exchanges for {calls} calls, of which {alone} were judged by a share");
    Ok(())
}

async fn offer(guard: Guard, rate: f64, passed: Arc<AtomicU64>, longest_wait: Arc<AtomicU64>) {
    let (started, mut made) = (Instant::now(), 0.0);
    loop {
        while made < started.elapsed().as_secs_f64() * rate {
            let called = Instant::now();
            passed.fetch_add(guard.enter("r").await.is_ok().into(), Relaxed);
            longest_wait.fetch_max(called.elapsed().as_micros() as u64, Relaxed);
            made += 1.0;
        }
        sleep(Duration::from_millis(1)).await;
    }
}

async fn accuracy(stage: &Stage, title: &str, fault: Option<Signal>) -> Result<()> {
    let backing = Backing::Etcd(stage.etcd().await);
    let servers: Vec<Server> = try_join_all((0..3).map(|_| stage.floodwall(&backing))).await?;
    servers[0]
        .admin
        .put("/rules/r", json!({"kind": "rate", "resource": "r", "limit": LIMIT, "scope": "fleet"}))
        .await
        .ok();
    let (mut clients, passed, longest_wait) =
        (JoinSet::new(), Arc::<AtomicU64>::default(), Arc::<AtomicU64>::default());
    for rate in RATES {
        clients.spawn(offer(connect(&servers).await?.guard().await?, rate, passed.clone(), longest_wait.clone()));
    }
    // The first burst is not part of the rate.
    sleep(Duration::from_secs(2)).await;
    let each = async |series| join_all(servers.iter().map(|server| server.admin.metric(series))).await;
    let exchanges_before: f64 = each("floodwall_limits_exchanges").await.iter().sum();
    if let Some(signal) = fault {
        let owned = each("floodwall_limits_owned").await;
        servers.iter().zip(owned).filter(|(_, owned)| *owned > 0.0).for_each(|(owner, _)| owner.process.signal(signal));
    }
    let (started, mut seconds) = (Instant::now(), Vec::new());
    [&passed, &longest_wait].iter().for_each(|count| count.store(0, Relaxed));
    for _ in 0..if fault.is_some() { 20 } else { 10 } {
        sleep(Duration::from_secs(1)).await;
        seconds.push(passed.swap(0, Relaxed) as f64 / LIMIT * 100.0);
    }
    let (elapsed, longest_wait) = (started.elapsed().as_secs_f64(), longest_wait.load(Relaxed) as f64 / 1e3);
    println!(
        "{title}\n  passed {:.1}% of the limit; longest wait {longest_wait:.1} ms",
        seconds.iter().sum::<f64>() / elapsed
    );
    println!("  by second, in %: {seconds:.0?}");
    if fault.is_none() {
        let exchanges = each("floodwall_limits_exchanges").await.iter().sum::<f64>() - exchanges_before;
        println!("  {:.2} exchanges for 100 calls", exchanges / elapsed / RATES.iter().sum::<f64>() * 100.0);
    }
    Ok(())
}
