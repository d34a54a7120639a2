//! Wires storage quotas.

use std::sync::Arc;

use floodwall_quotas::Quotas;

use crate::serve::Assembly;

pub(crate) fn add(server: &mut Assembly, memory: usize) -> Arc<Quotas> {
    let quotas = Quotas::new(server.mirror.clone(), server.audit.clone(), memory as u64, &mut server.metrics);
    server.views.push(quotas.view());
    let watched = quotas.clone();
    server.alerts.push(Box::new(move || watched.alerts()));
    floodwall_api::quotas::mount(&mut server.doors, quotas.clone());
    quotas
}
