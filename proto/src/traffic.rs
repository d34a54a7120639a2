//! Call statistics and priorities, to and from their wire form.

use std::time::Duration;

use floodwall_guard::Priority;
use floodwall_guard::stats::{BreakerCounts, CallerCounts, Histogram, Second, Stats};

use crate::v1::traffic_second::{Breaker, Caller};
use crate::v1::{CallPriority, TrafficSecond};

impl From<CallPriority> for Priority {
    fn from(priority: CallPriority) -> Self {
        match priority {
            CallPriority::Low => Self::Low,
            CallPriority::Normal => Self::Normal,
            CallPriority::High => Self::High,
        }
    }
}

impl From<Priority> for CallPriority {
    fn from(priority: Priority) -> Self {
        match priority {
            Priority::Low => Self::Low,
            Priority::Normal => Self::Normal,
            Priority::High => Self::High,
        }
    }
}

impl From<Second> for TrafficSecond {
    fn from(Second { time, resource, stats }: Second) -> Self {
        let caller = |(name, CallerCounts { passed, refused })| (name, Caller { passed, refused });
        let breaker = |(rule, BreakerCounts { closed, open, half_open })| (rule, Breaker { closed, open, half_open });
        Self {
            time,
            resource,
            passed: stats.passed,
            refused: stats.refused,
            shadowed: stats.shadowed,
            errors: stats.errors,
            timeouts: stats.timeouts,
            in_flight: stats.in_flight,
            latency: stats.latency.buckets().collect(),
            latency_sum_micros: stats.latency.sum().as_micros() as u64,
            callers: stats.callers.into_iter().map(caller).collect(),
            breakers: stats.breakers.into_iter().map(breaker).collect(),
        }
    }
}

impl From<TrafficSecond> for Second {
    fn from(wire: TrafficSecond) -> Self {
        let caller = |(name, Caller { passed, refused })| (name, CallerCounts { passed, refused });
        let breaker = |(rule, Breaker { closed, open, half_open })| (rule, BreakerCounts { closed, open, half_open });
        let stats = Stats {
            passed: wire.passed,
            refused: wire.refused,
            shadowed: wire.shadowed,
            errors: wire.errors,
            timeouts: wire.timeouts,
            in_flight: wire.in_flight,
            latency: Histogram::from_buckets(wire.latency, Duration::from_micros(wire.latency_sum_micros)),
            callers: wire.callers.into_iter().map(caller).collect(),
            breakers: wire.breakers.into_iter().map(breaker).collect(),
        };
        Self { time: wire.time, resource: wire.resource, stats }
    }
}
