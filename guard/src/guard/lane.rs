//! All that a call to one resource needs, and each thread's memory of the lanes that it last used.

use std::cell::RefCell;
use std::hash::BuildHasher;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use foldhash::fast::FixedState;

use super::rulebook::{Rulebook, Step};
use crate::Clock;
use crate::stats::{Backlog, Ledger};

const REMEMBERED: usize = 128;

thread_local! {
    /// Weak, so that a thread keeps no guard's counters alive. Names that collide only cost a lookup.
    static RECENT: RefCell<[Weak<Lane>; REMEMBERED]> = const { RefCell::new([const { Weak::new() }; REMEMBERED]) };
}

/// A reload replaces it, and calls in flight keep the old one.
#[repr(align(64))]
pub(super) struct Lane {
    pub steps: Box<[Step]>,
    pub ledger: Arc<Ledger>,
    pub clock: Clock,
    retired: AtomicBool,
}

impl Lane {
    pub fn new(steps: Box<[Step]>, ledger: Arc<Ledger>, clock: Clock) -> Arc<Self> {
        Arc::new(Self { steps, ledger, clock, retired: false.into() })
    }

    /// The lane to `resource` in the guard that owns `backlog`: as this thread remembers it, or else from `find`.
    #[inline]
    pub fn recall(backlog: &Arc<Backlog>, resource: &str, find: impl Fn() -> Arc<Self>) -> Arc<Self> {
        let slot = FixedState::default().hash_one(resource) as usize % REMEMBERED;
        // A thread that is exiting may have dropped its memory already.
        let remembered = RECENT.try_with(|recent| recent.borrow()[slot].upgrade()).ok().flatten();
        remembered.filter(|lane| !lane.retired.load(Relaxed) && lane.ledger.is_for(backlog, resource)).unwrap_or_else(
            || {
                let lane = find();
                _ = RECENT.try_with(|recent| recent.borrow_mut()[slot] = Arc::downgrade(&lane));
                lane
            },
        )
    }

    /// Stops threads from recalling it, though calls in flight may keep it alive.
    pub fn retire(&self) {
        self.retired.store(true, Relaxed);
    }

    /// The lane for the same resource under other rules.
    pub fn under(self: &Arc<Self>, rules: &Rulebook, resource: Option<&str>) -> Arc<Self> {
        let steps = rules.steps(resource);
        if steps == self.steps { self.clone() } else { Self::new(steps, self.ledger.clone(), self.clock.clone()) }
    }
}
