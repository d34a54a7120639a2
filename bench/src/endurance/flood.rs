//! Offers three times what the server can serve, while instances keep their heartbeats and a switch is toggled.
//!
//! The flood is written as ready bytes and its replies are only counted, so that one core can offer that much.

use std::cell::Cell;
use std::time::{Duration, Instant};

use anyhow::Result;
use floodwall_client::discovery::Announcement;
use floodwall_client::documents::Kind;
use floodwall_harness::{ADMIN_TOKEN, Backing, Server};
use futures_util::future::try_join_all;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::runtime;
use tokio::sync::oneshot;
use tokio::time::{interval, sleep};

use crate::report::{Goal, Row};
use crate::stage::{OnLoadCore, Stage};

pub(super) const TITLE: &str = "Slowest toggle under overload";
const CONNECTIONS: usize = 2000;
const INSTANCES: usize = 100;
const TTL: Duration = Duration::from_secs(3);
const LASTS: Duration = Duration::from_secs(10);
const TICK: Duration = Duration::from_millis(100);
const SERVED: &str = r#"floodwall_request_seconds_count{method="GET",route="/api/v1/services/{service}",status="200"}"#;

/// Offers `rate` calls a second for `period`, and returns how many a second were offered and served.
async fn flood(server: &Server, rate: f64, period: Duration) -> Result<(f64, f64)> {
    let address = server.url.trim_start_matches("http://").to_owned();
    let (served_before, started) = (server.admin.metric(SERVED).await, Instant::now());
    // On a thread of its own, or the application's calls would wait behind the flood before they are even sent.
    let (done, offered) = oneshot::channel();
    std::thread::spawn(move || {
        let runtime = runtime::Builder::new_current_thread().enable_all().build().expect("a runtime starts");
        drop(done.send(runtime.block_on(offer(&address, rate, period))));
    });
    let offered = offered.await??;
    Ok((offered, (server.admin.metric(SERVED).await - served_before) / started.elapsed().as_secs_f64()))
}

async fn offer(address: &str, rate: f64, period: Duration) -> Result<f64> {
    let request =
        format!("GET /api/v1/services/none HTTP/1.1\r\nhost: a\r\nauthorization: Bearer {ADMIN_TOKEN}\r\n\r\n");
    let per_tick = (rate * TICK.as_secs_f64() / CONNECTIONS as f64).ceil() as usize;
    let batch = request.repeat(per_tick);
    let sockets = try_join_all((0..CONNECTIONS).map(|_| TcpStream::connect(address))).await?;
    let (offered, started) = (Cell::new(0), Instant::now());
    let tasks = sockets.into_iter().map(async |socket| {
        let (mut replies, mut requests) = socket.into_split();
        tokio::spawn(async move { tokio::io::copy(&mut replies, &mut tokio::io::sink()).await });
        let mut ticks = interval(TICK);
        while started.elapsed() < period {
            ticks.tick().await;
            requests.write_all(batch.as_bytes()).await?;
            offered.set(offered.get() + per_tick);
        }
        anyhow::Ok(())
    });
    try_join_all(tasks).await?;
    Ok(offered.get() as f64 / started.elapsed().as_secs_f64())
}

pub(super) async fn run(stage: &Stage) -> Result<Row> {
    let probe = stage.floodwall(&Backing::Embedded).await?;
    let server = stage.floodwall(&Backing::Embedded).await?;
    let _pinned = OnLoadCore::enter()?;
    let (_, capacity) = flood(&probe, 1e6, Duration::from_secs(2)).await?;
    drop(probe);

    let (application, operator) = (super::connect(&server).await?, super::connect(&server).await?);
    let announce = |n| Announcement::new("shop", format!("127.0.0.1:{}", 1 + n)).ttl(TTL);
    let _registered = try_join_all((0..INSTANCES).map(|n| application.register(announce(n)))).await?;
    let (shop, switch) = (operator.service("shop").await?, application.switch("flood").await?);
    let toggle_and_count = async {
        let (started, mut slowest, mut fewest) = (Instant::now(), Duration::ZERO, INSTANCES);
        while started.elapsed() < LASTS {
            let (degraded, sent) = (!switch.is_degraded(), Instant::now());
            operator.edit(Kind::Switch, "flood").degrade(degraded).await?;
            while switch.is_degraded() != degraded {
                sleep(Duration::from_millis(1)).await;
            }
            (slowest, fewest) = (slowest.max(sent.elapsed()), fewest.min(shop.instances().len()));
            sleep(TICK).await;
        }
        Ok((slowest, fewest))
    };
    let ((offered, served), (slowest, fewest)) =
        tokio::try_join!(flood(&server, 3.0 * capacity, LASTS), toggle_and_count)?;
    let evicted = server.admin.metric("floodwall_registry_evictions_total").await;
    Ok(Row::new("s").ours("SDK", Goal::AtMost(1.0), slowest.as_secs_f64()).note(format!(
        "Calls a second: capacity {capacity:.0}, offered {offered:.0}, served {served:.0}. \
         Never fewer than {fewest} of {INSTANCES} instances are listed, and {evicted} are evicted."
    )))
}
