//! Estimates how many calls the process can usefully hold: its best throughput times its lowest latency.
//!
//! The hard part is the latency, which must be one without queueing. So the lowest is held for as long
//! as CPU is short, and a process that has seen no calm traffic halves its limit until the queue is gone.

use std::collections::VecDeque;

use crate::clock::{MILLISECOND, SECOND};

const BUCKET: u64 = 500 * MILLISECOND;
const WINDOW: u64 = 10 * BUCKET;
/// How long halving goes on without lowering latency, unless calls are too slow to tell by then.
/// Under `WINDOW`, so that the best throughput is not forgotten.
const PATIENCE: u64 = 4 * SECOND;

#[derive(Default)]
pub(super) struct Capacity {
    buckets: VecDeque<Bucket>,
    bucket_start: u64,
    bucket_was_busy: bool,
    /// Until then the window holds a latency that was measured with CPU to spare.
    trusted_until: u64,
    /// The lowest latency since CPU ran short.
    held_latency: Option<f64>,
    halving_until: u64,
}

struct Bucket {
    ended: u64,
    calls_per_nano: f64,
    mean_latency: f64,
}

impl Capacity {
    pub fn new(now: u64) -> Self {
        Self { bucket_start: now, ..Self::default() }
    }

    /// Notes one CPU sample. If a bucket is over, `take_completed` gives its calls and their total time.
    pub fn observe(&mut self, cpu_busy: bool, now: u64, take_completed: impl FnOnce() -> (u64, u64)) {
        self.bucket_was_busy |= cpu_busy;
        let length = now - self.bucket_start;
        if length < BUCKET {
            return;
        }
        let (calls, time) = take_completed();
        if calls > 0 && length < WINDOW {
            let calls = calls as f64;
            self.buckets.push_back(Bucket {
                ended: now,
                calls_per_nano: calls / length as f64,
                mean_latency: time as f64 / calls,
            });
            if !self.bucket_was_busy {
                self.trusted_until = now + WINDOW;
            }
        }
        self.buckets.retain(|bucket| bucket.ended + WINDOW > now);
        (self.bucket_start, self.bucket_was_busy) = (now, false);
    }

    /// None while no call has completed in the window.
    pub fn estimate(&mut self, cpu_short: bool, now: u64) -> Option<u64> {
        // If calls have really become slower, the held figure starves the CPU, which lets go of it.
        let latency =
            self.buckets.iter().map(|bucket| bucket.mean_latency).chain(self.held_latency).reduce(f64::min)?;
        let patience = now + PATIENCE.max((2.0 * latency) as u64);
        let halving = now < self.halving_until;
        match (cpu_short, self.held_latency) {
            (true, None) if now >= self.trusted_until => self.halving_until = patience,
            (true, Some(held)) if halving && latency < 0.9 * held => self.halving_until = patience,
            (false, _) if halving => (self.halving_until, self.trusted_until) = (0, now + WINDOW),
            _ => {}
        }
        self.held_latency = cpu_short.then_some(latency);

        let throughputs = || self.buckets.iter().map(|bucket| bucket.calls_per_nano);
        let mut throughput = throughputs().reduce(f64::max)?;
        if now < self.halving_until {
            // A backlog completes in a lump, which makes the best bucket far too good.
            throughput = throughputs().sum::<f64>() / self.buckets.len() as f64 / 2.0;
        }
        // The spare place lets throughput rise again; without it the limit could only ever fall.
        Some((throughput * latency).ceil().max(1.0) as u64 + 1)
    }
}
