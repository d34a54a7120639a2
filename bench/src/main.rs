//! Times Floodwall beside bare handlers and its peers, all in one run and all on loopback.

mod allocations;
mod balance;
mod bare;
mod cast;
mod commands;
mod cpu;
mod dashboard;
mod documents;
mod endurance;
mod ids;
mod load;
mod peers;
mod push;
mod redis;
mod registry;
mod report;
mod side;
mod stage;
mod stock;
mod threads;
mod traffic;

use anyhow::Result;
use clap::{Parser, ValueEnum};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde::{Deserialize, Serialize};

use crate::stage::Stage;

/// Times Floodwall beside bare handlers and its peers, and prints one table of ratios.
///
/// The table, a chart and the raw figures are kept in target/bench. A run replaces only the rows that it measures.
#[derive(Parser)]
struct Arguments {
    /// The groups to run [default: all].
    groups: Vec<Group>,
    #[command(flatten)]
    options: stage::Options,
    /// Measure nothing, and make the table and chart from the kept figures.
    #[arg(long, conflicts_with_all = ["groups", "only"])]
    table_only: bool,
    /// Also put the table and chart into the manual.
    #[arg(long)]
    publish: bool,
    /// Serves the bare handlers on this port, and does nothing else.
    #[arg(long, hide = true)]
    bare: Option<u16>,
}

/// In the order of the table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum, Serialize, Deserialize)]
enum Group {
    Registry,
    Balance,
    Documents,
    Ids,
    Traffic,
    Stock,
    Commands,
    Dashboard,
    Endurance,
    /// Takes 20 minutes, so it runs only when named.
    Soak,
}

impl Group {
    fn heading(self) -> String {
        if self == Self::Ids { "IDs".into() } else { format!("{self:?}") }
    }

    async fn run(self, stage: &Stage) -> Result<()> {
        match self {
            Self::Registry => registry::run(stage).await,
            Self::Balance => balance::run(stage).await,
            Self::Documents => documents::run(stage).await,
            Self::Ids => ids::run(stage).await,
            Self::Traffic => traffic::run(stage).await,
            Self::Stock => stock::run(stage).await,
            Self::Commands => commands::run(stage).await,
            Self::Dashboard => dashboard::run(stage).await,
            Self::Endurance => endurance::run(stage).await,
            Self::Soak => endurance::soak(stage).await?,
        }
        Ok(())
    }
}

fn main() -> Result<()> {
    let Arguments { groups, options, table_only, publish, bare } = Arguments::parse();
    if let Some(port) = bare {
        return tokio::runtime::Runtime::new()?.block_on(bare::serve(port));
    }
    // Each watcher has a connection of its own. The servers inherit the limit.
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;

    let stage = Stage::new(options)?;
    if !table_only {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let is_wanted = |group: &&Group| groups.contains(group) || (groups.is_empty() && **group != Group::Soak);
        for &group in Group::value_variants().iter().filter(is_wanted) {
            runtime.block_on(stage.group(group, Box::pin(group.run(&stage))));
        }
    }
    stage.finish(publish)
}
