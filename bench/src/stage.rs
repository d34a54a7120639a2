//! Where a comparison takes place: servers on the first core, load on the last, and turns for each side.

use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Args;
use floodwall_harness::{Backing, Etcd, Launch, Process, Server};

use crate::load::{self, Measured, Workload};
use crate::report;

const ON_SERVER_CORE: [&str; 3] = ["taskset", "-c", "0"];

#[derive(Args)]
pub(crate) struct Stage {
    /// How long each turn lasts, in seconds.
    #[arg(long, default_value_t = 2.0)]
    seconds: f64,
    /// How many turns each side gets. The median one counts.
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
    pub(crate) rounds: u8,
    /// Only the rows whose title holds this.
    #[arg(long, default_value = "")]
    only: String,
}

/// One side of a comparison.
pub(crate) struct Side<'a> {
    pub(crate) name: &'a str,
    /// The processes whose CPU time counts: for Floodwall on etcd, both.
    pub(crate) processes: Vec<&'a Process>,
    pub(crate) workload: Workload,
}

impl<'a> Side<'a> {
    pub(crate) fn new(name: &'a str, process: &'a Process, workload: Workload) -> Self {
        Self { name, processes: vec![process], workload }
    }
}

/// A command that runs `program` on the servers' core.
pub(crate) fn on_server_core(program: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = Command::new(ON_SERVER_CORE[0]);
    command.args(&ON_SERVER_CORE[1..]).arg(program);
    command
}

impl Stage {
    pub(crate) fn turn(&self) -> Duration {
        Duration::from_secs_f64(self.seconds)
    }

    /// Whether the row titled `title` is to be run.
    pub(crate) fn wants(&self, title: &str) -> bool {
        title.contains(&self.only)
    }

    /// The `floodwall` binary beside this one, as a server.
    pub(crate) async fn floodwall(&self, backing: &Backing) -> Result<Server> {
        let binary = std::env::current_exe()?.with_file_name("floodwall");
        ensure!(binary.exists(), "{} is not built; use bench/run", binary.display());
        Ok(Launch::new(binary, backing).through(&ON_SERVER_CORE).start().await)
    }

    pub(crate) async fn etcd(&self) -> Etcd {
        Etcd::start_with(1, &[], || on_server_core("etcd")).await
    }

    /// Loads each side in turn, and prints how the first compares with the others.
    pub(crate) async fn compare(&self, title: &str, sides: Vec<Side<'_>>) -> Result<()> {
        if !self.wants(title) {
            return Ok(());
        }
        let _pinned = OnLoadCore::enter()?;
        let mut turns: Vec<Vec<Measured>> = vec![Vec::new(); sides.len()];
        for _ in 0..self.rounds {
            for (side, turns) in sides.iter().zip(&mut turns) {
                let measured = load::measure(&side.workload, &side.processes, self.turn()).await;
                turns.push(measured.with_context(|| format!("{title}: {}", side.name))?);
            }
        }
        let medians = sides.iter().zip(turns).map(|(side, mut turns)| {
            turns.sort_by_key(|turn| turn.cpu_per_call);
            (side.name, turns[turns.len() / 2])
        });
        report::calls(title, &medians.collect::<Vec<_>>());
        Ok(())
    }
}

/// Keeps the main thread, which makes all load, off the servers' core until it is dropped.
pub(crate) struct OnLoadCore {
    last: usize,
}

impl OnLoadCore {
    pub(crate) fn enter() -> Result<Self> {
        let last = std::thread::available_parallelism()?.get() - 1;
        ensure!(last > 0, "the benchmarks need two cores");
        pin_to(&last.to_string())?;
        Ok(Self { last })
    }
}

impl Drop for OnLoadCore {
    fn drop(&mut self) {
        pin_to(&format!("0-{}", self.last)).expect("it worked on entering");
    }
}

fn pin_to(cores: &str) -> Result<()> {
    let pinned =
        Command::new("taskset").args(["-cp", cores, &std::process::id().to_string()]).stdout(Stdio::null()).status()?;
    ensure!(pinned.success(), "taskset failed");
    Ok(())
}
