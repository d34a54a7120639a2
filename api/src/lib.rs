//! Floodwall's gRPC and REST handlers, and the one port that serves them.
//!
//! Every call passes the [`Front`], which checks its token. Each feature has a folder here that mounts its
//! handlers on [`Doors`]; those only translate, and leave rules and permissions to the rooms.

pub mod access;
pub mod backup;
pub mod cluster;
pub mod documents;
mod doors;
mod front;
mod grpc;
mod health;
mod holds;
pub mod ids;
mod parts;
pub mod quotas;
pub mod registry;
mod rest;
pub mod stock;
pub mod traffic;

/// What the handlers of other systems' protocols are built from.
pub mod bridging {
    pub use crate::front::{Bridge, Deliberate, Origin, TokenPlace, charged, take_caller};
    pub use crate::grpc::status;
    pub use crate::parts::Parts;
    pub use crate::rest::{Authenticated, Encoded, Failure, Json, JsonParts, Path, RawBody, Reply, whole_seconds};
}

pub use doors::Doors;
pub use front::{Cause, Front, Port, SignedIn, Tls};
pub use holds::Holds;
pub use rest::{Tags, status_of};
