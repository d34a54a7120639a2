//! An instance of `shop` that answers HTTP and gRPC, and steady load to send it.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use axum::extract::Request;
use axum::middleware::{Next, from_fn};
use axum::response::IntoResponse;
use axum::routing::any;
use floodwall_client::balance::{Balancer, Channel, HttpService};
use floodwall_client::discovery::Announcement;
use http::StatusCode;
use http_body_util::{BodyExt, Full};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;
use tower::ServiceExt;

/// Long enough that a stop which did not wait for calls would break some.
const WORK: Duration = Duration::from_millis(5);

#[derive(Default)]
pub(super) struct Switches {
    pub(super) calls: AtomicUsize,
    /// Answers 503, or `UNAVAILABLE`.
    pub(super) broken: AtomicBool,
    pub(super) frozen: AtomicBool,
}

/// Dropping it breaks its connections, as a crash would.
pub(super) struct Backend {
    pub(super) address: SocketAddr,
    pub(super) switches: Arc<Switches>,
    _task: AbortOnDropHandle<()>,
}

async fn serve(switches: Arc<Switches>, request: Request, next: Next) -> axum::response::Response {
    switches.calls.fetch_add(1, Relaxed);
    sleep(if switches.frozen.load(Relaxed) { Duration::MAX } else { WORK }).await;
    match (switches.broken.load(Relaxed), request.uri().path().starts_with("/grpc.")) {
        (true, true) => tonic::Status::unavailable("broken").into_http(),
        (true, false) => StatusCode::SERVICE_UNAVAILABLE.into_response(),
        (false, _) => next.run(request).await,
    }
}

impl Backend {
    pub(super) async fn start() -> Self {
        let listener = TcpListener::bind(("127.0.0.1", floodwall_harness::free_port())).await.unwrap();
        let (address, switches) = (listener.local_addr().unwrap(), Arc::<Switches>::default());
        let shared = switches.clone();
        let router = tonic::service::Routes::new(tonic_health::server::health_reporter().1)
            .into_axum_router()
            .route("/echo", any(async |body: String| body))
            .layer(from_fn(move |request, next| serve(shared.clone(), request, next)));
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((socket, _)) = listener.accept().await {
                socket.set_nodelay(true).unwrap();
                let (socket, service) = (TokioIo::new(socket), TowerToHyperService::new(router.clone()));
                connections
                    .spawn(async { auto::Builder::new(TokioExecutor::new()).serve_connection(socket, service).await });
            }
        });
        Self { address, switches, _task: AbortOnDropHandle::new(task) }
    }

    pub(super) fn announcement(&self) -> Announcement {
        Announcement::new("shop", self.address).ttl(super::TTL)
    }

    pub(super) fn calls(&self) -> usize {
        self.switches.calls.load(Relaxed)
    }
}

/// Posts a body, and expects it back.
pub(super) async fn post(http: &HttpService) -> Result<(), String> {
    let request = http::Request::post("/echo").body(Full::from("an order")).unwrap();
    let (head, body) = http.clone().oneshot(request).await.map_err(|error| error.to_string())?.into_parts();
    let body = body.collect().await.map_err(|error| error.to_string())?.to_bytes();
    if body == "an order" { Ok(()) } else { Err(format!("{}: {body:?}", head.status)) }
}

pub(super) async fn check(channel: &Channel) -> Result<(), tonic::Status> {
    HealthClient::new(channel.clone()).check(HealthCheckRequest::default()).await.map(drop)
}

/// Calls over HTTP and gRPC without pause.
pub(super) struct Load {
    stop: Arc<AtomicBool>,
    callers: JoinSet<Vec<Result<(), String>>>,
}

impl Load {
    pub(super) fn start(balancer: &Balancer) -> Self {
        let (stop, mut callers) = (Arc::<AtomicBool>::default(), JoinSet::new());
        let (http, channel) = (balancer.http(), balancer.channel());
        for _ in 0..3 {
            let (stop, http, channel) = (stop.clone(), http.clone(), channel.clone());
            callers.spawn(async move {
                let mut results = Vec::new();
                while !stop.load(Relaxed) {
                    results.extend([post(&http).await, check(&channel).await.map_err(|status| status.to_string())]);
                    // Calls that fail at once never yield, which would hang the test instead of failing it.
                    tokio::task::yield_now().await;
                }
                results
            });
        }
        Self { stop, callers }
    }

    pub(super) async fn assert_none_failed(self) {
        self.stop.store(true, Relaxed);
        let results = self.callers.join_all().await.concat();
        let failures: Vec<_> = results.iter().filter_map(|result| result.as_ref().err()).collect();
        println!("{} calls, {} failed", results.len(), failures.len());
        assert!(!results.is_empty() && failures.is_empty(), "{:?}", &failures[..failures.len().min(5)]);
    }
}
