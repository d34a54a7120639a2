//! Where a comparison takes place: servers on the first core, load on the last, and turns for each side.

use std::cell::{Cell, RefCell};
use std::panic::AssertUnwindSafe;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;
use floodwall_harness::{Backing, Etcd, Launch, Server};
use futures_util::FutureExt;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::Group;
use crate::report::{self, Outcome, Results, Row, Sample};
use crate::side::Side;

const ON_SERVER_CORE: [&str; 3] = ["taskset", "-c", "0"];

#[derive(Args)]
pub(crate) struct Options {
    /// How long each turn lasts, in seconds.
    #[arg(long = "seconds", value_name = "SECONDS", default_value = "0.5", value_parser = seconds)]
    turn: Duration,
    /// How many turns each side gets. The median one counts.
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..1000))]
    rounds: u32,
    /// Only the rows whose title holds this, in either case. It may be given several times.
    #[arg(long)]
    only: Vec<String>,
}

fn seconds(text: &str) -> Result<Duration> {
    let seconds = text.parse()?;
    ensure!((0.01..=600.0).contains(&seconds), "a turn lasts from 0.01 to 600 seconds");
    Ok(Duration::from_secs_f64(seconds))
}

pub(crate) struct Stage {
    options: Options,
    started: Instant,
    group: Cell<Group>,
    results: RefCell<Results>,
    has_run_a_row: Cell<bool>,
    failed: RefCell<Vec<String>>,
}

/// A command that runs `program` on the servers' core.
pub(crate) fn on_server_core(program: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = Command::new(ON_SERVER_CORE[0]);
    command.args(&ON_SERVER_CORE[1..]).arg(program);
    command
}

/// The harness panics where it cannot go on, which must cost no more than an error does.
pub(crate) async fn caught<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    AssertUnwindSafe(work)
        .catch_unwind()
        .await
        .unwrap_or_else(|panic| Err(anyhow!("{}", panic.downcast_ref::<String>().map_or("a panic", String::as_str))))
}

impl Stage {
    pub(crate) fn new(options: Options) -> Result<Self> {
        let program = std::env::current_exe()?;
        let target = program.ancestors().nth(2).context("this program is not in a target folder")?;
        // A debug build's figures must not end up in a table of real ones.
        let results = Results::open(target.join(if cfg!(debug_assertions) { "bench/debug" } else { "bench" }))?;
        Ok(Self {
            options,
            started: Instant::now(),
            group: Group::Registry.into(),
            results: results.into(),
            has_run_a_row: false.into(),
            failed: RefCell::default(),
        })
    }

    pub(crate) fn turn(&self) -> Duration {
        self.options.turn
    }

    pub(crate) fn rounds(&self) -> u32 {
        self.options.rounds
    }

    /// How long one side may go on taking samples. One that is slow gets fewer, so that it cannot hold up the run.
    pub(crate) fn allowance(&self) -> Duration {
        Duration::from_secs(2) + self.turn() * self.rounds() * 2
    }

    /// The `floodwall` binary beside this one, as a server.
    pub(crate) async fn floodwall(&self, backing: &Backing) -> Result<Server> {
        let binary = std::env::current_exe()?.with_file_name("floodwall");
        ensure!(binary.exists(), "{} is not built; use bench/run", binary.display());
        let server = Launch::new(binary, backing).through(&ON_SERVER_CORE).start().await;
        // The rows that write keep more history than one namespace may by default.
        server.admin.put("/quotas/default", serde_json::json!({"limit": "1GiB"})).await.ok();
        Ok(server)
    }

    pub(crate) async fn etcd(&self) -> Etcd {
        Etcd::start_with(1, &[], || on_server_core("etcd")).await
    }

    /// Runs a group's rows. Unless some are picked, they replace all that it had before.
    pub(crate) async fn group(&self, group: Group, rows: impl Future<Output = Result<()>>) {
        self.group.set(group);
        if self.options.only.is_empty() {
            self.results.borrow_mut().forget(group);
        }
        if let Err(error) = caught(rows).await {
            self.fail(&group.heading(), &error);
        }
    }

