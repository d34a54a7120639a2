//! The few types that all of Floodwall shares.

mod address;
mod alert;
mod client;
pub mod clock;
#[cfg(feature = "documents")]
pub mod documents;
pub mod duration;
mod instance;
pub mod json;
mod names;
pub mod pem;
mod problem;
mod revision;
mod share;
mod size;
mod trace;

pub use address::Address;
pub use alert::Alert;
pub use client::ClientInfo;
pub use instance::{Instance, InstanceFilter, InstanceState};
pub use names::{DocumentName, InstanceId, Name, Namespace, NodeName, ServiceName};
pub use problem::{Problem, ProblemKind};
pub use revision::Revision;
pub use share::share_of;
pub use size::Size;
pub use trace::TraceParent;

/// `BYTES` bytes from the operating system's secure generator, as hexadecimal text.
pub fn random_hex<const BYTES: usize>() -> String {
    let mut bytes = [0; BYTES];
    getrandom::fill(&mut bytes).expect("the operating system provides randomness");
    hex::encode(bytes)
}
