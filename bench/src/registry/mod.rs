//! Rows for the registry.

mod contender;
mod push;

use std::time::Duration;

use anyhow::Result;

use self::contender::{Contender, Dialect, Kind};
use crate::bare::Bare;
use crate::load::{Workload, resident_mib};
use crate::report;
use crate::stage::Stage;

const BEATING: u64 = 500;
const MANY: u64 = 100_000;

pub(crate) async fn run(stage: &Stage) -> Result<()> {
    compare(stage, "register", 0, |side, dialect| side.register(dialect)).await?;
    compare(stage, "heartbeat", BEATING, |side, dialect| side.heartbeat(dialect, BEATING)).await?;
    for size in [10, 100] {
        let title = format!("discover {size} instances");
        compare(stage, &title, size, |side, dialect| side.discover(dialect, size)).await?;
    }
    memory(stage).await?;
    push::run(stage).await
}

/// One row, on fresh servers that each hold `filled` instances.
async fn compare(
    stage: &Stage,
    title: &str,
    filled: u64,
    workload: impl Fn(&Contender, Dialect) -> Workload,
) -> Result<()> {
    if !stage.wants(title) {
        return Ok(());
    }
    let mut contenders = Vec::new();
    for kind in [Kind::Embedded, Kind::OnEtcd, Kind::Nacos, Kind::Consul] {
        let contender = Contender::start(stage, kind).await?;
        contender.fill(filled).await?;
        contenders.push(contender);
    }
    let bare = Bare::start().await?;
    let reply_bytes = if title.starts_with("discover") { contenders[0].first_service().await?.len() } else { 0 };
    let sides = contenders.iter().flat_map(|contender| {
        contender.dialects().iter().map(|(name, dialect)| contender.side(name, workload(contender, *dialect)))
    });
    stage.compare(title, sides.chain([bare.axum(reply_bytes), bare.tonic(reply_bytes)]).collect()).await
}

/// Consul is left out, since it takes too long to fill.
async fn memory(stage: &Stage) -> Result<()> {
    let title = "memory with 100,000 instances";
    if !stage.wants(title) {
        return Ok(());
    }
    let (mut totals, mut each) = (Vec::new(), Vec::new());
    for kind in [Kind::Embedded, Kind::OnEtcd, Kind::Nacos] {
        let contender = Contender::start(stage, kind).await?;
        let resident = || contender.processes().into_iter().map(resident_mib).collect::<Result<Vec<_>>>();
        let before = resident()?;
        contender.fill(MANY).await?;
        tokio::time::sleep(Duration::from_secs(2)).await;
        for ((name, before), after) in [kind.name(), "etcd itself"].into_iter().zip(before).zip(resident()?) {
            totals.push((name, after));
            each.push((name, (after - before) * f64::from(1 << 20) / MANY as f64));
        }
    }
    report::figures(title, "MiB", &totals);
    report::figures(&format!("{title}, growth per instance"), "bytes", &each);
    Ok(())
}
