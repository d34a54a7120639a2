//! Compiles protobuf files into tonic services without `protoc`, for use in build scripts.

use std::error::Error;
use std::path::{Path, PathBuf};

use proc_macro2::TokenStream;
use prost::Message;

/// One code generation run, which writes into `OUT_DIR`.
#[derive(Clone, Default)]
pub struct Codegen {
    build_server: bool,
    reply_wrapper: Option<&'static str>,
}

impl Codegen {
    /// Whether to generate servers as well as clients.
    pub fn build_server(self, build_server: bool) -> Self {
        Self { build_server, ..self }
    }

    /// Makes servers reply with `wrapper<M>` in place of each message `M`.
    pub fn wrap_replies(self, wrapper: &'static str) -> Self {
        Self { reply_wrapper: Some(wrapper), ..self }
    }

    /// Writes a Rust file for each package, and `descriptors.bin` for server reflection.
    pub fn compile_protos<P: AsRef<Path>>(self, files: &[P], includes: &[P]) -> Result<(), Box<dyn Error>> {
        let descriptors = protox::compile(files, includes)?;
        let out_dir = PathBuf::from(std::env::var("OUT_DIR")?);
        std::fs::write(out_dir.join("descriptors.bin"), descriptors.encode_to_vec())?;
        let mut config = prost_build::Config::new();
        config.bytes([".floodwall"]).btree_map([".floodwall"]).service_generator(Box::new(self));
        Ok(config.compile_fds(descriptors)?)
    }
}

impl prost_build::ServiceGenerator for Codegen {
    fn generate(&mut self, service: prost_build::Service, code: &mut String) {
        let mut builder = tonic_build::CodeGenBuilder::new();
        builder.build_transport(false);
        code.push_str(&builder.generate_client(&Service::new(&service, None), "super").to_string());
        if self.build_server {
            code.push_str(&builder.generate_server(&Service::new(&service, self.reply_wrapper), "super").to_string());
        }
    }
}

struct Service<'a> {
    source: &'a prost_build::Service,
    methods: Vec<Method<'a>>,
}

impl<'a> Service<'a> {
    fn new(source: &'a prost_build::Service, reply_wrapper: Option<&'static str>) -> Self {
        Self { source, methods: source.methods.iter().map(|source| Method { source, reply_wrapper }).collect() }
    }
}

impl<'a> tonic_build::Service for Service<'a> {
    type Comment = String;
    type Method = Method<'a>;

    fn name(&self) -> &str {
        &self.source.name
    }
    fn package(&self) -> &str {
        &self.source.package
    }
    // The name on the wire: etcd's service is `Kv` in Rust, but `KV` here.
    fn identifier(&self) -> &str {
        &self.source.proto_name
    }
    fn methods(&self) -> &[Method<'a>] {
        &self.methods
    }
    fn comment(&self) -> &[String] {
        &self.source.comments.leading
    }
}

struct Method<'a> {
    source: &'a prost_build::Method,
    reply_wrapper: Option<&'static str>,
}

impl tonic_build::Method for Method<'_> {
    type Comment = String;

    fn name(&self) -> &str {
        &self.source.name
    }
    fn identifier(&self) -> &str {
        &self.source.proto_name
    }
    fn codec_path(&self) -> &str {
        "tonic_prost::ProstCodec"
    }
    fn client_streaming(&self) -> bool {
        self.source.client_streaming
    }
    fn server_streaming(&self) -> bool {
        self.source.server_streaming
    }
    fn comment(&self) -> &[String] {
        &self.source.comments.leading
    }
    fn request_response_name(&self, module: &str, _well_known_types: bool) -> (TokenStream, TokenStream) {
        let request = format!("{module}::{}", self.source.input_type);
        let mut reply = format!("{module}::{}", self.source.output_type);
        if let Some(wrapper) = self.reply_wrapper {
            reply = format!("{wrapper}<{reply}>");
        }
        let tokens = |path: String| path.parse().expect("prost names messages with valid Rust paths");
        (tokens(request), tokens(reply))
    }
}
