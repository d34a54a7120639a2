//! What the mirror counts.

use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use crate::{Error, Outcome};

pub(super) struct Metrics {
    pub(super) revision: Gauge,
    pub(super) stale: Gauge,
    pub(super) loads: Counter,
    failed_writes: Counter,
    write_seconds: Histogram,
}

impl Metrics {
    pub(super) fn new(registry: &mut Registry) -> Self {
        let metrics = Self {
            revision: Gauge::default(),
            stale: Gauge::default(),
            loads: Counter::default(),
            failed_writes: Counter::default(),
            write_seconds: Histogram::new(exponential_buckets(0.000_25, 4.0, 8)),
        };
        let registry = registry.sub_registry_with_prefix("store");
        registry.register("revision", "The newest revision that this server shows", metrics.revision.clone());
        registry.register("stale", "1 while this server cannot follow its store", metrics.stale.clone());
        registry.register("loads", "Times that all state was read from the store", metrics.loads.clone());
        registry.register("failed_writes", "Transactions that ended in an error", metrics.failed_writes.clone());
        registry.register("write_seconds", "How long transactions took", metrics.write_seconds.clone());
        metrics
    }

    pub(super) fn count_write(&self, outcome: &Result<Outcome, Error>, took: Duration) {
        self.write_seconds.observe(took.as_secs_f64());
        if outcome.is_err() {
            self.failed_writes.inc();
        }
    }
}
