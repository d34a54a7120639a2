//! What is counted of stock.

use std::fmt;
use std::sync::Arc;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::registry::Registry;

use super::StockStatus;
use super::shelves::Shelves;

pub(super) struct Metrics {
    pub(super) won: Counter,
    pub(super) repeated: Counter,
    pub(super) sold_out: Counter,
    pub(super) confirmed: Counter,
    pub(super) released: Counter,
    pub(super) lapsed: Counter,
}

impl Metrics {
    pub(super) fn new(registry: &mut Registry, shelves: Arc<Shelves>) -> Self {
        let registry = registry.sub_registry_with_prefix("stock");
        registry.register_collector(Box::new(Levels(shelves)));
        let mut by_outcome = |name, help, outcomes: [&'static str; 3]| {
            let family = Family::<[(&str, &str); 1], Counter>::default();
            registry.register(name, help, family.clone());
            outcomes.map(|outcome| family.get_or_create(&[("outcome", outcome)]).clone())
        };
        let [won, repeated, sold_out] =
            by_outcome("takes", "Answers to buyers who asked this server", ["won", "repeated", "sold_out"]);
        let [confirmed, released, lapsed] =
            by_outcome("tickets", "What became of tickets", ["confirmed", "released", "lapsed"]);
        Self { won, repeated, sold_out, confirmed, released, lapsed }
    }
}

/// Each stock's counts, read when they are scraped.
struct Levels(Arc<Shelves>);

impl fmt::Debug for Levels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Levels")
    }
}

type Level = (&'static str, &'static str, fn(&StockStatus) -> u64);

const LEVELS: [Level; 5] = [
    ("items", "Items in all", |stock| stock.total),
    ("left", "Items still on sale", |stock| stock.left),
    ("held", "Tickets not yet confirmed", |stock| stock.held),
    ("waiting", "Tickets not yet acknowledged by the order service", |stock| stock.waiting),
    ("frozen", "1 from a restore until the count is confirmed", |stock| stock.frozen.into()),
];

impl Collector for Levels {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let stocks: Vec<_> =
            self.0.read().sales().map(|sale| (sale.name.namespace.clone(), sale.status(None))).collect();
        for (name, help, level) in LEVELS {
            let mut gauge = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            for (namespace, stock) in &stocks {
                let labels = [("namespace", namespace.as_str()), ("stock", stock.name.as_str())];
                gauge.encode_family(&labels)?.encode_gauge(&level(stock).cast_signed())?;
            }
        }
        Ok(())
    }
}
