//! Wires other systems' protocols.

use std::sync::Arc;

use floodwall_bridges::{consul, gateway, ofrep, prometheus};
use floodwall_limits::Limits;
use floodwall_registry::Registry;
use floodwall_switches::Documents;

use crate::serve::Assembly;

pub(crate) fn add(server: &mut Assembly, registry: &Arc<Registry>, documents: &Arc<Documents>, limits: &Arc<Limits>) {
    consul::mount(&mut server.doors, registry.clone(), documents.clone(), server.servers.clone());
    gateway::mount(&mut server.doors, limits.clone(), documents.clone());
    ofrep::mount(&mut server.doors, documents.clone());
    prometheus::mount(&mut server.doors, registry.clone());
}
