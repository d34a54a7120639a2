//! Health, readiness and metrics, for the machines that watch this server.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::response::IntoResponse;
use axum::routing::get;
use floodwall_access::Role;
use floodwall_model::{Problem, ProblemKind};
use http::header;
use prometheus_client::registry::Registry;

use crate::Doors;
use crate::rest::{Authenticated, Reply};

pub(crate) fn mount_probes(doors: &mut Doors, metrics: Registry) {
    // Calls are served only between loading the state and stopping, and reads need no store. So a server
    // that answers at all is ready.
    let alive = get(async || "ok\n");
    let routes = Router::new().route("/healthz", alive.clone()).route("/readyz", alive).route("/metrics", get(scrape));
    doors.unversioned(routes.with_state(Arc::new(metrics)));
}

async fn scrape(
    State(metrics): State<Arc<Registry>>,
    Authenticated(caller): Authenticated,
) -> Reply<impl IntoResponse> {
    // Labels name things in every namespace.
    caller.require_everywhere(Role::Viewer)?;
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &metrics)
        .map_err(|cause| Problem::new(ProblemKind::Internal, format!("cannot encode the metrics: {cause}")))?;
    Ok(([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text))
}
