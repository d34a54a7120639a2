//! Tests that pass time in.

mod layout;
mod sequencer;
#[cfg(feature = "store")]
mod simulation;

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use chrono::{DateTime, TimeDelta, Utc};
use floodwall_model::clock::Source;
use tokio::time::Instant;

use crate::time::date;
use crate::{Layout, LayoutSpec, Millis};

/// The start of 2026.
const NOW: Millis = 1_767_225_600_000;

fn layout(spec: &str) -> Layout {
    spec.parse::<LayoutSpec>().unwrap().resolve(NOW).unwrap()
}

/// A machine's clocks on tokio's time, which shows [`NOW`] at `origin`. Clones share the wall clock's error.
#[derive(Clone)]
struct FakeTime {
    origin: Instant,
    error: Arc<AtomicI64>,
}

impl FakeTime {
    fn new(origin: Instant) -> Self {
        Self { origin, error: Arc::default() }
    }

    fn step(&self, by: Millis) {
        self.error.fetch_add(by, Relaxed);
    }
}

impl Source for FakeTime {
    fn wall(&self) -> DateTime<Utc> {
        date(NOW + self.error.load(Relaxed)) + self.monotonic()
    }

    fn monotonic(&self) -> TimeDelta {
        TimeDelta::from_std(self.origin.elapsed()).unwrap()
    }
}
