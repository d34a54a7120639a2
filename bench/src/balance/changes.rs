//! How long a change to one instance takes to reach a watcher, and a departure to be confirmed.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use floodwall_client::balance::Options;

use super::Fleet;
use crate::report;
use crate::stage::Stage;

const SAMPLES: u32 = 9;
/// Changes that come closer together would be coalesced.
const REST: Duration = Duration::from_millis(100);

pub(super) async fn run(stage: &Stage, fleets: &mut [Fleet]) -> Result<()> {
    compare(stage, "SDK: change to watcher", fleets, async |fleet, sample| {
        fleet.registrations[0].set_weight(1000 + sample).await?;
        while fleet.service.changed().await.get("instance-0").is_none_or(|one| one.weight != 1000 + sample) {}
        Ok(())
    })
    .await?;
    compare(stage, "SDK: graceful shutdown, with one caller", fleets, async |fleet, _| {
        let leaving = fleet.registrations.pop().context("too few instances")?;
        ensure!(leaving.shutdown(Duration::from_secs(10)).await?.is_confirmed(), "the caller did not confirm");
        Ok(())
    })
    .await
}

async fn compare(
    stage: &Stage,
    title: &str,
    fleets: &mut [Fleet],
    step: impl AsyncFn(&mut Fleet, u32) -> Result<()>,
) -> Result<()> {
    if !stage.wants(title) {
        return Ok(());
    }
    let mut sides = Vec::new();
    for fleet in fleets {
        let (_caller, mut times) = (fleet.service.balance(Options::default().no_probes()).await?, Vec::new());
        for sample in 0..SAMPLES {
            tokio::time::sleep(REST).await;
            let started = Instant::now();
            step(fleet, sample).await?;
            times.push(started.elapsed().as_secs_f64() * 1e3);
        }
        sides.push((fleet.name.as_str(), report::median(times)));
    }
    report::figures(title, "ms", &sides);
    Ok(())
}
