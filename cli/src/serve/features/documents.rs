//! Wires switches, configs and rules.

use std::sync::Arc;

use floodwall_quotas::Quotas;
use floodwall_switches::Documents;

use crate::serve::Assembly;

pub(crate) fn add(server: &mut Assembly, quotas: &Arc<Quotas>) -> Arc<Documents> {
    let documents = Documents::new(
        server.mirror.clone(),
        server.audit.clone(),
        server.peers.clone(),
        quotas.clone(),
        &mut server.metrics,
    );
    server.views.push(documents.view());
    let (alerting, servers) = (documents.clone(), server.servers.clone());
    server.alerts.push(Box::new(move || alerting.alerts()));
    server.task(|stop| documents.clone().run(servers, stop));
    floodwall_api::documents::mount(&mut server.doors, documents.clone());
    documents
}
