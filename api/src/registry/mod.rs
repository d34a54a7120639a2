//! The service registry over gRPC and REST, and the prober that runs its health checks.

mod grpc;
mod instances;
mod prober;
mod services;
mod watch;
mod wire;

use std::sync::Arc;
use std::time::Duration;

use floodwall_access::Caller;
use floodwall_model::{Problem, Revision};
use floodwall_registry::{Confirmations, Registry, ServicePath};

pub use self::prober::prober;
use crate::holds::checked_wait;
use crate::{Doors, Holds};

/// What all the registry's handlers work with.
struct Door {
    registry: Arc<Registry>,
    holds: Holds,
}

/// Mounts the handlers.
pub fn mount(doors: &mut Doors, registry: Arc<Registry>) {
    let door = Arc::new(Door { registry, holds: doors.holds() });
    doors.rest(services::routes().merge(instances::routes()).with_state(door.clone()));
    doors.grpc(floodwall_proto::v1::registry_server::RegistryServer::from_arc(door));
}

impl Door {
    async fn await_callers(
        &self,
        caller: &Caller,
        service: &ServicePath,
        revision: Revision,
        wait: Duration,
    ) -> Result<Confirmations, Problem> {
        tokio::select! {
            confirmations = self.registry.await_callers(caller, service, revision, checked_wait(wait)?) => confirmations,
            why = self.holds.cut_off(caller) => Err(why),
        }
    }
}
