//! Many issuers under seeded faults, on paused time. The issuer, keeper, clock, rules and claims are the
//! real ones; only the store and the network are stand-ins.

mod crash_loops;
mod network;
mod node;
mod store;

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use floodwall_model::Name;
use floodwall_model::clock::Source;
use floodwall_store::{Key, Op};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use self::network::Cluster;
use self::node::Node;
use super::{FakeTime, layout};
use crate::{Layout, block_claims};

const NODES: usize = 6;
const LENGTH: Duration = Duration::from_secs(600);

/// A safeguard to take out, to show that the simulation would notice.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Without {
    /// The store writes a reservation whatever its key's revision is.
    RevisionGuard,
    /// Issuers go on past the end of their reservation.
    ReservationEnd,
    /// A restore does not block claims.
    RestoreBlock,
}

struct World {
    origin: Instant,
    generator: Name,
    /// So small that two issuers in one tick of one machine ID are bound to collide.
    layout: Layout,
    without: Option<Without>,
    cluster: Mutex<Arc<Cluster>>,
    history: Mutex<History>,
}

#[derive(Default)]
struct History {
    ids: HashSet<i64>,
    repeats: usize,
    /// IDs that were not above the one before from the same process.
    falls: usize,
}

fn chance(probability: f32) -> bool {
    fastrand::f32() < probability
}

fn up_to(millis: u64) -> Duration {
    Duration::from_millis(fastrand::u64(..=millis))
}

/// Runs `scenario` in a new world of one generator.
fn in_world<T>(seed: u64, spec: &str, without: Option<Without>, scenario: impl AsyncFnOnce(Arc<World>) -> T) -> T {
    fastrand::seed(seed);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    runtime.block_on(async {
        let (origin, generator, layout) = (Instant::now(), Name::new("default").unwrap(), layout(spec));
        let stored = Op::put_json(Key::new("ids/layouts").join(&generator), &layout, None);
        let cluster = Mutex::new(Cluster::start(origin, vec![stored], without));
        scenario(Arc::new(World { origin, generator, layout, without, cluster, history: Mutex::default() })).await
    })
}

fn simulate(seed: u64, without: Option<Without>) -> History {
    // With few machine IDs most reservations are short, and with more most take the whole window.
    let spec = format!("tick=200ms,machine_bits={},sequence_bits=1", if seed % 4 == 1 { 5 } else { 3 });
    in_world(seed, &spec, without, async |world| {
        strike(&world, seed.is_multiple_of(3)).await;
        std::mem::take(&mut *world.history.lock())
    })
}

async fn strike(world: &Arc<World>, with_restore: bool) {
    let mut nodes: Vec<_> = (0..NODES).map(|_| Node::start(world)).collect();
    let mut backup = with_restore.then(|| world.cluster.lock().store.lock().backup());
    let (backup_at, restore_at) = (up_to(60_000), Duration::from_secs(60) + up_to(100_000));
    while world.origin.elapsed() < LENGTH {
        sleep(up_to(3000)).await;
        let node = &mut nodes[fastrand::usize(..NODES)];
        match fastrand::u8(..20) {
            0..4 => node.time.step(fastrand::i64(-20_000..20_000)),
            4 => node.time.step(fastrand::i64(-600_000..600_000)),
            5..8 => node.pause(up_to(30_000)),
            8..11 => node.cut_off(up_to(40_000)),
            11..13 => node.crash_and_restart(world),
            13..18 => node.stop_and_restart(world),
            18 => world.cluster.lock().store.lock().revoke_all_leases(),
            // Issuers that start together race for the same machine IDs.
            _ => nodes.iter_mut().for_each(|node| node.stop_and_restart(world)),
        }
        let (mut cluster, elapsed) = (world.cluster.lock(), world.origin.elapsed());
        if let Some(backup) = backup.as_mut().filter(|_| elapsed < backup_at) {
            *backup = cluster.store.lock().backup();
        }
        if let Some(mut keys) = backup.take_if(|_| elapsed > restore_at) {
            cluster.stopped.store(true, Relaxed);
            let block = block_claims(FakeTime::new(world.origin).wall());
            keys.extend((world.without != Some(Without::RestoreBlock)).then_some(block));
            *cluster = Cluster::start(world.origin, keys, world.without);
        }
    }
}

fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("FLOODWALL_TEST_SEEDS").map_or(24, |count| count.parse().unwrap())
}

#[test]
fn no_id_is_issued_twice_through_clock_steps_pauses_crashes_lost_replies_partitions_and_restores() {
    for seed in seeds() {
        let History { ids, repeats, falls } = simulate(seed, None);
        assert_eq!((repeats, falls), (0, 0), "seed {seed}");
        assert!(ids.len() > 300, "seed {seed} issued only {} IDs, which shows little", ids.len());
    }
}

#[test]
fn with_any_one_safeguard_taken_out_the_simulation_finds_a_repeat() {
    for without in [Without::RevisionGuard, Without::ReservationEnd, Without::RestoreBlock] {
        assert!(seeds().any(|seed| simulate(seed, Some(without)).repeats > 0), "{without:?}");
    }
}

#[test]
fn a_seed_gives_the_same_run_each_time() {
    assert!(simulate(3, None).ids == simulate(3, None).ids);
}
