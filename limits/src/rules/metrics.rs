//! This server's part in the shared counts, summed over namespaces.

use std::sync::Arc;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use super::set::RuleSet;

#[derive(Default)]
pub(super) struct Metrics {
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

    pub(super) fn update(&self, sets: &[Arc<RuleSet>]) {
        let members: Vec<_> = sets.iter().map(|set| set.member.standing()).collect();
        let pools: Vec<_> = sets.iter().filter_map(|set| Some(set.owned_now()?.pool)).collect();
        self.owned.set(pools.len() as i64);
        self.silent.set(pools.iter().map(|pool| i64::from(pool.silent())).sum());
        self.on_shares.set(members.iter().filter(|member| member.cut_off_for.is_some()).count() as i64);
        let judged_alone: u64 = members.iter().map(|member| member.judged_alone).sum();
        self.checks_on_shares.inc_by(judged_alone - self.checks_on_shares.get());
    }
}
