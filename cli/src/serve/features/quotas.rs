//! Wires storage quotas.

use std::sync::Arc;

use floodwall_quotas::Quotas;
use rustix::process::{Resource, getrlimit};

use crate::serve::Assembly;

pub(crate) fn add(server: &mut Assembly) -> Arc<Quotas> {
    let of_process = [Resource::Data, Resource::As].map(|resource| getrlimit(resource).current);
    let memory = of_process.into_iter().chain([floodwall_guard::memory_limit()]).flatten().min().unwrap_or(u64::MAX);
    let quotas = Quotas::new(server.mirror.clone(), server.audit.clone(), memory, &mut server.metrics);
    server.views.push(quotas.view());
    let watched = quotas.clone();
    server.alerts.push(Box::new(move || watched.alerts()));
    floodwall_api::quotas::mount(&mut server.doors, quotas.clone());
    quotas
}
