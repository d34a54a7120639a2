//! The time and allocations of one pick, from choosing to reporting success.

use std::hint::black_box;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use floodwall_client::balance::{Balancer, Canary, Options, Strategy};

use super::Fleet;
use crate::stage::{OnLoadCore, Stage};
use crate::{allocations, report};

const BATCH: u64 = 10_000;

/// Nanoseconds a pick, each with a key not seen before, and the allocations of all of them.
fn time_picks(balancer: &Balancer, period: Duration) -> Result<(f64, u64)> {
    // A thread's first read of a plan sets up its slot.
    drop(balancer.pick()?);
    let (first_key, mut picks) = (u64::from(fastrand::u32(..)), 0);
    let (allocated, started) = (allocations::so_far(), Instant::now());
    while started.elapsed() < period {
        for key in picks..picks + BATCH {
            black_box(balancer.pick_for((first_key + key).to_le_bytes())?).succeeded();
        }
        picks += BATCH;
    }
    Ok((started.elapsed().as_nanos() as f64 / picks as f64, allocations::so_far() - allocated))
}

pub(super) async fn run(stage: &Stage, fleets: &[Fleet]) -> Result<()> {
    let routed = Options::default().own_zone_first().canary(Canary::new("version", "new").share(0.05));
    for (name, options) in [
        ("round robin", Strategy::RoundRobin.into()),
        ("weighted round robin", Strategy::WeightedRoundRobin.into()),
        ("random", Strategy::Random.into()),
        ("source hash", Strategy::SourceHash.into()),
        ("consistent hash", Strategy::ConsistentHash.into()),
        ("least connections", Strategy::LeastConnections.into()),
        ("weighted least connections", Strategy::WeightedLeastConnections.into()),
        ("lowest latency", Strategy::LowestLatency.into()),
        ("own zone first, with a canary", routed),
    ] {
        let title = format!("pick: {name}");
        if !stage.wants(&title) {
            continue;
        }
        let (_pinned, mut sides, mut allocated) = (OnLoadCore::enter()?, Vec::new(), 0);
        for fleet in fleets {
            let balancer = fleet.service.balance(Options::no_probes(options.clone())).await?;
            let mut times = Vec::new();
            for _ in 0..stage.rounds {
                let (time, allocations) = time_picks(&balancer, stage.turn() / 10)?;
                times.push(time);
                allocated += allocations;
                // Heartbeats run on this thread too.
                tokio::task::yield_now().await;
            }
            sides.push((fleet.name.as_str(), report::median(times)));
        }
        report::figures(&format!("{title} ({allocated} allocations)"), "ns", &sides);
        ensure!(allocated == 0, "picking must not allocate");
    }
    Ok(())
}
