//! Fleet-wide limits: their speed beside Redis, and how well they hold.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::Result;
use floodwall_client::traffic::Guard;
use floodwall_harness::{Backing, Server, Signal};
use futures_util::future::{join_all, try_join_all};
use serde_json::json;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::cast::{Cast, REDIS, SDK, SDK_ON_ETCD, connect};
use crate::redis;
use crate::report::{Goal, Role, Row, number};
use crate::side::Side;
use crate::stage::Stage;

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

pub(super) async fn run(stage: &Stage) {
    stage.row("Fleet-wide check", speed(&Cast::new(stage))).await;
    for (fault, name) in
        [(None, "all well"), (Some(Signal::KILL), "owner killed"), (Some(Signal::STOP), "owner frozen")]
    {
        stage.row(&format!("Fleet-wide limit, {name}"), accuracy(stage, fault)).await;
    }
}

async fn limit_fleet(server: &Server, limit: f64) {
    server.admin.put("/rules/r", json!({"kind": "rate", "resource": "r", "limit": limit, "scope": "fleet"})).await.ok();
}

/// One client at full speed.
async fn speed(cast: &Cast<'_>) -> Result<Row> {
    let server = cast.floodwall(SDK).await?;
    limit_fleet(server, 1e9).await;
    let (guard, calls) = (cast.client(SDK).await?.guard().await?, Cell::new(0_u64));
    let peer = cast.behind(REDIS).await?;
    let lua = redis::lua(peer.url(), BUCKET, |_| "1 r 1 1000000".into(), |reply| reply == "1").await?;
    let ours = Side::new(SDK.name, Role::Ours(Goal::Within(1.0 / 50.0, REDIS.name.into())), async |turn| {
        let (before, started) = (calls.get(), Instant::now());
        while started.elapsed() < turn {
            for _ in 0..1000 {
                drop(guard.enter("r").await?);
            }
            calls.set(calls.get() + 1000);
            // The client's exchanges run on this thread too.
            tokio::task::yield_now().await;
        }
        Ok((calls.get() - before) as f64 / started.elapsed().as_secs_f64())
    });
    let theirs = Side::new(REDIS.name, Role::Peer, async |turn| lua.rate(&peer.processes(), turn).await);
    let row = cast.stage.compare("calls/s", vec![ours, theirs]).await?;
    let (exchanges, alone) =
        (server.admin.metric("floodwall_limits_exchanges").await, guard.fleet_standing().judged_alone);
    let calls = number(calls.get() as f64);
    Ok(row.note(format!("{exchanges} exchanges for {calls} calls, of which {alone} were judged by a share.")))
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

/// The share of the limit that passes in the ten seconds after `fault`.
async fn accuracy(stage: &Stage, fault: Option<Signal>) -> Result<Row> {
    let backing = Backing::Etcd(stage.etcd().await);
    let servers: Vec<Server> = try_join_all((0..3).map(|_| stage.floodwall(&backing))).await?;
    limit_fleet(&servers[0], LIMIT).await;
    let (mut clients, passed, longest_wait) =
        (JoinSet::new(), Arc::<AtomicU64>::default(), Arc::<AtomicU64>::default());
    for rate in RATES {
        let client = connect(servers.iter().map(|server| &*server.url)).await?;
        clients.spawn(offer(client.guard().await?, rate, passed.clone(), longest_wait.clone()));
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
    for _ in 0..10 {
        sleep(Duration::from_secs(1)).await;
        seconds.push(passed.swap(0, Relaxed) as f64 / LIMIT * 100.0);
    }
    let (elapsed, longest_wait) = (started.elapsed().as_secs_f64(), longest_wait.load(Relaxed) as f64 / 1e3);
    let goal = if fault.is_some() { Goal::None } else { Goal::Between(97.0, 102.0) };
    let row = Row::new("% of the limit").ours(SDK_ON_ETCD.name, goal, seconds.iter().sum::<f64>() / elapsed);
    let row = row.note(format!(
        "Ten clients offer five times a limit of 10,000 a second, to three servers. \
         Passed by second, in %: {seconds:.0?}. The longest wait is {longest_wait:.1} ms."
    ));
    if fault.is_some() {
        return Ok(row);
    }
    let exchanges = each("floodwall_limits_exchanges").await.iter().sum::<f64>() - exchanges_before;
    Ok(row.note(format!("{:.2} exchanges for 100 calls.", exchanges / elapsed / RATES.iter().sum::<f64>() * 100.0)))
}
