//! The floor for any server here: axum and tonic handlers that do nothing but reply.

use anyhow::{Result, ensure};
use axum::Router;
use axum::extract::Path;
use axum::routing::any;
use axum::serve::ListenerExt;
use bytes::Bytes;
use floodwall_harness::{Process, free_port};
use floodwall_proto::Outgoing;
use floodwall_proto::v1::peer_client::PeerClient;
use floodwall_proto::v1::peer_server::{Peer, PeerServer};
use floodwall_proto::v1::{PeerAnswer, PeerQuestion};
use http::Method;
use tokio::net::TcpListener;
use tonic::transport::server::TcpIncoming;
use tonic::{Request, Response, Status};

use crate::load::{self, Workload};
use crate::stage::{Side, on_server_core};

static FILLER: [u8; 1 << 20] = [b'x'; 1 << 20];

fn filler(length: usize) -> Bytes {
    Bytes::from_static(&FILLER[..length.min(FILLER.len())])
}

/// Any service with a text in and bytes out will do. The text is the length to reply with.
struct Filler;

#[tonic::async_trait]
impl Peer for Filler {
    async fn ask(&self, request: Request<PeerQuestion>) -> Result<Response<Outgoing<PeerAnswer>>, Status> {
        Ok(Response::new(PeerAnswer { body: filler(request.get_ref().topic.parse().unwrap_or(0)) }.into()))
    }
}

/// Serves HTTP on `port`, and gRPC on a port that `/grpc` tells.
pub(crate) async fn serve(port: u16) -> Result<()> {
    let grpc = TcpIncoming::from(TcpListener::bind("127.0.0.1:0").await?).with_nodelay(Some(true));
    let grpc_url = format!("http://{}", grpc.local_addr()?);
    tokio::spawn(tonic::transport::Server::builder().serve_with_incoming(PeerServer::new(Filler), grpc));
    let routes = Router::new()
        .route("/bytes/{length}", any(async |Path(length): Path<usize>| filler(length)))
        .route("/grpc", any(async move || grpc_url));
    let http = TcpListener::bind(("127.0.0.1", port)).await?.tap_io(|socket| drop(socket.set_nodelay(true)));
    Ok(axum::serve(http, routes).await?)
}

/// The bare handlers, in a process of their own.
pub(crate) struct Bare {
    pub(crate) process: Process,
    pub(crate) url: String,
    pub(crate) grpc_url: String,
}

impl Bare {
    pub(crate) async fn start() -> Result<Self> {
        let port = free_port();
        let mut command = on_server_core(std::env::current_exe()?);
        command.args(["--bare", &port.to_string()]);
        let (mut process, url) = (Process::spawn(command), format!("http://127.0.0.1:{port}"));
        process.wait_for_http(&format!("{url}/grpc")).await;
        let grpc_url = floodwall_harness::Rest::anonymous(&url).get("//grpc").await.text();
        Ok(Self { process, url, grpc_url })
    }

    /// An axum handler that replies with `length` bytes.
    pub(crate) fn axum(&self, length: usize) -> Side<'_> {
        let path = format!("/bytes/{length}");
        let workload =
            Workload::http(&self.url, move |_| load::request(Method::GET, &path, ""), move |body| body.len() == length);
        Side::new("bare axum", &self.process, workload)
    }

    /// A tonic handler that replies with `length` bytes.
    pub(crate) fn tonic(&self, length: usize) -> Side<'_> {
        let workload = Workload::grpc(&self.grpc_url, async move |channel, _| {
            let question = load::with_token(PeerQuestion { topic: length.to_string(), body: Bytes::new() });
            ensure!(PeerClient::new(channel).ask(question).await?.get_ref().body.len() == length, "a wrong reply");
            Ok(())
        });
        Side::new("bare tonic", &self.process, workload)
    }
}
