//! How many permits a pocket will be asked for next, going by its last moments.

use crate::clock::MILLISECOND;

/// A pocket holds the permits for this much time.
const HORIZON: u64 = 200 * MILLISECOND;
/// Calls are taken to be spread over at least this, so a batch is at most eight times what was just used.
const SHORTEST_SAMPLE: u64 = HORIZON / 8;

#[derive(Default)]
pub(super) struct Forecast {
    since: u64,
    calls: u64,
    permits: u64,
    /// What the last whole sample gave.
    last: (u64, u64),
}

impl Forecast {
    pub fn starting(since: u64) -> Self {
        Self { since, ..Self::default() }
    }

    pub fn count(&mut self, cost: u64) {
        (self.calls, self.permits) = (self.calls + 1, self.permits.saturating_add(cost));
    }

    /// The calls and the permits to expect.
    pub fn of_next_horizon(&mut self, now: u64) -> (u64, u64) {
        let sample = now.saturating_sub(self.since);
        let scaled = |count: u64| (count as f64 * HORIZON as f64 / sample.max(SHORTEST_SAMPLE) as f64) as u64;
        let expected = (scaled(self.calls), scaled(self.permits));
        if sample >= SHORTEST_SAMPLE {
            *self = Self { last: expected, ..Self::starting(now) };
        }
        expected.max(self.last)
    }
}
