//! A latency histogram that is small enough to keep for each resource and second, and adds up exactly.
//!
//! Bucket numbers go over the wire, so their meaning is fixed: 0 to 15 are that many microseconds, and
//! after that each doubling is cut into 8.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::add;
use crate::clock::nanos;

const CUT_BITS: u32 = 3;
/// About 19 hours. Longer calls count as this.
const MAX_MICROS: u64 = (1 << 36) - 1;
const CALLS_FOR_A_SUGGESTION: u64 = 100;

/// Durations, to within about 6% or a microsecond.
///
/// ```
/// use floodwall_guard::stats::Histogram;
/// use std::time::Duration;
///
/// let mut latency = Histogram::default();
/// (1..=100).for_each(|ms| latency.record(Duration::from_millis(ms)));
/// assert_eq!(latency.quantile(0.5).map(|p50| p50.as_millis()), Some(51));
/// assert_eq!(latency.count_within(Duration::from_millis(10)), 10);
/// assert_eq!(latency.suggested_timeout(), Some(Duration::from_millis(205)));
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Sparse", into = "Sparse")]
pub struct Histogram {
    /// The number of the bucket that `counts` starts at. Neither end of `counts` is zero.
    first: usize,
    counts: Vec<u64>,
    sum_micros: u64,
}

#[derive(Serialize, Deserialize)]
struct Sparse {
    buckets: Vec<(u32, u64)>,
    sum_micros: u64,
}

impl Histogram {
    /// Rebuilds a histogram from its [`Histogram::buckets`] and [`Histogram::sum`].
    #[doc(hidden)]
    pub fn from_buckets(buckets: impl IntoIterator<Item = (u32, u64)>, sum: Duration) -> Self {
        let mut histogram = Self { sum_micros: sum.as_micros().try_into().unwrap_or(u64::MAX), ..Self::default() };
        for (bucket, count) in buckets.into_iter().filter(|(_, count)| *count > 0) {
            histogram.add_to((bucket as usize).min(bucket_of(MAX_MICROS)), count);
        }
        histogram
    }

    /// Counts one call.
    pub fn record(&mut self, took: Duration) {
        self.record_nanos(nanos(took));
    }

    /// Adds all of `other`'s calls.
    pub fn merge(&mut self, other: &Self) {
        other.buckets().for_each(|(bucket, count)| self.add_to(bucket as usize, count));
        add(&mut self.sum_micros, other.sum_micros);
    }

    /// The number and count of each bucket in use, shortest first.
    #[doc(hidden)]
    pub fn buckets(&self) -> impl Iterator<Item = (u32, u64)> {
        (self.first as u32..).zip(self.counts.iter().copied()).filter(|(_, count)| *count > 0)
    }

    /// How many calls it holds.
    pub fn count(&self) -> u64 {
        self.counts.iter().fold(0, |total, count| total.saturating_add(*count))
    }

    /// How many of them took at most `bound`, as far as the buckets tell.
    pub fn count_within(&self, bound: Duration) -> u64 {
        let within = self.buckets().take_while(|(bucket, _)| middle_of(*bucket) <= bound);
        within.fold(0, |total, (_, count)| total.saturating_add(count))
    }

    /// The time that they took together.
    pub fn sum(&self) -> Duration {
        Duration::from_micros(self.sum_micros)
    }

    /// The time within which this share of calls ended: 0.99 gives the p99. None without calls.
    pub fn quantile(&self, share: f64) -> Option<Duration> {
        let rank = ((self.count() as f64 * share).ceil() as u64).min(self.count());
        let mut seen = 0;
        let (bucket, _) = self.buckets().find(|(_, count)| {
            add(&mut seen, *count);
            seen >= rank
        })?;
        Some(middle_of(bucket))
    }

    /// A timeout that healthy calls will not meet: twice the p99, in whole milliseconds. None under 100 calls.
    pub fn suggested_timeout(&self) -> Option<Duration> {
        let p99 = self.quantile(0.99).filter(|_| self.count() >= CALLS_FOR_A_SUGGESTION)?;
        Some(Duration::from_millis(nanos(2 * p99).div_ceil(1_000_000)))
    }

    #[inline]
    pub(crate) fn record_nanos(&mut self, took: u64) {
        let micros = (took / 1000).min(MAX_MICROS);
        self.add_to(bucket_of(micros), 1);
        add(&mut self.sum_micros, micros);
    }

    /// Empties it, and keeps its memory.
    pub(super) fn cleared(mut self) -> Self {
        self.counts.clear();
        Self { counts: self.counts, ..Self::default() }
    }

    #[inline]
    fn add_to(&mut self, bucket: usize, count: u64) {
        match self.counts.get_mut(bucket.wrapping_sub(self.first)) {
            Some(sum) => add(sum, count),
            None => self.widen_to(bucket, count),
        }
    }

    #[cold]
    fn widen_to(&mut self, bucket: usize, count: u64) {
        if self.counts.is_empty() {
            self.first = bucket;
        }
        self.counts.splice(..0, std::iter::repeat_n(0, self.first.saturating_sub(bucket)));
        self.first = self.first.min(bucket);
        self.counts.resize(self.counts.len().max(bucket - self.first + 1), 0);
        self.counts[bucket - self.first] = count;
    }
}

#[inline]
fn bucket_of(micros: u64) -> usize {
    let shift = (micros | 1).ilog2().saturating_sub(CUT_BITS);
    (shift << CUT_BITS) as usize + (micros >> shift) as usize
}

fn middle_of(bucket: u32) -> Duration {
    Duration::from_nanos((lowest_in(bucket) + lowest_in(bucket + 1)) * 1000 / 2)
}

fn lowest_in(bucket: u32) -> u64 {
    let shift = (bucket >> CUT_BITS).saturating_sub(1);
    u64::from(bucket - (shift << CUT_BITS)) << shift
}

impl From<Sparse> for Histogram {
    fn from(sparse: Sparse) -> Self {
        Self::from_buckets(sparse.buckets, Duration::from_micros(sparse.sum_micros))
    }
}

impl From<Histogram> for Sparse {
    fn from(histogram: Histogram) -> Self {
        Self { buckets: histogram.buckets().collect(), sum_micros: histogram.sum_micros }
    }
}
