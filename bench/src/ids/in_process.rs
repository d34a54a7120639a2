//! The SDK's own issuer, under a real claim, beside `ferroid` on the same layout.

use std::hint::black_box;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use ferroid::generator::AtomicSnowflakeGenerator;
use ferroid::id::SnowflakeTwitterId;
use ferroid::time::{CachedClock, DirectClock, TWITTER_EPOCH, TimeSource};
use floodwall_client::Client;
use floodwall_client::ids::LocalIds;
use floodwall_harness::{ADMIN_TOKEN, Server};
use tokio::time::sleep;

use crate::report;
use crate::stage::Stage;

pub(super) async fn run(stage: &Stage, server: &Server) -> Result<()> {
    let client = Client::builder("bench").servers([&server.url]).token(ADMIN_TOKEN).no_cache().connect().await?;
    let local = client.ids().local().await?;
    for (title, threads, count, repeats) in [
        ("in process, a burst of 1,000,000 IDs", 1, 1_000_000, 1),
        ("in process, a burst of 1,000,000 IDs on two threads", 2, 1_000_000, 1),
        ("in process, a burst of 2,000 IDs", 1, 2000, 33),
        ("in process, a burst of 2,000 IDs on two threads", 2, 2000, 33),
    ] {
        if stage.wants(title) {
            bursts(title, &local, Burst { threads, count }, repeats * usize::from(stage.rounds)).await;
        }
    }
    sustained(stage, "in process, sustained", async || local.next().await).await?;
    let prefetched = client.ids().prefetch(10_000).await?;
    sustained(stage, "prefetched in batches of 10,000, sustained", async || prefetched.next().await).await?;
    client.close().await;
    Ok(())
}

#[derive(Clone, Copy)]
struct Burst {
    threads: u32,
    count: u32,
}

impl Burst {
    /// Nanoseconds for each ID, from the first thread's start to the last one's end.
    fn time<T>(self, next: impl Fn() -> T + Sync) -> f64 {
        let waiting = AtomicU32::new(self.threads);
        let share = || {
            // Spinning, since waking from a barrier takes longer than a short burst.
            waiting.fetch_sub(1, Ordering::SeqCst);
            while waiting.load(Ordering::SeqCst) > 0 {
                std::hint::spin_loop();
            }
            let started = Instant::now();
            (0..self.count / self.threads).for_each(|_| drop(black_box(next())));
            (started, Instant::now())
        };
        let (started, ended) = std::thread::scope(|scope| {
            let others: Vec<_> = (1..self.threads).map(|_| scope.spawn(share)).collect();
            let own = share();
            let spans = others.into_iter().map(|other| other.join().expect("a burst does not panic"));
            spans.fold(own, |all, one| (all.0.min(one.0), all.1.max(one.1)))
        });
        (ended - started).as_secs_f64() * 1e9 / f64::from(self.count)
    }

    fn time_ferroid(self, clock: impl TimeSource<u64> + Sync) -> f64 {
        let generator = AtomicSnowflakeGenerator::<SnowflakeTwitterId, _>::new(1, clock);
        self.time(|| generator.next_id(|_| std::hint::spin_loop()))
    }
}

async fn bursts(title: &str, local: &LocalIds, burst: Burst, repeats: usize) {
    let cached = CachedClock::<1>::with_epoch(TWITTER_EPOCH);
    let mut turns = [const { Vec::new() }; 3];
    for _ in 0..repeats {
        // Long enough for the clock to pass the burst before.
        sleep(Duration::from_millis(2 + u64::from(burst.count) / 4000)).await;
        turns[0].push(burst.time(|| local.try_next().expect("the burst fits the lead on the clock")));
        turns[1].push(burst.time_ferroid(cached.clone()));
        turns[2].push(burst.time_ferroid(DirectClock::<1>::with_epoch(TWITTER_EPOCH)));
    }
    let [floodwall, cached, direct] = turns.map(report::median);
    let sides = [("floodwall", floodwall), ("ferroid, cached clock", cached), ("ferroid, direct clock", direct)];
    report::figures(title, "ns/ID", &sides);
}

/// Millions a second of `next`, whose IDs must rise.
async fn rate(length: Duration, next: impl AsyncFn() -> Result<i64, floodwall_client::Error>) -> Result<f64> {
    let (started, mut count, mut last) = (Instant::now(), 0_u32, 0);
    while started.elapsed() < length {
        for _ in 0..1000 {
            let id = next().await?;
            ensure!(id > std::mem::replace(&mut last, id), "{id} does not rise");
        }
        count += 1;
    }
    Ok(f64::from(count) / 1e3 / started.elapsed().as_secs_f64())
}

async fn sustained(
    stage: &Stage,
    title: &str,
    next: impl AsyncFn() -> Result<i64, floodwall_client::Error>,
) -> Result<()> {
    if stage.wants(title) {
        // The first turn uses up the lead on the clock, which is not a rate that can be kept up.
        rate(Duration::from_secs(1), &next).await?;
        super::report_against_ceiling(title, rate(stage.turn(), &next).await?);
    }
    Ok(())
}
