//! Wires limit checks and call statistics.

use std::sync::Arc;

use floodwall_fleet::Statistics;
use floodwall_limits::{Limits, Traffic};
use floodwall_switches::Documents;

use crate::serve::Assembly;

pub(crate) fn add(server: &mut Assembly, documents: &Arc<Documents>) -> (Arc<Limits>, Traffic) {
    let statistics = Statistics::new(server.peers.clone(), &mut server.metrics);
    let (limits, traffic) = (Limits::new(documents.clone(), statistics.clone()), Traffic::new(statistics.clone()));
    server.task(|stop| statistics.run(stop));
    server.task(|stop| limits.clone().run(stop));
    floodwall_api::traffic::mount(&mut server.doors, limits.clone(), traffic.clone());
    (limits, traffic)
}
