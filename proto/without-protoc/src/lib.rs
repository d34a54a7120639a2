//! The three calls that `etcd-client`'s build script makes of `tonic-prost-build`, served without `protoc`.

use floodwall_codegen::Codegen;

/// Starts a code generation run.
pub fn configure() -> Codegen {
    Codegen::default()
}
