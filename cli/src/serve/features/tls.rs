//! Wires the reloading of the TLS certificate.

use std::sync::Arc;

use floodwall_api::Tls;
use floodwall_model::Alert;

use crate::serve::Assembly;

pub(crate) fn add(server: &mut Assembly, tls: Arc<Tls>) {
    server.task(|stop| tls.clone().run(stop));
    let node = server.servers.node().clone();
    server.alerts.push(Box::new(move || {
        let alert = |cause| Alert {
            kind: "certificate_unusable".into(),
            namespace: None,
            subject: node.to_string(),
            message: format!("Server {node} keeps its old TLS certificate: {cause}."),
        };
        tls.trouble().map(alert).into_iter().collect()
    }));
}
