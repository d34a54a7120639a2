//! Compiles every file of `floodwall.v1`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo:rerun-if-changed=floodwall");
    let mut files =
        std::fs::read_dir("floodwall/v1")?.map(|file| Ok(file?.path())).collect::<std::io::Result<Vec<_>>>()?;
    files.sort();
    floodwall_codegen::Codegen::default()
        .build_server(true)
        .wrap_replies("crate::Outgoing")
        .compile_protos(&files, &[".".into()])
}
