//! The same promises with threads racing. The clock stands still, so the counts are exact.

use std::sync::Barrier;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use floodwall_guard::{BreakerState, Call, Outcome};
use serde_json::json;

use crate::rig::{BURSTING, Rig, rule};

const THREADS: usize = 8;

fn race<T: Send>(work: impl Fn(usize) -> T + Sync) -> Vec<T> {
    let (start, work) = (&Barrier::new(THREADS), &work);
    std::thread::scope(|scope| {
        let run = |index| {
            scope.spawn(move || {
                start.wait();
                work(index)
            })
        };
        let threads: Vec<_> = (0..THREADS).map(run).collect();
        threads.into_iter().map(|thread| thread.join().expect("no panic")).collect()
    })
}

#[test]
fn racing_threads_pass_exactly_the_limit_and_every_call_is_counted() {
    for (algorithm, per_key) in BURSTING.into_iter().flat_map(|it| [(it, false), (it, true)]) {
        let rig = Rig::new([rule("rate", json!({"limit": 20_000, "algorithm": algorithm, "per_key": per_key}))]);
        let passed: usize = race(|_| rig.passes(Call::to("r").key("k"), 4_000)).iter().sum();
        let totals = rig.totals();
        assert_eq!((passed, totals.passed, totals.total_refused(), totals.in_flight), (20_000, 20_000, 12_000, 0));
    }
}

#[test]
fn reloads_and_drains_amid_calls_lose_nothing() {
    let limit = rule("rate", json!({"limit": 10_000, "per": "1d", "algorithm": "fixed_window"}));
    let (rig, drained) = (Rig::new([limit.clone()]), AtomicUsize::new(0));
    let calls_and_reloads = |index| {
        let round = |round: usize| {
            if index == 0 {
                rig.load([limit.clone(), rule("timeout", json!({"after": format!("{}h", 1 + round % 2)}))]);
                rig.wait(500);
                drained.fetch_add(rig.guard.drain().iter().map(|it| it.stats.passed as usize).sum(), SeqCst);
            }
            rig.passes("r", 20)
        };
        (0..100).map(round).sum::<usize>()
    };
    assert_eq!(race(calls_and_reloads).iter().sum::<usize>(), 10_000);
    assert_eq!(drained.load(SeqCst) + rig.totals().passed as usize, 10_000);
}

#[test]
fn a_bulkhead_never_holds_more_than_its_limit_and_wakes_every_waiter() {
    let rig = Rig::new([rule("concurrency", json!({"limit": 3, "queue": THREADS, "max_wait": "1m"}))]);
    let inside = AtomicUsize::new(0);
    race(|_| {
        for _ in 0..200 {
            let _permit = rig.guard.enter_blocking("r").unwrap();
            assert!(inside.fetch_add(1, SeqCst) < 3);
            std::thread::yield_now();
            inside.fetch_sub(1, SeqCst);
        }
    });
}

#[test]
fn a_breaker_counts_every_racing_call_and_sends_one_probe() {
    let rig = Rig::new([rule("breaker", json!({"error_count": 1, "min_calls": THREADS * 2_000 + 2}))]);
    race(|_| rig.passes("r", 2_000));
    rig.call(0, Outcome::Failure);
    rig.call(0, Outcome::Success);
    assert_eq!(rig.guard.breaker_state("0"), Some(BreakerState::Open));
    rig.wait(10_000);
    assert_eq!(race(|_| rig.guard.try_enter("r")).iter().flatten().count(), 1);
}
