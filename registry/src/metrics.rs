//! The registry's metrics. None is labelled with a name that users choose.

use std::fmt;
use std::sync::Arc;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;

use crate::catalog::Catalog;
use crate::state::Service;

pub(crate) struct Metrics {
    pub(crate) registrations: Counter,
    pub(crate) heartbeats: Counter,
    pub(crate) evictions: Counter,
    pub(crate) pushes: Counter,
    pub(crate) probes: Counter,
    pub(crate) failed_probes: Counter,
    pub(crate) skipped_probes: Counter,
}

impl Metrics {
    pub(crate) fn new(metrics: &mut Registry, catalog: Arc<Catalog>) -> Self {
        let metrics = metrics.sub_registry_with_prefix("registry");
        metrics.register_collector(Box::new(Census(catalog)));
        let mut counter = |name, help| {
            let counter = Counter::default();
            metrics.register(name, help, counter.clone());
            counter
        };
        Self {
            registrations: counter("registrations", "Registrations through this server"),
            heartbeats: counter("heartbeats", "Heartbeats received by this server"),
            evictions: counter("evictions", "Instances evicted by this server"),
            pushes: counter("pushes", "Updates sent to watchers"),
            probes: counter("probes", "Health checks run by this server"),
            failed_probes: counter("failed_probes", "Health checks that came out critical"),
            skipped_probes: counter("skipped_probes", "Health checks that this server lacked the files to run"),
        }
    }
}

/// Counts what is in memory when it is scraped.
struct Census(Arc<Catalog>);

impl fmt::Debug for Census {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Census")
    }
}

impl Collector for Census {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let state = self.0.state.read();
        let sum = |count: fn(&Service) -> usize| state.services().map(|(_, _, service)| count(service)).sum::<usize>();
        for (name, help, value) in [
            ("services", "Services that have instances", sum(|service| service.slots.len().min(1))),
            ("instances", "Instances, in any state", state.indexes.instances),
            ("suspect_instances", "Instances that are silent or fail their check", sum(Service::suspects)),
            ("isolated_instances", "Instances that an operator has isolated", sum(Service::isolated)),
            ("held_instances", "Suspects that the eviction guard holds", sum(Service::held)),
            ("subscriptions", "Watches and long polls of services on this server", self.0.followers.count()),
        ] {
            let gauge = ConstGauge::new(value as i64);
            gauge.encode(encoder.encode_descriptor(name, help, None, gauge.metric_type())?)?;
        }
        Ok(())
    }
}
