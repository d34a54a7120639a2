//! Floodwall's gRPC package, `floodwall.v1`, and the headers that its calls carry.

mod client_info;
#[cfg(feature = "documents")]
mod document_kind;
pub mod headers;
#[cfg(feature = "ids")]
pub mod ids;
#[cfg(feature = "registry")]
mod instance;
#[cfg(feature = "traffic")]
mod limits;
#[cfg(feature = "server")]
mod outgoing;
#[cfg(feature = "traffic")]
mod traffic;

#[cfg(feature = "server")]
pub use outgoing::Outgoing;

/// The generated messages, clients and servers.
#[expect(missing_docs, reason = "generated code")]
#[cfg_attr(feature = "server", expect(clippy::allow_attributes, reason = "generated code"))]
pub mod v1 {
    include!(concat!(env!("OUT_DIR"), "/floodwall.v1.rs"));
}

/// The package's file descriptors, for server reflection.
#[cfg(feature = "server")]
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));
