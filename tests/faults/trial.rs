//! One seed's rounds, on a new cluster: strike, heal, wait until everything works, audit. Then the verdict.

use std::collections::BTreeSet;
use std::io::Write;
use std::panic::AssertUnwindSafe;
use std::path::{Path, PathBuf};
use std::time::Duration;

use fastrand::Rng;
use futures_util::FutureExt;
use tokio::time::sleep;

use crate::cluster::{Cluster, Store};
use crate::fault::Round;
use crate::history::{Event, History, Record};
use crate::load::{self, Load};
use crate::{judge, operator};

/// Far beyond what any recovery needs, so that a busy machine fails no trial.
const RECOVER_WITHIN: f64 = 90.0;

/// Returns the history if all was well. If not, it says why, and where the history and the logs are kept.
pub(crate) fn run(store: Store, seed: u64, rounds: &[Round]) -> Result<Vec<Record>, String> {
    // One thread, so that an application's memory stands still while it is looked at.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let (history, mut cluster) = (History::new(), runtime.block_on(Cluster::start(store, load::APPLICATIONS.len())));
    let played = runtime.block_on(AssertUnwindSafe(play(&mut cluster, &history, seed, rounds)).catch_unwind());
    let history = history.into_records();
    let mut failures = match played {
        Ok(()) => judge::broken_promises(&history),
        Err(_) => vec![format!("it could not go on; the panic says why. Its rounds: {rounds:?}")],
    };
    let panicked = cluster.nodes.iter().filter(|node| node.server.process.log().contains("panicked at"));
    failures.extend(panicked.map(|node| format!("{} has panicked", node.name)));
    if failures.is_empty() {
        return Ok(history);
    }
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("faults/{store:?}-{seed}").to_lowercase());
    Err(format!("{}\nSee {}", failures.join("\n"), keep(folder, &cluster, &history, &failures).display()))
}

fn keep(folder: PathBuf, cluster: &Cluster, history: &[Record], failures: &[String]) -> PathBuf {
    std::fs::create_dir_all(&folder).unwrap();
    std::fs::write(folder.join("verdict"), failures.join("\n")).unwrap();
    let mut lines = std::io::BufWriter::new(std::fs::File::create(folder.join("history.jsonl")).unwrap());
    history.iter().for_each(|record| writeln!(lines, "{}", serde_json::to_string(record).unwrap()).unwrap());
    for node in &cluster.nodes {
        std::fs::write(folder.join(format!("{}.log", node.name)), node.server.process.log()).unwrap();
    }
    folder
}

async fn play(cluster: &mut Cluster, history: &History, seed: u64, rounds: &[Round]) {
    let mut random = Rng::with_seed(seed).fork();
    let tokens = operator::set_up(&cluster.nodes[0].server.admin).await;
    operator::open_sale(cluster, history, "warm-up", 10).await;
    let load = Load::connect(cluster, history, "warm-up", tokens).await;
    let working = load.run(random.fork());
    let striking = async {
        // The second time, the application that restarts has been through one life, and so has a cache.
        for _ in 0..2 {
            recover(cluster, history, &[]).await;
        }
        let mut excused = Vec::new();
        for (number, round) in rounds.iter().enumerate() {
            let sale = format!("sale-{number}");
            operator::open_sale(cluster, history, &sale, random.u64(20..150)).await;
            load.sell(&sale);
            excused.extend(round.faults[0].stops());
            play_round(cluster, history, round, &excused, &mut random).await;
            operator::audit(cluster, history, &sale).await;
        }
        load.stop();
    };
    tokio::join!(working, striking);
}

async fn play_round(cluster: &mut Cluster, history: &History, round: &Round, excused: &[&str], random: &mut Rng) {
    let start = history.now();
    if round.faults[0].is_restore() {
        cluster.go_back(round.faults[0], round.lasting).await;
        history.note("operator", start, Event::Restore);
    } else {
        for (place, fault) in round.faults.iter().enumerate() {
            // Or a kill would end the first fault before it has done anything.
            sleep(round.lasting / 4 * place as u32).await;
            cluster.strike(*fault, random).await;
        }
        sleep(round.lasting).await;
    }
    let healed = history.now();
    cluster.heal().await;
    recover(cluster, history, excused).await;
    history.note("operator", start, Event::Round { faults: round.faults.clone(), healed });
}

/// Waits until each actor has been served in each kind of work that is not `excused`, and each application has caught up.
async fn recover(cluster: &Cluster, history: &History, excused: &[&str]) {
    let (since, revision) = (history.now(), operator::barrier(&cluster.nodes[0].server.admin).await);
    let mut waiting: BTreeSet<_> = load::all_work().filter(|(_, work)| !excused.contains(work)).collect();
    let mut seen = history.records().partition_point(|record| record.end < since);
    for turn in 1_u32.. {
        for record in history.records()[seen..].iter().filter(|record| record.start >= since) {
            let served = match &record.event {
                Event::View(view) => load::is_caught_up(view, revision).then_some("pushes"),
                event => event.work().and_then(|(work, served)| served.then_some(work)),
            };
            served.map(|work| waiting.remove(&(record.actor, work)));
        }
        seen = history.records().len();
        if waiting.is_empty() {
            return;
        }
        assert!(history.now() - since < RECOVER_WITHIN, "these have not been served since {since:.1}: {waiting:?}");
        if turn.is_multiple_of(40) {
            operator::clear_clock_reports(cluster).await;
        }
        sleep(Duration::from_millis(50)).await;
    }
}
