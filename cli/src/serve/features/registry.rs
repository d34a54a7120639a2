//! Wires the registry.

use std::sync::Arc;

use floodwall_api::registry::{mount, prober};
use floodwall_quotas::Quotas;
use floodwall_registry::Registry;

use crate::serve::{Assembly, resources};

pub(crate) fn add(server: &mut Assembly, quotas: &Arc<Quotas>) -> Arc<Registry> {
    let (mirror, audit) = (server.mirror.clone(), server.audit.clone());
    let registry =
        Registry::new(mirror, audit, server.servers.clone(), server.peers.clone(), quotas.clone(), &mut server.metrics);
    server.views.push(registry.view());
    let alerting = registry.clone();
    server.alerts.push(Box::new(move || alerting.alerts()));
    server.task(|stop| registry.clone().run(prober(resources::most_probes()), stop));
    mount(&mut server.doors, registry.clone());
    registry
}
