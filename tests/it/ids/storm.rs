//! Promise 1: servers and applications issue at full speed while they are killed, paused and given wrong clocks.
//!
//! `FLOODWALL_TEST_IDS` sets how many IDs to check.

use std::cell::{Cell, RefCell};
use std::io::Write;
use std::process::Command;
use std::time::{Duration, Instant};

use floodwall_client::Client;
use floodwall_harness::{Backing, FakeClock, Process, Server, Signal};
use futures_util::future::join_all;
use tokio::time::sleep;

use crate::{launch, sdk};

/// So few machine IDs that each is used again and again.
const LAYOUT: &str = "machine_bits=4";
const FEWEST_FAULTS: usize = 20;
/// Set when this test's own binary is run as an application, to the servers' URLs.
const AS_APPLICATION: &str = "FLOODWALL_TEST_APPLICATION_OF";

mod no_id_is_issued_twice {
    use floodwall_harness::Backing;

    #[tokio::test]
    #[ignore = "needs faketime"]
    async fn embedded() {
        match std::env::var(super::AS_APPLICATION) {
            Ok(urls) => super::be_an_application(&urls).await,
            Err(_) => super::storm(Backing::Embedded).await,
        }
    }

    #[tokio::test]
    #[ignore = "needs etcd and faketime"]
    async fn etcd() {
        super::storm(Backing::etcd().await).await;
    }
}

/// The first and last of some consecutive IDs. A hundred million IDs make few of these.
type Run = [i64; 2];

fn runs_in(ids: &[i64]) -> impl Iterator<Item = Run> {
    ids.chunk_by(|a, b| a + 1 == *b).map(|run| [run[0], run[run.len() - 1]])
}

fn count(runs: &[Run]) -> i64 {
    runs.iter().map(|[first, last]| last - first + 1).sum()
}

fn first_overlap(mut runs: Vec<Run>) -> Option<[Run; 2]> {
    runs.sort_unstable();
    runs.array_windows().find(|[earlier, later]| later[0] <= earlier[1]).copied()
}

#[test]
fn the_judge_sees_a_single_repeat() {
    let judge = |a: &[i64], b: &[i64]| first_overlap(runs_in(a).chain(runs_in(b)).collect());
    assert_eq!(judge(&[1, 2, 3, 7], &[4, 5, 6]), None);
    assert_eq!(judge(&[1, 2, 3, 7], &[3, 4, 5]), Some([[1, 3], [3, 5]]));
    assert!(judge(&[1, 2, 2, 3], &[]).is_some());
}

async fn connect_at_last(urls: &[String]) -> Client {
    loop {
        match sdk(urls).timeout(Duration::from_secs(2)).connect().await {
            Ok(client) => return client,
            Err(_) => sleep(Duration::from_millis(100)).await,
        }
    }
}

/// Issues in-process, and appends each run to the file `runs`, until SIGTERM.
async fn be_an_application(urls: &str) {
    let mut terminate = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate()).unwrap();
    let urls: Vec<_> = urls.split(',').map(str::to_owned).collect();
    let mut file = std::fs::File::options().create(true).append(true).open("runs").unwrap();
    let client = connect_at_last(&urls).await;
    let issue = async {
        loop {
            if let Ok(local) = client.ids().local().await {
                let mut ids = local.batch(50_000).await.unwrap_or_default();
                ids.extend(std::iter::from_fn(|| local.try_next()).take(5000));
                runs_in(&ids).for_each(|run| file.write_all(run.map(i64::to_le_bytes).as_flattened()).unwrap());
            }
            sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::select! {
        _ = terminate.recv() => client.close().await,
        () = issue => {}
    }
}

fn start_application(urls: &[String], clock: &FakeClock) -> Process {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--ignored", "--exact", "ids::storm::no_id_is_issued_twice::embedded"]);
    command.env(AS_APPLICATION, urls.join(",")).envs(clock.variables());
    Process::spawn(command)
}

fn runs_of(application: &Process) -> Vec<Run> {
    let bytes = std::fs::read(application.folder().join("runs")).unwrap_or_default();
    let numbers: Vec<_> = bytes.as_chunks().0.iter().copied().map(i64::from_le_bytes).collect();
    numbers.as_chunks().0.to_vec()
}

async fn draw_from(url: &String, runs: &RefCell<Vec<Run>>, over: &Cell<bool>) {
    let client = connect_at_last(std::slice::from_ref(url)).await;
    while !over.get() {
        let ids = client.ids().batch(50_000).await.unwrap_or_default();
        runs.borrow_mut().extend(runs_in(&ids));
        sleep(Duration::from_millis(20)).await;
    }
}

/// Gives `process` a wrong clock, and with it one of: `kill -9`, SIGSTOP, a clean restart, nothing more.
async fn strike(turn: usize, process: &mut Process, clock: &FakeClock, random: &mut fastrand::Rng) {
    clock.set(random.f64() * 6.0 - 3.0);
    match turn % 4 {
        0 => process.respawn(|_| {}),
        1 => {
            process.signal(Signal::STOP);
            // Now and then for longer than a lease and a reservation last.
            sleep(Duration::from_secs(if turn % 40 == 21 { 13 } else { 1 })).await;
            process.signal(Signal::CONT);
        }
        2 => {
            process.signal(Signal::TERM);
            process.wait().await;
            process.respawn(|_| {});
        }
        _ => {}
    }
}

async fn storm(backing: Backing) {
    let wanted: i64 = std::env::var("FLOODWALL_TEST_IDS").map_or(3_000_000, |count| count.parse().unwrap());
    let server_count = if backing.is_shared() { 3 } else { 1 };
    let clocks: Vec<_> = (0..server_count + 2).map(|_| FakeClock::new()).collect();
    let start_server = |clock: &FakeClock| clock.govern(launch(&backing)).env("FLOODWALL_ID_LAYOUT", LAYOUT).start();
    let servers: Vec<Server> = join_all(clocks[..server_count].iter().map(start_server)).await;
    let (urls, mut processes): (Vec<_>, Vec<_>) =
        servers.into_iter().map(|server| (server.url, server.process)).unzip();
    processes.extend(clocks[server_count..].iter().map(|clock| start_application(&urls, clock)));

    let (served, over, started) = (RefCell::new(Vec::new()), Cell::new(false), Instant::now());
    let in_process = |processes: &[Process]| processes[server_count..].iter().flat_map(runs_of).collect::<Vec<_>>();
    let faults = async {
        let mut random = fastrand::Rng::with_seed(1);
        for turn in 0.. {
            sleep(Duration::from_millis(300)).await;
            let counts = [count(&served.borrow()), count(&in_process(&processes))];
            if turn >= FEWEST_FAULTS && counts.iter().sum::<i64>() >= wanted && !counts.contains(&0) {
                println!("{counts:?} IDs from servers and applications, {turn} faults, {:.0?}", started.elapsed());
                break;
            }
            assert!(started.elapsed().as_secs() < 60 + wanted as u64 / 200_000, "only {counts:?} IDs so far");
            // The number of processes is odd, so each meets each kind of fault.
            let victim = turn % processes.len();
            strike(turn, &mut processes[victim], &clocks[victim], &mut random).await;
        }
        over.set(true);
    };
    tokio::join!(faults, join_all(urls.iter().map(|url| draw_from(url, &served, &over))));

    processes.iter_mut().for_each(Process::kill);
    assert_eq!(first_overlap([served.into_inner(), in_process(&processes)].concat()), None);
}
