//! Strikes real servers with seeded faults while SDK clients work, records every call, and then judges the history
//! against each promise. `docs/faults.md` says how to run it for longer.
#![expect(clippy::unwrap_used, reason = "a step that fails, fails its test")]

mod cluster;
mod costs;
mod fault;
mod history;
mod judge;
mod load;
mod mistakes;
mod operator;
mod trial;

use std::sync::Mutex;

use self::cluster::Store;
use self::costs::Costs;
use self::fault::Round;

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|value| value.parse().unwrap_or_else(|_| panic!("{name} must be a whole number")))
}

/// One seed's rounds, or as many seeds as it takes to reach the number of rounds that is asked for.
fn schedule(store: Store) -> Vec<(u64, Vec<Round>)> {
    let (wanted, mut planned) = (setting("FLOODWALL_FAULT_ROUNDS").unwrap_or(1), 0);
    let trials = (setting("FLOODWALL_FAULT_SEED").unwrap_or(1)..).map(|seed| (seed, fault::deal(store, seed)));
    trials.take_while(|(_, rounds)| (planned < wanted, planned += rounds.len() as u64).0).collect()
}

fn no_fault_breaks_a_promise(store: Store) {
    let waiting = Mutex::new(schedule(store).into_iter());
    let (costs, failures) = (Mutex::new(Costs::default()), Mutex::new(Vec::new()));
    let next = || waiting.lock().unwrap().next();
    let work = || {
        while let Some((seed, rounds)) = next() {
            match trial::run(store, seed, &rounds) {
                Ok(history) => {
                    println!("{store:?}, seed {seed}: {} rounds and {} records, all well", rounds.len(), history.len());
                    costs.lock().unwrap().add(&history);
                }
                Err(failure) => {
                    println!("{store:?}, seed {seed}: {failure}");
                    failures.lock().unwrap().push(seed);
                }
            }
        }
    };
    std::thread::scope(|threads| {
        (0..setting("FLOODWALL_FAULT_JOBS").unwrap_or(1).max(1)).for_each(|_| drop(threads.spawn(work)));
    });
    println!("{store:?}:\n{}", costs.into_inner().unwrap());
    assert_eq!(failures.into_inner().unwrap(), [0_u64; 0], "these seeds failed");
}

mod no_fault_breaks_a_promise {
    use super::Store;

    #[test]
    #[ignore = "needs faketime"]
    fn embedded() {
        super::no_fault_breaks_a_promise(Store::Embedded);
    }

    #[test]
    #[ignore = "needs etcd and faketime"]
    fn etcd() {
        super::no_fault_breaks_a_promise(Store::Etcd);
    }
}
