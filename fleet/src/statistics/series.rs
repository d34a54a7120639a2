//! One resource's past, by the second and by the minute, packed into a few dozen bytes for each.

use std::collections::VecDeque;
use std::ops::Range;

use floodwall_guard::stats::Stats;
use serde::{Deserialize, Serialize};

use super::reading::{MINUTE, Span};

/// A second older than this says nothing of what is in flight now.
const CURRENT_FOR: u64 = 3;
/// What a slot costs beyond its bytes: its place in the queue, and the allocator's rounding.
const SLOT_OVERHEAD: usize = 48;

/// A stretch of time added up, and its last second for what cannot be added.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Sum {
    pub(super) total: Stats,
    pub(super) latest: Stats,
}

#[derive(Default)]
pub(super) struct Series {
    seconds: Track,
    /// Keeps a long reading of many resources quick.
    minutes: Track,
    /// All since the series began, if it has labels of its own in the metrics.
    pub(super) exported: Option<Box<Stats>>,
}

impl Series {
    pub(super) fn add(&mut self, time: u64, stats: &Stats) {
        self.seconds.add(time, stats);
        self.minutes.add(time - time % MINUTE, stats);
    }

    pub(super) fn seconds(&self, span: Span) -> impl Iterator<Item = (u64, Stats)> {
        self.seconds.within(span.from..span.until)
    }

    pub(super) fn sum(&self, span: Span) -> Sum {
        let Span { from, until } = span;
        let first_minute = from.next_multiple_of(MINUTE).min(until);
        let last_minute = (until - until % MINUTE).max(first_minute);
        let edges = self.seconds.within(from..first_minute).chain(self.seconds.within(last_minute..until));
        let mut total = Stats::default();
        edges.chain(self.minutes.within(first_minute..last_minute)).for_each(|(_, stats)| total.merge(&stats));
        Sum { total, latest: self.latest(until) }
    }

    pub(super) fn latest(&self, until: u64) -> Stats {
        let mut current = self.seconds.within(until.saturating_sub(CURRENT_FOR)..until);
        current.next_back().map(|(_, stats)| stats).unwrap_or_default()
    }

    pub(super) fn forget_before(&mut self, time: u64) {
        self.seconds.forget_before(time);
        self.minutes.forget_before(time - time % MINUTE);
    }

    pub(super) fn is_empty(&self) -> bool {
        self.seconds.slots.is_empty()
    }

    pub(super) fn bytes(&self) -> usize {
        self.seconds.bytes + self.minutes.bytes
    }
}

#[derive(Default)]
struct Track {
    /// In order of time.
    slots: VecDeque<(u64, Box<[u8]>)>,
    bytes: usize,
}

impl Track {
    fn add(&mut self, time: u64, stats: &Stats) {
        let at = self.position(time);
        let mut sum = match self.slots.get(at).filter(|(found, _)| *found == time) {
            Some(_) => unpack(&self.remove(at)),
            None => Stats::default(),
        };
        sum.merge(stats);
        let packed = postcard::to_extend(&sum, Vec::new()).expect("writing to memory cannot fail");
        self.bytes += packed.len() + SLOT_OVERHEAD;
        self.slots.insert(at, (time, packed.into()));
    }

    fn within(&self, times: Range<u64>) -> impl DoubleEndedIterator<Item = (u64, Stats)> {
        let slots = self.slots.range(self.position(times.start)..self.position(times.end.max(times.start)));
        slots.map(|(time, packed)| (*time, unpack(packed)))
    }

    fn forget_before(&mut self, time: u64) {
        while self.slots.front().is_some_and(|(oldest, _)| *oldest < time) {
            self.remove(0);
        }
    }

    fn remove(&mut self, at: usize) -> Box<[u8]> {
        let (_, packed) = self.slots.remove(at).expect("the caller has found the slot");
        self.bytes -= packed.len() + SLOT_OVERHEAD;
        packed
    }

    fn position(&self, time: u64) -> usize {
        self.slots.partition_point(|(earlier, _)| *earlier < time)
    }
}

fn unpack(packed: &[u8]) -> Stats {
    postcard::from_bytes(packed).expect("this process packed it")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_span_sums_to_its_seconds_in_whatever_order_they_came() {
        let mut random = fastrand::Rng::with_seed(5);
        let calls: Vec<_> = (0..600).map(|_| (random.u64(1000..1400), random.u64(1..100))).collect();
        let mut series = Series::default();
        for (time, passed) in &calls {
            series.add(*time, &Stats { passed: *passed, ..Stats::default() });
        }
        for _ in 0..300 {
            let from = random.u64(990..1400);
            let until = from + random.u64(1..200);
            let inside = calls.iter().filter(|(time, _)| (from..until).contains(time));
            assert_eq!(series.sum(Span { from, until }).total.passed, inside.map(|(_, passed)| passed).sum::<u64>());
        }
        series.forget_before(1500);
        assert_eq!((series.is_empty(), series.bytes()), (true, 0));
    }
}