    /// Runs `measuring` if its title is wanted, and keeps the outcome. Set-up belongs inside it, so as to be skipped too.
    pub(crate) async fn row(&self, title: &str, measuring: impl Future<Output = Result<Row>>) {
        let only = &self.options.only;
        if !only.is_empty() && !only.iter().any(|part| title.to_lowercase().contains(&part.to_lowercase())) {
            return;
        }
        self.has_run_a_row.set(true);
        let (started, limit) = (Instant::now(), Duration::from_secs(300) + self.allowance() * 20);
        let measured = caught(Box::pin(async {
            let row = tokio::time::timeout(limit, measuring).await.context("it takes too long")??;
            ensure!(row.is_finite(), "a figure is not a number");
            Ok(row)
        }));
        let row = measured.await.inspect_err(|error| self.fail(title, error));
        if let Ok(row) = &row {
            let (now, took) = (self.started.elapsed().as_secs(), started.elapsed().as_secs_f64());
            eprintln!("{}:{:02} {title} [{took:.1} s]{}", now / 60, now % 60, report::progress(row));
        }
        let row = row.map_err(|error| format!("{:.300}", format!("{error:#}")));
        let outcome = Outcome { group: self.group.get(), title: title.into(), row };
        self.results.borrow_mut().keep(outcome).unwrap_or_else(|error| self.fail(title, &error));
    }

    fn fail(&self, title: &str, error: &anyhow::Error) {
        eprintln!("FAILED {title}: {:.1000}", format!("{error:#}"));
        self.failed.borrow_mut().push(title.into());
    }

    /// Gives each side its turns, one side after the other, from the load's core.
    pub(crate) async fn compare(&self, unit: &str, sides: Vec<Side<'_>>) -> Result<Row> {
        let _pinned = OnLoadCore::enter()?;
        self.take_turns(unit, 1, sides).await
    }

    /// As [`Self::compare`], but on any core, and with `repeats` turns in each round.
    pub(crate) async fn take_turns(&self, unit: &str, repeats: u32, sides: Vec<Side<'_>>) -> Result<Row> {
        let mut turns = vec![(Vec::<Sample>::new(), Duration::ZERO); sides.len()];
        for _ in 0..self.rounds() * repeats {
            for (side, (samples, spent)) in sides.iter().zip(&mut turns) {
                if *spent < self.allowance() {
                    let started = Instant::now();
                    samples.push(side.take_turn(self.turn()).await.with_context(|| side.name.clone())?);
                    *spent += started.elapsed();
                }
            }
        }
        Ok(sides.into_iter().zip(turns).fold(Row::new(unit), |row, (side, (mut samples, _))| {
            samples.sort_by(|a, b| a.figure.total_cmp(&b.figure));
            row.with(&side.name, side.role, samples[samples.len() / 2])
        }))
    }

    /// Presents all rows, and fails if one of this run's did.
    pub(crate) fn finish(self, publish: bool) -> Result<()> {
        ensure!(self.has_run_a_row.get() || self.options.only.is_empty(), "no title holds {:?}", self.options.only);
        let manual = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("docs");
        self.results.borrow().present(publish.then_some(&manual))?;
        let failed = self.failed.into_inner();
        ensure!(failed.is_empty(), "these failed: {}", failed.join("; "));
        Ok(())
    }
}

/// Keeps the main thread, which makes all load, off the servers' core until it is dropped.
pub(crate) struct OnLoadCore {
    before: CpuSet,
}

impl OnLoadCore {
    pub(crate) fn enter() -> Result<Self> {
        let (before, mut last) = (sched_getaffinity(None)?, CpuSet::new());
        last.set((1..CpuSet::MAX_CPU).rfind(|core| before.is_set(*core)).context("the benchmarks need two cores")?);
        sched_setaffinity(None, &last)?;
        Ok(Self { before })
    }
}

impl Drop for OnLoadCore {
    fn drop(&mut self) {
        sched_setaffinity(None, &self.before).expect("it had these cores on entering");
    }
}
