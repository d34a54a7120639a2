//! Floodwall's gRPC package, `floodwall.v1`, and the headers that its calls carry.

mod client_info;
mod document_kind;
pub mod headers;
pub mod ids;
mod instance;
mod limits;
mod outgoing;
mod traffic;

pub use outgoing::Outgoing;

/// The generated messages, clients and servers.
#[expect(missing_docs, clippy::allow_attributes, reason = "generated code")]
pub mod v1 {
    include!(concat!(env!("OUT_DIR"), "/floodwall.v1.rs"));
}

/// The package's file descriptors, for server reflection.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));
