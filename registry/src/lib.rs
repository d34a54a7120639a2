//! Floodwall's service registry: instances, their liveness, the eviction guard, and pushed changes.
//!
//! Every read is served from memory, and what it shows depends on stored keys alone, so all servers agree.
//! Each operation of [`Registry`] checks its caller's permission itself.

mod callers;
mod catalog;
mod discovery;
mod durable;
mod eviction;
mod heartbeat;
mod lifecycle;
mod listing;
mod metrics;
mod path;
mod probe;
mod registration;
mod room;
mod sessions;
mod state;
mod steering;
mod stored;
#[cfg(test)]
mod tests;
mod watch;

pub use callers::{Callers, Confirmations, ServiceCaller};
pub use discovery::Instances;
pub use heartbeat::Beat;
pub use listing::{Check, Listed, Listing, ServiceList, ServiceSummary, Update};
pub use path::{InstancePath, ServicePath};
pub use probe::{Probe, Prober, Protocol, permit_probe};
pub use registration::{Durable, DurableRegistration, Registered, Registration};
pub use room::Registry;
pub use sessions::Claim;
pub use steering::Steering;
pub use stored::{CheckStatus, Hold, HoldScope, Verdict};
pub use watch::{Push, Watcher};
