//! Wires stock.

use std::sync::Arc;

use floodwall_limits::stock::Stocks;
use floodwall_quotas::Quotas;

use crate::serve::Assembly;

pub(crate) fn add(server: &mut Assembly, quotas: &Arc<Quotas>) -> Arc<Stocks> {
    let Assembly { mirror, audit, servers, peers, metrics, .. } = server;
    let stocks = Stocks::new(mirror.clone(), audit.clone(), servers.clone(), peers.clone(), quotas.clone(), metrics);
    server.views.push(stocks.view());
    let watched = stocks.clone();
    server.alerts.push(Box::new(move || watched.alerts()));
    server.task(|stop| stocks.clone().run(stop));
    floodwall_api::stock::mount(&mut server.doors, stocks.clone());
    stocks
}
