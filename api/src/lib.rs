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
mod holds;
pub mod ids;
pub mod registry;
mod rest;
pub mod stock;
pub mod traffic;

pub use doors::Doors;
pub use front::{Front, Port, Tls};
pub use holds::Holds;
pub use rest::status_of;
