//! The recent calls of a closed breaker, in a window that slides a tenth at a time.

use std::collections::VecDeque;

use crate::rule::{Amount, Breaker};

const SLICES: u64 = 10;

#[derive(Clone, Copy, Default)]
pub(super) struct Counts {
    pub calls: u64,
    pub failed: u64,
    pub slow: u64,
}

impl Counts {
    fn plus(self, other: Self) -> Self {
        Self { calls: self.calls + other.calls, failed: self.failed + other.failed, slow: self.slow + other.slow }
    }
}

#[derive(Default)]
pub(super) struct History {
    /// Each slice's start and counts, oldest first.
    slices: VecDeque<(u64, Counts)>,
    slice_ends: u64,
    total: Counts,
    failures_in_a_row: u64,
}

impl History {
    /// Adds `call`, after the `unfiled` good calls that came since the last one and in its slice.
    pub fn record(&mut self, unfiled: u64, call: Counts, window: u64, now: u64) {
        self.add(Counts { calls: unfiled, ..Counts::default() });
        let width = window / SLICES;
        let start = now - now % width;
        if self.slices.back().is_none_or(|(last, _)| *last < start) {
            self.slices.push_back((start, Counts::default()));
        }
        self.slice_ends = start + width;
        self.add(call);
        self.slices.retain(|(start, _)| start + window > now);
        self.total = self.slices.iter().fold(Counts::default(), |total, (_, counts)| total.plus(*counts));
    }

    pub fn trips(&self, rule: &Breaker) -> bool {
        let Counts { calls, failed, slow } = self.total;
        let reached = |value: f64, threshold: Option<Amount>| threshold.is_some_and(|threshold| value >= threshold.0);
        let enough = calls >= rule.min_calls();
        reached(self.failures_in_a_row as f64, rule.consecutive_failures)
            || ((enough || rule.min_calls.is_none()) && reached(failed as f64, rule.error_count))
            || (enough && reached(failed as f64 / calls as f64, rule.error_ratio))
            || (enough && reached(slow as f64 / calls as f64, rule.slow_ratio))
    }

    /// Until when a good call need not be judged. One can trip a breaker, by being the last that `min_calls` needs.
    pub fn calm_until(&self, rule: &Breaker) -> u64 {
        let undecided = self.total.failed + self.total.slow > 0 && self.total.calls < rule.min_calls();
        if undecided { 0 } else { self.slice_ends }
    }

    fn add(&mut self, counts: Counts) {
        if counts.calls > 0 {
            self.failures_in_a_row = if counts.failed > 0 { self.failures_in_a_row + 1 } else { 0 };
        }
        if let Some((_, last)) = self.slices.back_mut() {
            *last = last.plus(counts);
        }
    }
}
