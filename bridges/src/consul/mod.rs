//! Consul's HTTP API. A namespace looks like one data centre with one agent, and its configs are the KV store.

mod agent;
mod call;
mod catalog;
mod cluster;
mod definition;
mod kv;
mod sentinel_view;
mod shapes;

use std::sync::Arc;

use axum::Router;
use axum::response::{IntoResponse, Response};
use floodwall_api::bridging::{Bridge, TokenPlace};
use floodwall_api::{Doors, Holds};
use floodwall_fleet::Servers;
use floodwall_model::{Problem, ProblemKind};
use floodwall_registry::Registry;
use floodwall_switches::Documents;
use http::{Method, StatusCode, Uri};

use self::sentinel_view::SentinelView;

const DATACENTER: &str = "dc1";

struct Consul {
    registry: Arc<Registry>,
    documents: Arc<Documents>,
    servers: Arc<Servers>,
    holds: Holds,
    sentinel: SentinelView,
}

type Rooms = axum::extract::State<Arc<Consul>>;

/// Mounts `/v1`.
pub fn mount(doors: &mut Doors, registry: Arc<Registry>, documents: Arc<Documents>, servers: Arc<Servers>) {
    let routes = [agent::routes(), catalog::routes(), cluster::routes(), kv::routes()]
        .into_iter()
        .fold(Router::new(), Router::merge)
        .fallback(not_served)
        .method_not_allowed_fallback(not_served)
        .with_state(Arc::new(Consul {
            registry,
            documents,
            servers,
            holds: doors.holds(),
            sentinel: SentinelView::new(),
        }));
    doors.bridge(Bridge {
        tokens: &[TokenPlace::Query("token"), TokenPlace::Header("x-consul-token"), TokenPlace::Bearer],
        failure: Some(failure),
        is_urgent,
        ..Bridge::new("/v1/", routes)
    });
}

fn failure(status: StatusCode, problem: &Problem) -> Response {
    match problem.kind {
        // To Consul's clients, 401 means that tokens are turned off.
        ProblemKind::Unauthenticated | ProblemKind::Forbidden => {
            (StatusCode::FORBIDDEN, format!("Permission denied: {}", problem.detail)).into_response()
        }
        _ => (status, problem.detail.clone()).into_response(),
    }
}

/// Every write is. Unlike our own clients, these do not register again when they are turned away.
fn is_urgent(method: &Method, _path: &str) -> bool {
    method != Method::GET
}

/// Not 404, which clients take for "there is no such thing" and pass over in silence.
async fn not_served(method: Method, uri: Uri) -> Response {
    let text = format!("Floodwall does not serve {method} {} of Consul's API", uri.path());
    (StatusCode::NOT_IMPLEMENTED, axum::Extension(floodwall_api::bridging::Deliberate), text).into_response()
}
