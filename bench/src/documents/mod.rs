//! Rows for switches and configs.

mod keepers;
mod pushes;
mod switches;

use anyhow::Result;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use self::keepers::{Keeper, Keepers, SIZE};
use crate::bare::Bare;
use crate::stage::{Side, Stage};

const READ: &str = "Config read, 1 KiB";
const WRITE: &str = "Config write, 1 KiB, over 1,000 names";

pub(crate) async fn run(stage: &Stage) -> Result<()> {
    // Each watcher has a connection of its own. The servers inherit the limit.
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;
    switches::run(stage).await?;
    if ![READ, WRITE, pushes::THOUSAND, pushes::TEN_THOUSAND].iter().any(|title| stage.wants(title)) {
        return Ok(());
    }
    let (keepers, bare) = (Keepers::start(stage).await?, Bare::start().await?);
    let side = |keeper: &Keeper, process, workload| Side::new(keeper.name, process, workload);
    let mut reads = Vec::new();
    for (keeper, process) in keepers.all() {
        reads.push(side(&keeper, process, keeper.reads().await?));
    }
    reads.push(bare.axum(SIZE));
    stage.compare(READ, reads).await?;
    pushes::run(stage, &keepers).await?;
    stage.compare(WRITE, keepers.all().map(|(keeper, process)| side(&keeper, process, keeper.writes())).into()).await
}
