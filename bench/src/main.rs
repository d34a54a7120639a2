//! Times Floodwall beside bare handlers and its peers, all in one run and all on loopback.

mod allocations;
mod balance;
mod bare;
mod bridges;
mod dashboard;
mod documents;
mod endurance;
mod ids;
mod load;
mod peers;
mod redis;
mod registry;
mod report;
mod stage;
mod stock;
mod traffic;

use anyhow::Result;
use clap::{Parser, ValueEnum};

use crate::stage::Stage;

/// Times Floodwall beside bare handlers and its peers.
#[derive(Parser)]
struct Arguments {
    /// The groups to run [default: all].
    groups: Vec<Group>,
    #[command(flatten)]
    stage: Stage,
    /// Serves the bare handlers on this port, and does nothing else.
    #[arg(long, hide = true)]
    bare: Option<u16>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Group {
    Endurance,
    /// Takes 20 minutes, so it runs only when named.
    Soak,
    Ids,
    Registry,
    Balance,
    Documents,
    Traffic,
    Stock,
    Dashboard,
    Bridges,
}

fn main() -> Result<()> {
    let Arguments { groups, stage, bare } = Arguments::parse();
    if let Some(port) = bare {
        return tokio::runtime::Runtime::new()?.block_on(bare::serve(port));
    }
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        for group in Group::value_variants()
            .iter()
            .filter(|group| groups.contains(group) || (groups.is_empty() && **group != Group::Soak))
        {
            match group {
                Group::Endurance => endurance::run(&stage).await?,
                Group::Soak => endurance::soak(&stage).await?,
                Group::Ids => ids::run(&stage).await?,
                Group::Registry => registry::run(&stage).await?,
                Group::Balance => balance::run(&stage).await?,
                Group::Documents => documents::run(&stage).await?,
                Group::Traffic => traffic::run(&stage).await?,
                Group::Dashboard => dashboard::run(&stage).await?,
                Group::Bridges => bridges::run(&stage).await?,
                Group::Stock => stock::run(&stage).await?,
            }
        }
        Ok(())
    })
}
