//! Hands out the IDs of a grant, each once and in rising order. It does no I/O, and is told the time.
//!
//! Every rule is applied under a lock, which may then leave the rest of one approved tick open. Taking the
//! next ID of an open tick is one compare-and-swap.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;

use crate::time::{Millis, between};
use crate::{Grant, Layout, Tag};

/// How far a burst may run ahead of the clock.
const LEAD: Millis = 1000;
/// Its sequence reads as used up under any layout.
const CLOSED: u64 = u64::MAX;

/// Why there is no ID now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stall {
    /// The next tick is too far ahead of the clock, for this long.
    Ahead(Duration),
    /// The next tick is not granted.
    Unreserved,
    /// The layout's time is over.
    Ended,
}

/// The ticks that are granted.
#[derive(Clone, Copy)]
struct Span {
    machine: u32,
    first: u64,
    last: u64,
}

/// A position is a tick with a sequence number below it, so that the sequence carries into the tick.
#[derive(Default)]
struct State {
    span: Option<Span>,
    /// The position of the last ID.
    used: Option<u64>,
    /// The tick that the clock showed at the last take.
    clock_tick: u64,
    issued: u64,
}

/// On a cache line of its own, since all threads write to it. Each ID is decided by one read-modify-write
/// of `last`, and nothing else is published through it, so relaxed ordering is enough.
#[repr(align(128))]
struct OpenTick {
    /// The last ID, without its tag, or [`CLOSED`].
    last: AtomicU64,
    /// The moment that it is open for.
    moment: AtomicU64,
    sequence_mask: u64,
}

pub(crate) struct Sequencer {
    open: OpenTick,
    layout: Layout,
    state: Mutex<State>,
}

impl Sequencer {
    pub(crate) fn new(layout: Layout) -> Self {
        let open = OpenTick { last: CLOSED.into(), moment: 0.into(), sequence_mask: (1 << layout.sequence_bits) - 1 };
        Self { open, layout, state: Mutex::default() }
    }

    /// The next ID of the open tick, if there is one and it was opened at this `moment`.
    #[inline]
    pub(crate) fn take_open(&self, moment: u64, tag: Tag) -> Option<i64> {
        let OpenTick { last, sequence_mask, .. } = &self.open;
        if self.open.moment.load(Relaxed) != moment {
            return None;
        }
        let before = last.try_update(Relaxed, Relaxed, |id| (id & sequence_mask != *sequence_mask).then(|| id + 1));
        before.ok().map(|id| ((id + 1) | tag.0).cast_signed())
    }

    /// One ID. The rest of its tick is left open for `moment`.
    pub(crate) fn take_and_open(&self, now: Millis, moment: u64, tag: Tag) -> Result<i64, Stall> {
        let mut state = self.state.lock();
        // Threads that queued here would otherwise keep closing each other's ticks.
        if let Some(id) = self.take_open(moment, tag) {
            return Ok(id);
        }
        let (machine, positions) = self.advance(&mut state, now, 1)?;
        let id = self.compose(machine, positions.start);
        self.open.moment.store(moment, Relaxed);
        self.open.last.store(id, Relaxed);
        Ok((id | tag.0).cast_signed())
    }

    /// Adds to `ids` until it holds `count`. After a stall it keeps those that it got.
    pub(crate) fn fill(&self, now: Millis, tag: Tag, ids: &mut Vec<i64>, count: usize) -> Result<(), Stall> {
        while ids.len() < count {
            let (machine, positions) = self.advance(&mut self.state.lock(), now, (count - ids.len()) as u64)?;
            ids.extend(positions.map(|position| (self.compose(machine, position) | tag.0).cast_signed()));
        }
        Ok(())
    }

    /// Moves to `grant`, or further into it.
    pub(crate) fn grant(&self, Grant { machine, after, until }: Grant) {
        let mut state = self.state.lock();
        self.close(&mut state);
        let (first, last) = (self.layout.tick_at(after) + 1, self.layout.tick_at(until));
        state.span = Some(match state.span {
            Some(old) if old.machine == machine => {
                Span { machine, first: first.max(old.first), last: last.max(old.last) }
            }
            // A new machine ID may be a lower one, so it takes a new tick for the IDs to keep rising.
            _ => Span { machine, first: first.max(state.used.map_or(0, |used| self.tick_in(used) + 1)), last },
        });
    }

    /// Ends issuing, and returns the last timestamp used.
    pub(crate) fn seal(&self) -> Option<Millis> {
        let mut state = self.state.lock();
        self.close(&mut state);
        state.span = None;
        state.used.map(|used| self.layout.start_of(self.tick_in(used)))
    }

    /// The last time that is granted.
    pub(crate) fn reserved_until(&self) -> Option<Millis> {
        self.state.lock().span.map(|span| self.layout.start_of(span.last))
    }

    pub(crate) fn issued(&self) -> u64 {
        let mut state = self.state.lock();
        self.close(&mut state);
        state.issued
    }

    /// Takes at least one position and at most `wanted`.
    fn advance(&self, state: &mut State, now: Millis, wanted: u64) -> Result<(u32, Range<u64>), Stall> {
        self.close(state);
        let (layout, clock_tick) = (&self.layout, self.layout.tick_at(now));
        let Some(span) = state.span else { return Err(Stall::Unreserved) };
        let start = self.next_position(state, clock_tick, clock_tick.max(span.first));
        let (tick, last_tick, lead_tick) = (self.tick_in(start), layout.last_tick(), layout.tick_at(now + LEAD));
        if tick > last_tick {
            return Err(Stall::Ended);
        } else if tick > span.last {
            return Err(Stall::Unreserved);
        } else if tick > lead_tick {
            return Err(Stall::Ahead(between(now + LEAD, layout.start_of(tick))));
        }
        let end = (start + wanted).min((last_tick.min(span.last).min(lead_tick) + 1) << layout.sequence_bits);
        (state.used, state.clock_tick) = (Some(end - 1), clock_tick);
        state.issued += end - start;
        Ok((span.machine, start..end))
    }

    /// Where to go on, in `earliest_tick` or later. This is what makes `id % n` even.
    fn next_position(&self, state: &State, clock_tick: u64, earliest_tick: u64) -> u64 {
        let sequence = match state.used {
            Some(used) if self.tick_in(used) >= earliest_tick => return used + 1,
            // A tick that was carried into cannot start at random, so if the others of a busy stretch did,
            // low numbers would come up more often. The coin stops a caller's stride from settling on some.
            Some(used) if clock_tick <= state.clock_tick + 1 => used + 1 + u64::from(fastrand::bool()),
            _ => fastrand::u64(..),
        };
        earliest_tick << self.layout.sequence_bits | sequence & self.open.sequence_mask
    }

    /// Closes the open tick, and accounts for what was taken from it.
    fn close(&self, state: &mut State) {
        let (last, mask) = (self.open.last.swap(CLOSED, Relaxed), self.open.sequence_mask);
        if let Some(used) = state.used.as_mut().filter(|_| last != CLOSED) {
            let taken = (last & mask) - (*used & mask);
            *used += taken;
            state.issued += taken;
        }
    }

    fn tick_in(&self, position: u64) -> u64 {
        position >> self.layout.sequence_bits
    }

    fn compose(&self, machine: u32, position: u64) -> u64 {
        let (tick, sequence) = (self.tick_in(position), position & self.open.sequence_mask);
        tick << self.layout.time_shift() | u64::from(machine) << self.layout.sequence_bits | sequence
    }
}
