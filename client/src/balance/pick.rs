//! One call's hold on an instance, and what calls share about it.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

use floodwall_model::Instance;
use tokio::sync::Notify;
use tower::load::peak_ewma::Handle;

use super::latency::Latency;

/// What calls have shown of an instance. It outlives changes to the instance's weight or metadata.
pub(super) struct Gauges {
    pub(super) in_flight: AtomicU32,
    /// Failures since the last success.
    pub(super) failures: AtomicU32,
    /// Whether a call has succeeded since the last probe was due.
    pub(super) succeeded: AtomicBool,
    pub(super) latency: Option<Latency>,
    pub(super) eject_after: u32,
    /// Asks for the pool to be reviewed.
    pub(super) alarm: Arc<Notify>,
}

/// An instance as calls see it. Once the last reference is gone, no call can reach the instance through it.
pub(super) struct Target {
    pub(super) instance: Arc<Instance>,
    pub(super) gauges: Arc<Gauges>,
}

/// The instance chosen for one call. Keep it until the call ends: it counts as a call in flight, and a drain
/// waits for it. Dropping it says nothing about the instance's health.
#[must_use]
pub struct Pick {
    target: Arc<Target>,
    stopwatch: Option<Handle>,
}

impl Pick {
    pub(super) fn new(target: &Arc<Target>) -> Self {
        target.gauges.in_flight.fetch_add(1, Relaxed);
        Self { stopwatch: target.gauges.latency.as_ref().map(Latency::start), target: target.clone() }
    }

    /// The instance did its job, even if that was to refuse a bad request.
    pub fn succeeded(self) {
        self.report(true);
    }

    /// The instance could not be reached, timed out or broke. Several in a row eject it.
    pub fn failed(self) {
        self.report(false);
    }

    pub(super) fn report(&self, succeeded: bool) {
        let gauges = &self.target.gauges;
        if succeeded {
            gauges.failures.store(0, Relaxed);
            gauges.succeeded.store(true, Relaxed);
        } else if gauges.failures.fetch_add(1, Relaxed).wrapping_add(1) == gauges.eject_after {
            gauges.alarm.notify_one();
        }
    }

    /// The answer has begun. However long it streams on is not latency.
    pub(super) fn answered(&mut self) {
        self.stopwatch = None;
    }
}

impl Deref for Pick {
    type Target = Instance;

    fn deref(&self) -> &Instance {
        &self.target.instance
    }
}

impl Drop for Pick {
    fn drop(&mut self) {
        self.target.gauges.in_flight.fetch_sub(1, Relaxed);
    }
}

impl std::fmt::Debug for Pick {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Pick").field(&self.target.instance).finish()
    }
}
