//! Limits, deny lists and switches for gateways: nginx and Traefik over HTTP, and Envoy over gRPC.
//!
//! Gateways let traffic through when a check fails, so nothing that an end user can send may make one fail.

mod client;
mod envoy;
mod http;

use std::sync::Arc;

use floodwall_access::Caller;
use floodwall_api::Doors;
use floodwall_limits::{Check, Limits};
use floodwall_model::{DocumentName, Namespace, Problem};
use floodwall_switches::Documents;

/// The most resources or descriptors in one call.
const MOST_CHECKS: usize = 64;

/// Mounts `/api/v1/gateway/check` and Envoy's rate limit service.
pub fn mount(doors: &mut Doors, limits: Arc<Limits>, documents: Arc<Documents>) {
    let gateway = Arc::new(Gateway { limits, documents });
    http::mount(doors, gateway.clone());
    envoy::mount(doors, gateway);
}

struct Gateway {
    limits: Arc<Limits>,
    documents: Arc<Documents>,
}

impl Gateway {
    /// `check`, marked for refusal if `switch` is degraded. A partly degraded one goes by the check's key.
    fn under_switch<'a>(
        &self,
        caller: &Caller,
        namespace: &Namespace,
        check: Check<'a>,
        switch: Option<&'a str>,
    ) -> Result<Check<'a>, Problem> {
        let Some(name) = switch else { return Ok(check) };
        let found = self.documents.evaluate(caller, namespace, &DocumentName::in_field("switch", name)?, check.key)?;
        Ok(Check { degraded_by: found.filter(|found| found.degraded).and(switch), ..check })
    }
}
