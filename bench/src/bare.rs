//! The floor for any server here: axum and tonic handlers that do nothing but reply.

use std::rc::Rc;
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::Router;
use axum::extract::Path;
use axum::routing::any;
use axum::serve::ListenerExt;
use bytes::Bytes;
use floodwall_harness::{Process, free_port};
use floodwall_proto::Outgoing;
use floodwall_proto::v1::peer_server::{Peer, PeerServer};
use floodwall_proto::v1::{PeerAnswer, PeerQuestion};
use tokio::net::TcpListener;
use tonic::transport::server::TcpIncoming;
use tonic::{Request, Response, Status};

use crate::load::{Shape, Workload};
use crate::report::Role;
use crate::side::Side;
use crate::stage::on_server_core;

fn filler(length: usize) -> Bytes {
    static FILLER: LazyLock<Vec<u8>> = LazyLock::new(|| vec![b'x'; 4 << 20]);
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
        .route(
            "/bytes/{length}/{*rest}",
            any(async |Path((length, _)): Path<(usize, String)>, _: Bytes| filler(length)),
        )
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

    /// The side that gets calls of the shape of `real`'s, which must have had its turn.
    pub(crate) fn beside(&self, name: &str, real: Rc<Workload>) -> Side<'_> {
        Side::new(name, Role::Bare, async move |turn: Duration| {
            let workload = self.imitation(real.shape().context("no bare handler takes such calls")?)?;
            // It has no state and does no writes, so half a turn is as steady.
            workload.measure(&[&self.process], turn / 2).await
        })
    }

    fn imitation(&self, shape: &Shape) -> Result<Workload> {
        Ok(match *shape {
            Shape::Http { ref request, reply_bytes } => {
                let mut request = (**request).clone();
                *request.uri_mut() = format!("/bytes/{reply_bytes}{}", request.uri()).parse()?;
                Workload::http(&self.url, move |_| request.clone(), move |body| body.len() == reply_bytes)
            }
            Shape::Grpc { request_bytes, reply_bytes } => Workload::grpc(
                &self.grpc_url,
                "/floodwall.v1.Peer/Ask",
                move |_| PeerQuestion { topic: reply_bytes.to_string(), body: filler(request_bytes) },
                move |answer: &PeerAnswer| answer.body.len() == reply_bytes,
            ),
        })
    }
}
