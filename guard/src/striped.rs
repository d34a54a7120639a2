//! Keeps threads off each other's cache lines.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

/// This thread's number, counted in the order in which threads first ask.
#[inline]
pub(crate) fn thread_number() -> usize {
    static THREADS: AtomicUsize = AtomicUsize::new(0);
    thread_local!(static NUMBER: usize = THREADS.fetch_add(1, Relaxed));
    NUMBER.with(|number| *number)
}

/// A value that shares its cache line with nothing.
#[derive(Default)]
#[repr(align(64))]
pub(crate) struct Padded<T>(pub T);

/// A sum that many threads add to and one now and then takes.
#[derive(Default)]
pub(crate) struct Sum([Padded<AtomicU64>; 8]);

impl Sum {
    #[inline]
    pub fn add(&self, amount: u64) {
        self.0[thread_number() % self.0.len()].0.fetch_add(amount, Relaxed);
    }

    /// Returns what was added since the last take.
    pub fn take(&self) -> u64 {
        self.0.iter().filter(|part| part.0.load(Relaxed) > 0).map(|part| part.0.swap(0, Relaxed)).sum()
    }
}
