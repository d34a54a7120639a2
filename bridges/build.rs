//! Compiles the part of Envoy's API that is served.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo:rerun-if-changed=proto");
    floodwall_codegen::Codegen::default()
        .build_server(true)
        .compile_protos(&["proto/envoy_ratelimit.proto"], &["proto"])
}
