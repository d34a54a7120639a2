//! Points in time as the hot path and the wire hold them.

use std::time::Duration;

use chrono::{DateTime, SecondsFormat, Utc};

/// Milliseconds since 1970.
pub type Millis = i64;

pub(crate) const fn millis(span: Duration) -> Millis {
    span.as_millis() as Millis
}

/// The time from `earlier` to `later`, or none if they are the other way round.
pub(crate) fn between(earlier: Millis, later: Millis) -> Duration {
    Duration::from_millis(later.saturating_sub(earlier).max(0).cast_unsigned())
}

pub(crate) fn date(time: Millis) -> DateTime<Utc> {
    DateTime::from_timestamp_millis(time).unwrap_or_default()
}

pub(crate) fn date_text(time: Millis) -> String {
    date(time).to_rfc3339_opts(SecondsFormat::AutoSi, true)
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
    {
        static START: std::sync::LazyLock<std::time::Instant> = std::sync::LazyLock::new(std::time::Instant::now);
        millis(START.elapsed()).cast_unsigned()
    }
}
