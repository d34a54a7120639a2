//! Load shedding, on a simulated server whose calls share its cores.

use std::sync::Arc;

use floodwall_guard::{Call, Load, Permit, Priority, Reason, Sensor};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::rig::Rig;

const CORES: f64 = 4.0;
const WORK_MS: f64 = 10.0;
const PATIENCE_MS: u32 = 100;
const CAPACITY: u32 = 400;

struct Server {
    rig: Rig,
    load: Arc<Mutex<Load>>,
    /// Each call's work left, age and permit.
    calls: Vec<(f64, u32, Permit)>,
}

impl Server {
    fn new(rules: impl IntoIterator<Item = Value>) -> Self {
        let load = Arc::new(Mutex::new(Load::default()));
        let shown = load.clone();
        Self { rig: Rig::sensing(Sensor::from_fn(move || *shown.lock()), rules), load, calls: Vec::new() }
    }

    /// Returns the calls a second that were answered in time, and those refused.
    fn serve(&mut self, each_second: u32, seconds: u32) -> (u32, u32) {
        let (mut good, mut refused) = (0, 0);
        for tick in 0..seconds * 1000 {
            for _ in tick * each_second / 1000..(tick + 1) * each_second / 1000 {
                match self.rig.guard.try_enter("r") {
                    Ok(permit) => self.calls.push((WORK_MS, 0, permit)),
                    Err(_) => refused += 1,
                }
            }
            let demand = self.calls.len() as f64 / CORES;
            let mut load = self.load.lock();
            load.cpu += (demand.min(1.0) - load.cpu) / 20.0;
            drop(load);
            self.rig.wait(1);
            self.calls.retain_mut(|(left, age, _)| {
                *left -= 1.0 / demand.max(1.0);
                *age += 1;
                good += u32::from(*left <= 0.0 && *age <= PATIENCE_MS);
                *left > 0.0
            });
        }
        (good / seconds, refused / seconds)
    }

    fn hold(&self, call: Call) -> Vec<Permit> {
        (0..100).flat_map(|_| self.rig.guard.try_enter(call)).collect()
    }
}

fn overload() -> [Value; 1] {
    [json!({"kind": "overload"})]
}

#[test]
fn three_times_capacity_collapses_a_server_without_the_rule() {
    assert!(Server::new([]).serve(3 * CAPACITY, 3).0 < CAPACITY / 10);
}

#[test]
fn with_the_rule_it_keeps_its_goodput_for_as_long_as_the_overload_lasts() {
    let mut server = Server::new(overload());
    assert_eq!(server.serve(CAPACITY / 2, 5).1, 0);
    server.serve(3 * CAPACITY, 5);
    for _ in 0..6 {
        let (good, _) = server.serve(3 * CAPACITY, 20);
        assert!(good >= CAPACITY * 95 / 100, "{good} a second");
    }
    server.serve(CAPACITY / 2, 3);
    assert_eq!(server.hold(Call::to("r")).len(), 100);
}

#[test]
fn a_server_that_was_never_seen_calm_finds_its_capacity() {
    for (idle, unguarded) in [(0, 0), (2_250, 0), (0, 2)] {
        let mut server = Server::new(if unguarded > 0 { None } else { Some(json!({"kind": "overload"})) });
        server.rig.wait(idle);
        if unguarded > 0 {
            server.serve(3 * CAPACITY, unguarded);
            server.rig.load(overload());
        }
        server.serve(3 * CAPACITY, 20);
        let (good, _) = server.serve(3 * CAPACITY, 10);
        assert!(good >= CAPACITY * 85 / 100, "{good} a second");
    }
}

#[test]
fn short_memory_sheds_inbound_calls_by_priority_until_the_cool_down_ends() {
    let mut server = Server::new([json!({"kind": "overload", "cool_down": "3s"})]);
    server.load.lock().memory = 0.95;
    server.serve(CAPACITY / 2, 3);
    server.calls.clear();
    let [low, normal, high] =
        [Priority::Low, Priority::Normal, Priority::High].map(|it| server.hold(Call::to("r").priority(it)).len());
    assert!(0 < low && low < normal && normal < high && high < 10, "{low} {normal} {high}");
    assert_eq!(server.hold(Call::to("db").outbound()).len(), 100);

    server.load.lock().memory = 0.1;
    server.serve(CAPACITY / 2, 2);
    let held = server.hold(Call::to("r"));
    assert_eq!(server.rig.refusal("r").reason(), Reason::Overload);
    drop(held);
    server.serve(CAPACITY / 2, 2);
    assert_eq!(server.hold(Call::to("r")).len(), 100);
}
