//! The time and allocations of one pick, from choosing to reporting success.

use std::hint::black_box;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use floodwall_client::balance::{Balancer, Canary, Options, Strategy};

use super::{Fleets, SMALL};
use crate::allocations;
use crate::report::{Goal, Role, Row};
use crate::side::Side;
use crate::stage::Stage;

const BATCH: u64 = 10_000;

/// Nanoseconds a pick, each with a key not seen before. None may allocate.
fn time_picks(balancer: &Balancer, period: Duration) -> Result<f64> {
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
    let took = started.elapsed();
    ensure!(allocations::so_far() == allocated, "picking must not allocate");
    Ok(took.as_nanos() as f64 / picks as f64)
}

pub(super) async fn run(stage: &Stage, fleets: &Fleets<'_>) {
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
        ("own zone and a canary", routed),
    ] {
        stage.row(&format!("Pick: {name}"), compare(stage, fleets, options)).await;
    }
}

async fn compare(stage: &Stage, fleets: &Fleets<'_>, options: Options) -> Result<Row> {
    let mut sides = Vec::new();
    for ((name, fleet), role) in
        fleets.get().await?.into_iter().zip([Role::Yardstick, Role::Ours(Goal::same_as(SMALL))])
    {
        let balancer = fleet.service.balance(options.clone().no_probes()).await?;
        sides.push(Side::new(name, role, async move |turn: Duration| {
            // Heartbeats run on this thread too.
            tokio::task::yield_now().await;
            time_picks(&balancer, turn / 10)
        }));
    }
    stage.compare("ns", sides).await
}
