//! Under overload, heartbeats and operators' changes come first.
//!
//! Handlers are so cheap that refusing a call saves nothing. What hurts is the queue: with 100,000 calls
//! ready to run, each step of a heartbeat waits behind all of them. So while the runtime lags, ordinary
//! calls go through a few at a time and wait their turn off that queue, and the others pass them by.

use std::convert::Infallible;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use floodwall_model::{Problem, ProblemKind};
use http::Method;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep_until, timeout};

const LOOK_EVERY: Duration = Duration::from_millis(100);
const TOLERATED_LAG: Duration = Duration::from_millis(25);
/// Queueing cures the lag that started it, so it goes on for this long after the last sign of overload.
const CALM_AFTER: Duration = Duration::from_secs(2);
const CALLS_PER_TURN: usize = 128;
const LONGEST_WAIT: Duration = Duration::from_secs(2);

pub(super) struct Pressure {
    origin: Instant,
    /// Pressure is high from this many milliseconds after `origin`. The watcher keeps putting that off, so calls
    /// see that it is late without waiting for it to run.
    high_from: AtomicU64,
    turns: Semaphore,
    overloaded: Gauge,
    shed: Counter,
}

/// Whether a call is of the kind that arrives in floods, and that can wait.
pub(super) fn is_ordinary(method: &Method, path: &str) -> bool {
    match path.strip_prefix("/api/v1/") {
        Some(route) if route.ends_with("/heartbeat") => false,
        Some(route) => {
            let registers = *method == Method::PUT && route.starts_with("services/") && route.split('/').count() == 4;
            *method == Method::GET || registers || matches!(route, "ids" | "check") || route.ends_with("/take")
        }
        None if path.starts_with("/envoy.") => true,
        None => {
            const FIRST: [&str; 9] =
                ["Heartbeat", "Deregister", "Extend", "Release", "Put", "Delete", "Steer", "ReleaseHold", "Ask"];
            path.starts_with("/floodwall.v1.") && !FIRST.iter().any(|name| path.ends_with(name))
        }
    }
}

impl Pressure {
    pub(super) fn new(metrics: &mut Registry) -> Self {
        let (overloaded, shed) = (Gauge::default(), Counter::default());
        metrics.register("overloaded", "1 while ordinary calls are queued behind urgent ones", overloaded.clone());
        metrics.register("shed_calls", "Ordinary calls refused after waiting too long", shed.clone());
        Self {
            origin: Instant::now(),
            high_from: u64::MAX.into(),
            turns: Semaphore::new(CALLS_PER_TURN),
            overloaded,
            shed,
        }
    }

    fn millis(&self, time: Instant) -> u64 {
        time.duration_since(self.origin).as_millis() as u64
    }

    pub(super) fn is_high(&self, now: Instant) -> bool {
        self.millis(now) >= self.high_from.load(Ordering::Relaxed)
    }

    /// Waits until an ordinary call may run.
    pub(super) async fn take_turn(&self) -> Result<(), Problem> {
        let Ok(_turn) = timeout(LONGEST_WAIT, self.turns.acquire()).await else {
            self.shed.inc();
            return Err(Problem::new(ProblemKind::Unavailable, "this server is overloaded").retry_after(LONGEST_WAIT));
        };
        // The turn lasts until all else that is ready has run.
        tokio::task::yield_now().await;
        Ok(())
    }

    /// Measures how late the runtime wakes a task.
    pub(super) async fn watch(&self) -> Infallible {
        let mut calm_from = Instant::now();
        loop {
            let (due, is_high) = (Instant::now() + LOOK_EVERY, Instant::now() < calm_from);
            self.high_from.store(if is_high { 0 } else { self.millis(due + TOLERATED_LAG) }, Ordering::Relaxed);
            self.overloaded.set(is_high.into());
            sleep_until(due).await;
            if due.elapsed() > TOLERATED_LAG || self.turns.available_permits() < CALLS_PER_TURN / 2 {
                calm_from = Instant::now() + CALM_AFTER;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn calls_see_a_lag_before_the_watcher_has_run() {
        let pressure = Pressure::new(&mut Registry::default());
        let mut watching = std::pin::pin!(pressure.watch());
        let mut watch_for = async |period| drop(timeout(period, watching.as_mut()).await);
        watch_for(CALM_AFTER).await;
        assert!(!pressure.is_high(Instant::now()));
        tokio::time::advance(LOOK_EVERY + 2 * TOLERATED_LAG).await;
        assert!(pressure.is_high(Instant::now()));
        watch_for(CALM_AFTER / 2).await;
        assert!(pressure.is_high(Instant::now()));
        watch_for(CALM_AFTER).await;
        assert!(!pressure.is_high(Instant::now()));
    }

    #[test]
    fn heartbeats_and_operators_changes_are_not_ordinary() {
        for (method, path, ordinary) in [
            (Method::PUT, "/api/v1/services/a/instances/b/heartbeat", false),
            (Method::DELETE, "/api/v1/services/a/instances/b", false),
            (Method::PUT, "/api/v1/switches/a", false),
            (Method::POST, "/floodwall.v1.Registry/Heartbeat", false),
            (Method::POST, "/floodwall.v1.Registry/Steer", false),
            (Method::POST, "/floodwall.v1.Registry/ReleaseHold", false),
            (Method::GET, "/readyz", false),
            (Method::POST, "/switches", false),
            (Method::PUT, "/api/v1/services/a/instances/b", true),
            (Method::GET, "/api/v1/services/a", true),
            (Method::POST, "/api/v1/ids", true),
            (Method::POST, "/floodwall.v1.Ids/Next", true),
        ] {
            assert_eq!(is_ordinary(&method, path), ordinary, "{method} {path}");
        }
    }
}
