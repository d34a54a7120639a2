//! This server's part in the shared counts, summed over namespaces.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

/// One namespace's part in the metrics.
#[derive(Clone, Copy, Default)]
pub(super) struct Figures {
    pub(super) owned: bool,
    pub(super) on_shares: bool,
    pub(super) silent: u32,
    pub(super) judged_alone: u64,
}

#[derive(Default)]
pub(super) struct Metrics {
    pub(super) namespaces: Gauge,
    pub(super) active: Gauge,
    pub(super) saved_bytes: Gauge,
    pub(super) key_bytes: Gauge,
    owned: Gauge,
    on_shares: Gauge,
    silent: Gauge,
    exchanges: Counter,
    checks_on_shares: Counter,
    calls_on_shares: Counter,
}

impl Metrics {
    pub(super) fn new(registry: &mut Registry) -> Self {
        let (all, registry) = (Self::default(), registry.sub_registry_with_prefix("limits"));
        registry.register("namespaces", "Namespaces whose rules or checks are in memory", all.namespaces.clone());
        registry.register("active_namespaces", "Those of them that are in use", all.active.clone());
        registry.register("saved_bytes", "What the saved counts take of the store", all.saved_bytes.clone());
        registry.register("key_bytes", "The memory of the keys that are counted here", all.key_bytes.clone());
        registry.register("owned", "Namespaces whose limits this server counts", all.owned.clone());
        registry.register(
            "on_shares",
            "Namespaces in which this server enforces only its share",
            all.on_shares.clone(),
        );
        registry.register("silent_members", "Silent processes, over the rules counted here", all.silent.clone());
        registry.register("exchanges", "Clients' requests for permits or places", all.exchanges.clone());
        registry.register("checks_on_shares", "Checks judged by this server's share", all.checks_on_shares.clone());
        registry.register(
            "calls_on_shares",
            "Calls that clients have judged by their shares",
            all.calls_on_shares.clone(),
        );
        all
    }

    pub(super) fn count_exchange(&self, judged_alone: u64) {
        self.exchanges.inc();
        self.calls_on_shares.inc_by(judged_alone);
    }

    /// Replaces a namespace's `last` figures.
    pub(super) fn update(&self, last: &mut Figures, now: Figures) {
        self.owned.inc_by(i64::from(now.owned) - i64::from(last.owned));
        self.on_shares.inc_by(i64::from(now.on_shares) - i64::from(last.on_shares));
        self.silent.inc_by(i64::from(now.silent) - i64::from(last.silent));
        // Two ticks can overlap, and report out of order.
        let judged_alone = now.judged_alone.max(last.judged_alone);
        self.checks_on_shares.inc_by(judged_alone - last.judged_alone);
        *last = Figures { judged_alone, ..now };
    }
}
