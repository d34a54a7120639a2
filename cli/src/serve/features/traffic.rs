//! Wires limit checks and call statistics.

use std::sync::Arc;
use std::time::Duration;

use clap::Args;
use floodwall_fleet::Statistics;
use floodwall_limits::{Limits, Surroundings, Traffic};
use floodwall_quotas::Quotas;
use floodwall_switches::Documents;

use crate::serve::Assembly;

#[derive(Args)]
pub(crate) struct LimitOptions {
    /// How long a check waits for the server that keeps its count, before this server's share of the limit decides.
    #[arg(long, env = "FLOODWALL_OWNER_WAIT", value_name = "DURATION", default_value = "45ms")]
    #[arg(value_parser = floodwall_model::duration::parse)]
    owner_wait: Duration,
}

pub(crate) fn add(
    server: &mut Assembly,
    documents: &Arc<Documents>,
    quotas: &Arc<Quotas>,
    options: &LimitOptions,
    memory: usize,
) -> (Arc<Limits>, Traffic) {
    let statistics = Statistics::new(server.peers.clone(), &mut server.metrics);
    let around = Surroundings {
        mirror: server.mirror.clone(),
        storage_quotas: quotas.clone(),
        servers: server.servers.clone(),
        peers: server.peers.clone(),
        documents: documents.clone(),
        statistics: statistics.clone(),
        owner_wait: options.owner_wait,
        memory,
    };
    let (limits, traffic) = (Limits::new(around, &mut server.metrics), Traffic::new(statistics.clone()));
    let (servers, watched) = (server.servers.clone(), limits.clone());
    server.views.push(limits.view());
    server.alerts.push(Box::new(move || watched.alerts()));
    server.task(|stop| statistics.run(stop));
    server.task(|stop| servers.before_leaving(limits.clone().run(stop)));
    floodwall_api::traffic::mount(&mut server.doors, limits.clone(), traffic.clone());
    (limits, traffic)
}
