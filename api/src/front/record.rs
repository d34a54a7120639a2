//! Each call's metrics and log line. Labels come from routes, never from what a caller sent.

use std::time::Instant;

use axum::Router;
use axum::extract::{MatchedPath, Request};
use axum::response::Response;
use floodwall_access::RequestId;
use floodwall_model::Problem;
use futures_util::TryFutureExt;
use http::{Method, Uri};
use parking_lot::Mutex;
use prometheus_client::encoding::EncodeLabelSet;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use tonic::Code;
use tower::Service;

use super::Door;

/// Why a REST call failed, left on its reply for the log.
#[derive(Clone)]
pub struct Cause(pub Problem);

/// Marks a 5xx reply that an operator has asked for, so that it is not logged as a fault.
#[derive(Clone, Copy)]
pub struct Deliberate;

pub(super) struct Call {
    pub(super) door: Door,
    pub(super) id: RequestId,
    pub(super) method: Method,
    pub(super) uri: Uri,
    pub(super) started: Instant,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, EncodeLabelSet)]
struct Labels {
    /// An HTTP method, or `gRPC`.
    method: &'static str,
    route: String,
    /// An HTTP status, or a gRPC code.
    status: u16,
}

pub(super) struct Recorder {
    seconds: Family<Labels, Histogram, fn() -> Histogram>,
    warnings: Mutex<Allowance>,
    pub(super) connections: Gauge,
    pub(super) refused_connections: Counter,
}

/// Allows ten a second.
struct Allowance {
    since: Instant,
    used: u32,
}

impl Allowance {
    fn allow(&mut self, now: Instant) -> bool {
        if now.duration_since(self.since).as_secs() > 0 {
            *self = Self { since: now, used: 0 };
        }
        self.used += 1;
        self.used <= 10
    }
}

/// Makes each reply carry the template of the route that gave it.
pub(super) fn name_routes(router: Router) -> Router {
    let layer = tower::layer::layer_fn(|route: axum::routing::Route| {
        tower::service_fn(move |request: Request| {
            let template = request.extensions().get::<MatchedPath>().cloned();
            route.clone().call(request).map_ok(|mut response| {
                response.extensions_mut().insert(template);
                response
            })
        })
    });
    router.layer(layer).with_state(())
}

impl Recorder {
    pub(super) fn new(metrics: &mut Registry) -> Self {
        let histogram: fn() -> Histogram = || Histogram::new(exponential_buckets(0.000_062_5, 4.0, 9));
        let seconds = Family::new_with_constructor(histogram);
        metrics.register("request_seconds", "Time to the start of each reply", seconds.clone());
        let (connections, refused_connections) = (Gauge::default(), Counter::default());
        metrics.register("connections", "Open connections", connections.clone());
        metrics.register(
            "refused_connections",
            "Connections closed to make way for others, at the limit",
            refused_connections.clone(),
        );
        Self {
            seconds,
            warnings: Mutex::new(Allowance { since: Instant::now(), used: 0 }),
            connections,
            refused_connections,
        }
    }

    pub(super) fn record(&self, call: &Call, admitted: bool, response: &Response) {
        let (labels, is_ours) =
            if call.door == Door::Grpc { grpc(call, admitted, response) } else { http(call, response) };
        let took = call.started.elapsed();
        self.seconds.get_or_create(&labels).observe(took.as_secs_f64());

        // The query stays out, since it may hold a secret.
        let (request_id, Labels { method, status, .. }, path) = (call.id, labels, call.uri.path());
        // In an outage every call fails alike; a line for each would bury the log and slow the server.
        if is_ours && self.warnings.lock().allow(call.started) {
            tracing::warn!(%request_id, method, path, status, cause = cause(response), "call failed");
        } else {
            tracing::debug!(%request_id, method, path, status, ?took, cause = cause(response), "call");
        }
    }
}

/// A gRPC call's labels, and whether it failed through no fault of the caller's.
fn grpc(call: &Call, admitted: bool, response: &Response) -> (Labels, bool) {
    // A call that fails at once has its status in the headers.
    let code =
        response.headers().get(tonic::Status::GRPC_STATUS).map_or(Code::Ok, |code| Code::from_bytes(code.as_bytes()));
    let route = if admitted && code != Code::Unimplemented { call.uri.path() } else { "other" };
    (
        Labels { method: "gRPC", route: route.into(), status: code as u16 },
        matches!(code, Code::Unavailable | Code::Internal),
    )
}

fn http(call: &Call, response: &Response) -> (Labels, bool) {
    let template = response.extensions().get::<Option<MatchedPath>>().and_then(Option::as_ref);
    let method =
        ["GET", "PUT", "POST", "DELETE", "PATCH"].into_iter().find(|known| call.method == *known).unwrap_or("other");
    let route = template.map_or("other", MatchedPath::as_str).into();
    let is_ours = response.status().is_server_error() && response.extensions().get::<Deliberate>().is_none();
    (Labels { method, route, status: response.status().as_u16() }, is_ours)
}

fn cause(response: &Response) -> Option<String> {
    let rest = response.extensions().get::<Cause>().map(|Cause(problem)| problem.detail.clone());
    rest.or_else(|| Some(tonic::Status::from_header_map(response.headers())?.message().to_owned()))
}
