//! Call statistics over REST.

use std::time::Duration;

use axum::extract::State;
use floodwall_fleet::{Overview, Timeline};
use floodwall_limits::Traffic;
use floodwall_model::{Name, Namespace};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::Doors;
use crate::rest::{Authenticated, Json, Path, Query, Reply};

const USUAL_WINDOW: Duration = Duration::from_secs(60);

pub(super) fn mount(doors: &mut Doors, traffic: Traffic) {
    doors.rest(OpenApiRouter::new().routes(routes!(list_traffic)).routes(routes!(read_traffic)).with_state(traffic));
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct OverviewQuery {
    /// `default` unless given.
    #[serde(default)]
    namespace: Namespace,
    /// How far back to look: 1m by default, 15m at most. One over a minute is widened to start on a whole minute.
    #[serde(default, with = "floodwall_model::duration")]
    #[param(value_type = Option<String>)]
    window: Option<Duration>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct TimelineQuery {
    /// `default` unless given.
    #[serde(default)]
    namespace: Namespace,
    /// How far back to look: 1m by default, 15m at most.
    #[serde(default, with = "floodwall_model::duration")]
    #[param(value_type = Option<String>)]
    window: Option<Duration>,
    /// The length of each point; 1s by default.
    #[serde(default, with = "floodwall_model::duration")]
    #[param(value_type = Option<String>)]
    step: Option<Duration>,
}

#[derive(Deserialize, IntoParams)]
struct ResourcePath {
    resource: Name,
}

/// Lists each resource's calls, summed over the fleet.
#[utoipa::path(get, path = "/traffic", tag = "traffic", params(OverviewQuery), responses((status = 200, body = Overview)))]
async fn list_traffic(
    State(traffic): State<Traffic>,
    Authenticated(caller): Authenticated,
    Query(query): Query<OverviewQuery>,
) -> Reply<Json<Overview>> {
    Ok(Json(traffic.overview(&caller, &query.namespace, query.window.unwrap_or(USUAL_WINDOW)).await?))
}

/// Reads one resource's calls over time.
#[utoipa::path(get, path = "/traffic/{resource}", tag = "traffic", params(ResourcePath, TimelineQuery), responses((status = 200, body = Timeline)))]
async fn read_traffic(
    State(traffic): State<Traffic>,
    Authenticated(caller): Authenticated,
    Path(path): Path<ResourcePath>,
    Query(query): Query<TimelineQuery>,
) -> Reply<Json<Timeline>> {
    let (window, step) = (query.window.unwrap_or(USUAL_WINDOW), query.step.unwrap_or(Duration::from_secs(1)));
    Ok(Json(traffic.timeline(&caller, &query.namespace, &path.resource, window, step).await?))
}
