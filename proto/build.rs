//! Compiles the files of `floodwall.v1` that the crate's features ask for.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo:rerun-if-changed=floodwall");
    let files = [
        ("documents", cfg!(feature = "documents")),
        ("fleet", true),
        ("ids", cfg!(feature = "ids")),
        ("limits", cfg!(feature = "traffic")),
        ("registry", cfg!(feature = "registry")),
        ("stock", cfg!(feature = "stock")),
        ("traffic", cfg!(feature = "traffic")),
    ];
    let wanted = files.iter().filter(|(_, is_wanted)| *is_wanted);
    let paths: Vec<_> = wanted.map(|(name, _)| format!("floodwall/v1/{name}.proto")).collect();
    floodwall_codegen::Codegen::default()
        .build_server(cfg!(feature = "server"))
        .wrap_replies("crate::Outgoing")
        .compile_protos(&paths, &[".".into()])
}
