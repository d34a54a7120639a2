//! Load shedding by Little's law.
//!
//! A process at its best completes some number of calls a second, each in some shortest time. Their
//! product is how many calls it can usefully hold; more only queue. That bound applies while CPU or
//! memory is short. Calls themselves take the samples, so there is no thread to own.

mod capacity;
mod cgroup;
mod sensor;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use capacity::Capacity;
pub use cgroup::memory_limit;
use parking_lot::Mutex;
pub use sensor::{Load, Sensor};

use crate::Priority;
use crate::clock::{MILLISECOND, nanos};
use crate::rule::Overload;
use crate::striped::Sum;

const SAMPLE_EVERY: u64 = 100 * MILLISECOND;
/// The time constant of the moving average: an idle process that saturates reads 80% after half a second.
const SMOOTHING: u64 = 300 * MILLISECOND;
const FEWEST_UNMEASURED: u64 = 8;
const UNLIMITED: u64 = u64::MAX;

/// A rule's thresholds, over measurements that outlive edits to them.
pub(crate) struct Shedder {
    rule: Overload,
    vitals: Arc<Vitals>,
}

/// The atomics are independent estimates, so relaxed ordering is enough.
struct Vitals {
    in_flight: AtomicU64,
    limit: AtomicU64,
    next_sample: AtomicU64,
    completed: Sum,
    time_taken: Sum,
    history: Mutex<History>,
}

struct History {
    sensor: Sensor,
    load: Load,
    sampled_at: u64,
    capacity: Capacity,
    shed_until: u64,
}

impl Shedder {
    pub fn new(rule: &Overload, mut sensor: Sensor, now: u64) -> Self {
        sensor.read(now);
        let history =
            History { sensor, load: Load::default(), sampled_at: now, capacity: Capacity::new(now), shed_until: 0 };
        let vitals = Vitals {
            in_flight: 0.into(),
            limit: UNLIMITED.into(),
            next_sample: (now + SAMPLE_EVERY).into(),
            completed: Sum::default(),
            time_taken: Sum::default(),
            history: history.into(),
        };
        Self { rule: rule.clone(), vitals: vitals.into() }
    }

    pub fn changed_to(&self, rule: &Overload) -> Self {
        Self { rule: rule.clone(), vitals: self.vitals.clone() }
    }

    /// Whether a call may come in. One that may must [`Shedder::leave`].
    pub fn admit(&self, priority: Priority, now: u64) -> bool {
        self.sample_if_due(now);
        let limit = self.vitals.limit.load(Relaxed);
        let limit = match priority {
            Priority::Low => limit - limit.div_ceil(5),
            Priority::Normal => limit,
            Priority::High => limit.saturating_add(limit.div_ceil(5)),
        };
        self.vitals.in_flight.fetch_update(Relaxed, Relaxed, |calls| (calls < limit).then_some(calls + 1)).is_ok()
    }

    pub fn leave(&self) {
        self.vitals.in_flight.fetch_sub(1, Relaxed);
    }

    /// Learns from a call that did its work.
    pub fn completed(&self, took: u64, now: u64) {
        self.vitals.completed.add(1);
        self.vitals.time_taken.add(took);
        self.sample_if_due(now);
    }

    pub fn load(&self, now: u64) -> Load {
        self.sample_if_due(now);
        self.vitals.history.lock().load
    }

    fn sample_if_due(&self, now: u64) {
        let vitals = &*self.vitals;
        if now >= vitals.next_sample.load(Relaxed)
            && let Some(mut history) = vitals.history.try_lock()
            && now >= history.sampled_at + SAMPLE_EVERY
        {
            vitals.next_sample.store(now + SAMPLE_EVERY, Relaxed);
            let cpu_busy = history.sample(now).cpu > self.rule.cpu();
            let take_completed = || (vitals.completed.take(), vitals.time_taken.take());
            history.capacity.observe(cpu_busy, now, take_completed);
            vitals.limit.store(history.limit(&self.rule, vitals.in_flight.load(Relaxed), now), Relaxed);
        }
    }
}

impl History {
    /// Reads the sensor into the moving average, and returns the reading.
    fn sample(&mut self, now: u64) -> Load {
        let weight = 1.0 - (-((now - self.sampled_at) as f64) / SMOOTHING as f64).exp();
        let reading = self.sensor.read(now);
        for (smoothed, sample) in [(&mut self.load.cpu, reading.cpu), (&mut self.load.memory, reading.memory)] {
            if sample.is_finite() {
                *smoothed = (*smoothed + weight * (sample - *smoothed)).clamp(0.0, 1.0);
            }
        }
        self.sampled_at = now;
        reading
    }

    fn limit(&mut self, rule: &Overload, in_flight: u64, now: u64) -> u64 {
        let cpu_short = self.load.cpu > rule.cpu();
        if cpu_short || self.load.memory > rule.memory() {
            self.shed_until = now + nanos(rule.cool_down()) + 1;
        }
        match self.capacity.estimate(cpu_short, now) {
            Some(capacity) if now < self.shed_until => capacity,
            // So swamped that nothing completes: at least let it get no worse.
            None if cpu_short => in_flight.max(FEWEST_UNMEASURED),
            _ => UNLIMITED,
        }
    }
}
