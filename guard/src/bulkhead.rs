//! A limit on calls in flight, with a bounded queue.
//!
//! A place that comes free goes straight to the first in the queue, so nobody can overtake. The queue
//! is in order of priority, then of arrival.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use parking_lot::{Mutex, MutexGuard};
use smallvec::SmallVec;

use crate::Priority;
use crate::counters::Counter;

type Turn = (Reverse<Priority>, u64);

/// Clones are the same bulkhead.
#[derive(Clone, Default)]
pub(crate) struct Bulkhead(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    in_flight: u64,
    /// How many may be in flight for a call of each priority to join them.
    room: [u64; 3],
    /// Under a limit of 0 nothing queues.
    is_shut: bool,
    queue: BTreeMap<Turn, Waker>,
    arrivals: u64,
}

/// A place in a bulkhead or in its queue, given up on drop.
pub(crate) struct Place {
    bulkhead: Bulkhead,
    /// Set for one that was queued. It has been let in once the queue no longer holds this.
    turn: Option<Turn>,
}

/// The places open to each priority.
pub(crate) fn places(limit: f64, shares: [f64; 3]) -> [u64; 3] {
    shares.map(|share| (limit * share + 1e-9).max(limit.min(1.0)) as u64)
}

impl Bulkhead {
    /// A bulkhead of `limit` places, which keeps the calls in `old` and its queue.
    pub fn new(limit: f64, shares: [f64; 3], old: Option<&Self>) -> Self {
        let bulkhead = old.cloned().unwrap_or_default();
        let mut state = bulkhead.0.lock();
        (state.room, state.is_shut) = (places(limit, shares), limit == 0.0);
        let_in_waiters(state);
        bulkhead
    }

    /// Gives it `places` for now. With none, calls may still queue.
    pub fn resize(&self, places: u64) {
        let mut state = self.0.lock();
        state.room = [places; 3];
        let_in_waiters(state);
    }

    /// The calls inside, and those in the queue.
    pub fn occupancy(&self) -> (u64, u64) {
        let state = self.0.lock();
        (state.in_flight, state.queue.len() as u64)
    }

    /// A place inside, or else in the queue if fewer than `queue` are waiting.
    pub fn enter(&self, priority: Priority, queue: usize) -> Option<Place> {
        let mut state = self.0.lock();
        let turn = if state.has_room(priority) {
            state.in_flight += 1;
            None
        } else if state.queue.len() < queue && !state.is_shut {
            state.arrivals += 1;
            let turn = (Reverse(priority), state.arrivals);
            state.queue.insert(turn, Waker::noop().clone());
            Some(turn)
        } else {
            return None;
        };
        Some(Place { bulkhead: self.clone(), turn })
    }

    /// A place inside, even above the limit.
    pub fn force(&self) -> Place {
        self.0.lock().in_flight += 1;
        Place { bulkhead: self.clone(), turn: None }
    }

    pub fn has_room(&self, priority: Priority) -> bool {
        self.0.lock().has_room(priority)
    }
}

impl Counter for Bulkhead {
    fn is_idle(&self, _: u64) -> bool {
        // Each place holds a clone.
        Arc::strong_count(&self.0) == 1
    }
}

impl State {
    fn has_room(&self, priority: Priority) -> bool {
        self.in_flight < self.room[priority as usize]
    }
}

fn let_in_waiters(mut state: MutexGuard<State>) {
    let mut admitted = SmallVec::<[Waker; 1]>::new();
    while state.queue.first_key_value().is_some_and(|((priority, _), _)| state.has_room(priority.0)) {
        state.in_flight += 1;
        admitted.extend(state.queue.pop_first().map(|(_, waker)| waker));
    }
    // A waker runs other people's code, which may drop a place.
    drop(state);
    admitted.into_iter().for_each(Waker::wake);
}

impl Place {
    pub fn is_queued(&self) -> bool {
        self.turn.is_some()
    }

    /// Ready once the place is inside.
    pub fn poll_inside(&self, context: &mut Context) -> Poll<()> {
        let mut state = self.bulkhead.0.lock();
        let Some(waker) = self.turn.and_then(|turn| state.queue.get_mut(&turn)) else { return Poll::Ready(()) };
        waker.clone_from(context.waker());
        Poll::Pending
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let mut state = self.bulkhead.0.lock();
        if self.turn.and_then(|turn| state.queue.remove(&turn)).is_none() {
            state.in_flight -= 1;
            let_in_waiters(state);
        }
    }
}
