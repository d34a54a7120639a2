//! Finds a resource's rules and statistics without threads meeting.
//!
//! Each thread keeps to one of several stripes, and each stripe has its own lane for a resource. So the
//! locks and reference counts that a call touches are, as a rule, touched by no other thread.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;

use super::rulebook::{Rulebook, Step};
use crate::Clock;
use crate::clock::SECOND;
use crate::rule::MAX_NAME_BYTES;
use crate::stats::{Backlog, Ledger, OTHER};

const MAX_STRIPES: usize = 32;
/// How many resources that no rule names get statistics of their own on one stripe.
const MAX_UNRULED: usize = 2_000;
const FORGET_AFTER: u64 = 10 * SECOND;

/// All that a call to one resource needs. A reload replaces it, and calls in flight keep the old one.
#[repr(align(64))]
pub(super) struct Lane {
    pub steps: Box<[Step]>,
    pub ledger: Arc<Ledger>,
    pub clock: Clock,
}

pub(super) struct Stripes(Box<[Padded]>);

#[repr(align(128))]
struct Padded(Mutex<Stripe>);

struct Stripe {
    lanes: HashMap<Box<str>, Arc<Lane>, foldhash::fast::RandomState>,
    /// Serves the resources that found no room.
    overflow: Arc<Lane>,
    unruled: usize,
    next_sweep: u64,
    rules: Arc<Rulebook>,
    backlog: Arc<Backlog>,
}

impl Stripes {
    pub fn new(clock: &Clock, backlog: &Arc<Backlog>) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let stripe = |_| {
            let ledger = Arc::new(Ledger::new(OTHER, backlog.clone(), clock.now()));
            Padded(Mutex::new(Stripe {
                lanes: HashMap::default(),
                overflow: Arc::new(Lane { steps: Box::default(), ledger, clock: clock.clone() }),
                unruled: 0,
                next_sweep: 0,
                rules: Arc::default(),
                backlog: backlog.clone(),
            }))
        };
        Self((0..(2 * cores).next_power_of_two().min(MAX_STRIPES)).map(stripe).collect())
    }

    #[inline]
    pub fn lane(&self, resource: &str) -> Arc<Lane> {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static THREAD: usize = THREADS.fetch_add(1, Relaxed));

        let mut stripe = self.0[THREAD.with(|thread| *thread) & (self.0.len() - 1)].0.lock();
        match stripe.lanes.get(resource) {
            Some(lane) => lane.clone(),
            None => stripe.open_lane(resource),
        }
    }

    pub fn switch_to(&self, rules: &Arc<Rulebook>) {
        for Padded(stripe) in &self.0 {
            let stripe = &mut *stripe.lock();
            let lanes = stripe.lanes.iter_mut().map(|(resource, lane)| (Some(&**resource), lane));
            for (resource, lane) in lanes.chain([(None, &mut stripe.overflow)]) {
                let steps = rules.steps(resource);
                if steps != lane.steps {
                    *lane = Arc::new(Lane { steps, ledger: lane.ledger.clone(), clock: lane.clock.clone() });
                }
            }
            stripe.rules = rules.clone();
            stripe.count_unruled();
        }
    }

    /// Files every finished second in the backlog.
    pub fn flush(&self, now: u64) {
        for Padded(stripe) in &self.0 {
            // Filing thousands of seconds takes milliseconds, which calls must not wait for.
            let lanes: Vec<_> = stripe.lock().lanes.values().cloned().collect();
            for lane in lanes {
                lane.ledger.flush(now);
            }
            stripe.lock().sweep(now);
        }
    }
}

impl Stripe {
    #[cold]
    fn open_lane(&mut self, resource: &str) -> Arc<Lane> {
        let now = self.overflow.clock.now();
        if !self.rules.names(resource) {
            if self.unruled >= MAX_UNRULED && now >= self.next_sweep {
                self.sweep(now);
            }
            if self.unruled >= MAX_UNRULED || resource.len() > MAX_NAME_BYTES {
                return self.overflow.clone();
            }
            self.unruled += 1;
        }
        let ledger = Arc::new(Ledger::new(resource, self.backlog.clone(), now));
        let lane =
            Arc::new(Lane { steps: self.rules.steps(Some(resource)), ledger, clock: self.overflow.clock.clone() });
        self.lanes.insert(resource.into(), lane.clone());
        lane
    }

    /// Forgets the lanes that have long been quiet, unless a call still holds one or an older lane to its ledger.
    fn sweep(&mut self, now: u64) {
        let before = self.lanes.len();
        self.overflow.ledger.flush(now);
        self.lanes.retain(|_, lane| {
            Arc::strong_count(lane) > 1 || Arc::strong_count(&lane.ledger) > 1 || lane.ledger.flush(now) < FORGET_AFTER
        });
        self.next_sweep = now + SECOND;
        if self.lanes.len() < before {
            self.count_unruled();
        }
    }

    fn count_unruled(&mut self) {
        self.unruled = self.lanes.keys().filter(|resource| !self.rules.names(resource)).count();
    }
}
