//! The SDK's own issuer, under a real claim, beside `ferroid` on the same layout.

use std::hint::black_box;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use ferroid::generator::AtomicSnowflakeGenerator;
use ferroid::id::SnowflakeTwitterId;
use ferroid::time::{CachedClock, DirectClock, TWITTER_EPOCH, TimeSource};
use floodwall_client::ids::LocalIds;
use tokio::sync::OnceCell;
use tokio::time::sleep;

use crate::cast::{Cast, SDK};
use crate::report::{Goal, Role, Row};
use crate::side::Side;
use crate::stage::Stage;
use crate::threads::ONE_AND_TWO;

const CACHED: &str = "ferroid, cached clock";

pub(super) async fn run(cast: &Cast<'_>) {
    let issuer = OnceCell::new();
    let claim = async || {
        let client = cast.client(SDK).await?;
        anyhow::Ok((client.ids().local().await?, client))
    };
    // `ferroid` waits for the clock after 4,096, so only a short burst shows the cost of its code.
    for (size, count, repeats, times) in [("1,000,000", 1_000_000, 1, 0.05), ("2,000", 2000, 33, 2.0)] {
        for (ending, threads) in ONE_AND_TWO {
            let row = async {
                let (local, _) = issuer.get_or_try_init(claim).await?;
                bursts(cast.stage, local, Burst { threads: threads as u32, count }, repeats, times).await
            };
            cast.stage.row(&format!("Burst of {size} IDs{ending}"), row).await;
        }
    }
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

async fn bursts(stage: &Stage, local: &LocalIds, burst: Burst, repeats: u32, times: f64) -> Result<Row> {
    let cached = CachedClock::<1>::with_epoch(TWITTER_EPOCH);
    let sides = vec![
        Side::new("SDK", Role::Ours(Goal::Within(times, CACHED.into())), async |_| {
            // Long enough for the clock to pass the burst before.
            sleep(Duration::from_millis(2 + u64::from(burst.count) / 4000)).await;
            Ok(burst.time(|| local.try_next().expect("the burst fits the lead on the clock")))
        }),
        Side::new(CACHED, Role::Peer, async |_| Ok(burst.time_ferroid(cached.clone()))),
        Side::new("ferroid", Role::Peer, async |_| Ok(burst.time_ferroid(DirectClock::<1>::with_epoch(TWITTER_EPOCH)))),
    ];
    stage.take_turns("ns", repeats, sides).await
}

/// Millions a second of `next`, after `untimed` of them. Its IDs must rise.
pub(super) async fn rate(
    untimed: u64,
    length: Duration,
    next: impl AsyncFn() -> Result<i64, floodwall_client::Error>,
) -> Result<f64> {
    let mut last = 0;
    let mut take = async |count| {
        for _ in 0..count {
            let id = next().await?;
            ensure!(id > std::mem::replace(&mut last, id), "{id} does not rise");
        }
        Ok(())
    };
    take(untimed).await?;
    let (started, mut thousands) = (Instant::now(), 0_u32);
    while started.elapsed() < length {
        take(1000).await?;
        thousands += 1;
    }
    Ok(f64::from(thousands) / 1e3 / started.elapsed().as_secs_f64())
}
