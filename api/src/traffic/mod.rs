//! Limit checks and call statistics.

mod check;
mod grpc;
mod limits;
mod statistics;

use std::sync::Arc;

use floodwall_limits::{Limits, Traffic};

use crate::Doors;

/// Mounts the handlers.
pub fn mount(doors: &mut Doors, limits: Arc<Limits>, traffic: Traffic) {
    check::mount(doors, limits.clone());
    limits::mount(doors, limits.clone());
    statistics::mount(doors, traffic.clone());
    grpc::mount(doors, limits, traffic);
}
