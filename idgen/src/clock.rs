//! A process's own time: the wall clock at its start, moved on by the monotonic clock.
//!
//! Once anchored it never goes back. Until then it follows the wall clock anywhere, so that a node that
//! is refused for its clock recovers when the clock is mended.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;

use crate::time::{Millis, between, millis};

/// A longer step forward is more likely a fault than a correction, and could not be taken back.
const LONGEST_STEP_FOLLOWED: Millis = millis(Duration::from_secs(300));
/// Smaller differences between two readings are noise.
const SMALLEST_STEP: Millis = 20;

/// The two clocks that a [`Clock`] is made from.
pub(crate) trait Source: Send + Sync {
    fn wall(&self) -> Millis;
    fn monotonic(&self) -> Millis;
}

struct System;

impl Source for System {
    fn wall(&self) -> Millis {
        chrono::Utc::now().timestamp_millis()
    }

    /// Unlike `Instant`, this goes on through a suspend, which would otherwise look like a step.
    #[cfg(target_os = "linux")]
    fn monotonic(&self) -> Millis {
        let time = rustix::time::clock_gettime(rustix::time::ClockId::Boottime);
        time.tv_sec * 1000 + time.tv_nsec / 1_000_000
    }

    #[cfg(not(target_os = "linux"))]
    fn monotonic(&self) -> Millis {
        static START: std::sync::LazyLock<std::time::Instant> = std::sync::LazyLock::new(std::time::Instant::now);
        millis(START.elapsed())
    }
}

/// A number that changes with the kernel's tick, every 1 to 10 ms. It costs a fraction of reading the time.
#[inline]
pub(crate) fn moment() -> u64 {
    #[cfg(target_os = "linux")]
    {
        let time = rustix::time::clock_gettime(rustix::time::ClockId::MonotonicCoarse);
        (time.tv_sec << 30 | time.tv_nsec).cast_unsigned()
    }
    #[cfg(not(target_os = "linux"))]
    System.monotonic().cast_unsigned()
}

/// What the wall clock has been seen to do.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct ClockSteps {
    /// Steps back.
    pub back: u64,
    /// Steps forward.
    pub forward: u64,
    /// How far the wall clock is ahead, while that is too far to follow.
    pub unfollowed: Option<Duration>,
}

#[derive(Default)]
struct Observed {
    anchored: bool,
    /// The wall clock less the monotonic one, when last read.
    wall_offset: Millis,
    steps: ClockSteps,
}

/// The time that all of a process's issuers go by.
pub struct Clock {
    source: Box<dyn Source>,
    started: Millis,
    /// Added to the monotonic clock. Written only under the lock of `observed`.
    offset: AtomicI64,
    observed: Mutex<Observed>,
}

impl Clock {
    /// A clock on the operating system's.
    pub fn system() -> Arc<Self> {
        Self::new(System)
    }

    pub(crate) fn new(source: impl Source + 'static) -> Arc<Self> {
        let (wall, started) = (source.wall(), source.monotonic());
        let observed = Mutex::new(Observed { wall_offset: wall - started, ..Observed::default() });
        Arc::new(Self { source: Box::new(source), started, offset: (wall - started).into(), observed })
    }

    /// The time.
    pub fn now(&self) -> Millis {
        self.source.monotonic() + self.offset.load(Ordering::Relaxed)
    }

    pub(crate) fn uptime(&self) -> Duration {
        between(self.started, self.source.monotonic())
    }

    /// From now on the time never goes back, nor far forward.
    pub(crate) fn anchor(&self) {
        self.observed.lock().anchored = true;
    }

    /// Looks at the wall clock, and follows it if it may.
    pub(crate) fn observe(&self) -> ClockSteps {
        let mut observed = self.observed.lock();
        let (before, wall, after) = (self.source.monotonic(), self.source.wall(), self.source.monotonic());
        // The thread was held up between the readings, which would look like a step.
        if after - before > 1 {
            return observed.steps;
        }
        let wall_offset = wall - after;
        let step = wall_offset - std::mem::replace(&mut observed.wall_offset, wall_offset);
        if step.abs() >= SMALLEST_STEP {
            *if step < 0 { &mut observed.steps.back } else { &mut observed.steps.forward } += 1;
            tracing::warn!(step_ms = step, "the system clock has stepped");
        }
        let ahead = wall_offset - self.offset.load(Ordering::Relaxed);
        if !observed.anchored || (1..=LONGEST_STEP_FOLLOWED).contains(&ahead) {
            self.offset.store(wall_offset, Ordering::Relaxed);
        }
        observed.steps.unfollowed = (observed.anchored && ahead > LONGEST_STEP_FOLLOWED).then(|| between(0, ahead));
        observed.steps
    }
}
