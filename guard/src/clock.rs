//! Time, as a parameter. Inside the crate, an instant is the nanoseconds since its clock was made.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, UNIX_EPOCH};

pub(crate) const MILLISECOND: u64 = 1_000_000;
pub(crate) const SECOND: u64 = 1_000_000_000;

/// A monotonic clock: steps of the wall clock change no limit. Clones show the same time.
///
/// ```
/// use std::time::Duration;
///
/// let clock = floodwall_guard::Clock::manual();
/// clock.clone().advance(Duration::from_secs(5));
/// assert_eq!(clock.elapsed(), Duration::from_secs(5));
/// ```
#[derive(Clone, Debug)]
pub struct Clock {
    source: Source,
    unix_origin: u64,
}

#[derive(Clone, Debug)]
enum Source {
    System { counter: quanta::Clock, origin: u64, unix_time: fn() -> Duration },
    Manual(Arc<AtomicU64>),
}

impl Clock {
    /// Real time.
    pub fn system() -> Self {
        Self::dated_by(|| UNIX_EPOCH.elapsed().unwrap_or_default())
    }

    /// Real time, with `unix_time` in place of the wall clock.
    pub fn dated_by(unix_time: fn() -> Duration) -> Self {
        let counter = quanta::Clock::new();
        Self { source: Source::System { origin: counter.raw(), counter, unix_time }, unix_origin: nanos(unix_time()) }
    }

    /// A clock for tests, which starts at the Unix epoch and moves only by [`Clock::advance`].
    pub fn manual() -> Self {
        Self { source: Source::Manual(Arc::default()), unix_origin: 0 }
    }

    /// Moves a manual clock on. It does nothing to the system's.
    pub fn advance(&self, by: Duration) {
        if let Source::Manual(now) = &self.source {
            now.fetch_add(nanos(by), Relaxed);
        }
    }

    /// The time since the clock was made.
    pub fn elapsed(&self) -> Duration {
        Duration::from_nanos(self.now())
    }

    /// The time since 1970, as the wall clock stood when this one was made.
    pub fn unix_time(&self) -> Duration {
        Duration::from_nanos(self.unix_origin + self.now())
    }

    #[inline]
    pub(crate) fn now(&self) -> u64 {
        match &self.source {
            Source::System { counter, origin, .. } => counter.delta_as_nanos(*origin, counter.raw()),
            Source::Manual(now) => now.load(Relaxed),
        }
    }

    /// What to add to an instant to get Unix time, as the wall clock stood at the start.
    pub(crate) fn unix_origin(&self) -> u64 {
        self.unix_origin
    }

    /// The whole seconds by which the wall clock has since been stepped, or has drifted.
    pub(crate) fn wall_shift(&self) -> i64 {
        match self.source {
            Source::System { unix_time, .. } => {
                (nanos(unix_time()) as i64 - (self.unix_origin + self.now()) as i64) / SECOND as i64
            }
            Source::Manual(_) => 0,
        }
    }
}

pub(crate) fn nanos(duration: Duration) -> u64 {
    u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX)
}
