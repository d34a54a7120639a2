//! Finds a resource's rules and statistics without threads meeting.
//!
//! Each thread keeps to one of several stripes, and each stripe has its own lane for a resource. So the
//! locks and reference counts that a call touches are, as a rule, touched by no other thread.

use std::collections::HashMap;
use std::sync::Arc;

use foldhash::fast::RandomState;
use parking_lot::Mutex;

use super::lane::Lane;
use super::rulebook::Rulebook;
use crate::Clock;
use crate::clock::SECOND;
use crate::rule::MAX_NAME_BYTES;
use crate::stats::{Backlog, Ledger, OTHER};
use crate::striped::{Padded, thread_number};

const MAX_STRIPES: usize = 32;
/// How many resources that no rule names get statistics of their own on one stripe.
const MAX_UNRULED: usize = 2_000;
const FORGET_AFTER: u64 = 10 * SECOND;

pub(super) struct Stripes(Box<[Padded<Mutex<Stripe>>]>);

struct Stripe {
    lanes: HashMap<Box<str>, Arc<Lane>, RandomState>,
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
                overflow: Lane::new(Box::default(), ledger, clock.clone()),
                unruled: 0,
                next_sweep: 0,
                rules: Arc::default(),
                backlog: backlog.clone(),
            }))
        };
        Self((0..(2 * cores).next_power_of_two().min(MAX_STRIPES)).map(stripe).collect())
    }

    pub fn lane(&self, resource: &str) -> Arc<Lane> {
        let mut stripe = self.0[thread_number() & (self.0.len() - 1)].0.lock();
        match stripe.lanes.get(resource) {
            Some(lane) => lane.clone(),
            None => stripe.open_lane(resource),
        }
    }

    pub fn switch_to(&self, rules: &Arc<Rulebook>) {
        for Padded(stripe) in &self.0 {
            // Thousands of lanes take milliseconds to rebuild, so calls go on meanwhile, and only swapping stops them.
            let open: Vec<_> = stripe.lock().lanes.iter().map(|(name, lane)| (name.clone(), lane.clone())).collect();
            let rebuilt = open.into_iter().map(|(name, lane)| (lane.under(rules, Some(&name)), name));
            let mut rebuilt: HashMap<_, _, RandomState> = rebuilt.map(|(lane, name)| (name, lane)).collect();

            let mut stripe = stripe.lock();
            for (name, lane) in &stripe.lanes {
                if !rebuilt.contains_key(name) {
                    rebuilt.insert(name.clone(), lane.under(rules, Some(name)));
                }
                if !Arc::ptr_eq(&rebuilt[name], lane) {
                    lane.retire();
                }
            }
            stripe.overflow.retire();
            stripe.overflow = stripe.overflow.under(rules, None);
            stripe.rules = rules.clone();
            let replaced = std::mem::replace(&mut stripe.lanes, rebuilt);
            stripe.count_unruled();
            drop(stripe);
            drop(replaced);
        }
    }

    /// Files every finished second in the backlog, and the `unfinished` one if asked.
    pub fn flush(&self, now: u64, unfinished: bool) {
        for Padded(stripe) in &self.0 {
            // Filing thousands of seconds takes milliseconds, which calls must not wait for.
            let ledgers = stripe.lock().ledgers();
            for ledger in ledgers {
                ledger.flush(now);
                if unfinished {
                    ledger.flush_unfinished();
                }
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
        let lane = Lane::new(self.rules.steps(Some(resource)), ledger, self.overflow.clock.clone());
        self.lanes.insert(resource.into(), lane.clone());
        lane
    }

    /// Forgets the lanes that have long been quiet, unless a call still holds one or an older lane to its ledger.
    fn sweep(&mut self, now: u64) {
        let before = self.lanes.len();
        let unused = |lane: &Arc<Lane>| Arc::strong_count(lane) == 1 && Arc::strong_count(&lane.ledger) == 1;
        let quiet = self.lanes.extract_if(|_, lane| unused(lane) && lane.ledger.flush(now) >= FORGET_AFTER);
        quiet.for_each(|(_, lane)| lane.retire());
        self.next_sweep = now + SECOND;
        if self.lanes.len() < before {
            self.count_unruled();
        }
    }

    fn ledgers(&self) -> Vec<Arc<Ledger>> {
        self.lanes.values().chain([&self.overflow]).map(|lane| lane.ledger.clone()).collect()
    }

    fn count_unruled(&mut self) {
        self.unruled = self.lanes.keys().filter(|resource| !self.rules.names(resource)).count();
    }
}
