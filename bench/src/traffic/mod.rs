//! Rows for guarded calls, checks, statistics and fleet-wide limits.

mod checks;
mod fleet;
mod in_process;
#[cfg(feature = "sentinel")]
mod sentinel;
mod statistics;

use crate::stage::Stage;

pub(crate) async fn run(stage: &Stage) {
    in_process::run(stage).await;
    checks::run(stage).await;
    stage.row("Read statistics of 1,000 resources", statistics::read(stage)).await;
    fleet::run(stage).await;
}
