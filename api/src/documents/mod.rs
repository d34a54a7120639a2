//! Switches, rules, config files and plans.

mod by_kind;
mod every_kind;
mod grpc;
mod operations;
mod request;
mod slashes;

use std::sync::Arc;

use floodwall_switches::{Documents, Kind};

use crate::{Doors, Holds};

/// What the routes of one kind share.
struct Routes {
    documents: Arc<Documents>,
    holds: Holds,
    kind: Kind,
}

/// Mounts the handlers.
pub fn mount(doors: &mut Doors, documents: Arc<Documents>) {
    for kind in Kind::ALL {
        let state = Arc::new(Routes { documents: documents.clone(), holds: doors.holds(), kind });
        let routes = by_kind::routes(kind).merge(every_kind::routes(kind)).with_state(state);
        doors.rest(if kind == Kind::Config { slashes::allow(routes) } else { routes });
    }
    doors.rest(operations::file_routes().with_state(documents.clone()));
    grpc::mount(doors, documents);
}
