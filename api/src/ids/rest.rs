//! IDs, generators and clock reports over REST.

use std::sync::Arc;

use axum::body::{Body, HttpBody};
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use chrono::{DateTime, Utc};
use floodwall_access::Reason;
use floodwall_idgen::{ClockReport, DEFAULT_GENERATOR, Decoded, Generator, LayoutSpec, Machines, as_text};
use floodwall_model::Problem;
use floodwall_model::{Name, NodeName};
use http::StatusCode;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::Ids;
use crate::Doors;
use crate::rest::{Authenticated, Encoded, Items, Json, Path, Query, Reply};

pub(super) fn mount(doors: &mut Doors, ids: Arc<Ids>) {
    let routes = OpenApiRouter::new()
        .routes(routes!(next_ids))
        .routes(routes!(decode_id))
        .routes(routes!(list_generators))
        .routes(routes!(create_generator, read_generator))
        .routes(routes!(read_id_range))
        .routes(routes!(list_machine_ids))
        .routes(routes!(list_clock_reports))
        .routes(routes!(clear_clock_report));
    doors.rest(routes.with_state(ids));
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct NextQuery {
    /// 1 by default, at most 100,000.
    count: Option<u32>,
    /// `default` unless given.
    generator: Option<Name>,
    /// Goes into each ID, if the layout has tag bits.
    tag: Option<u32>,
}

#[derive(ToSchema)]
struct IssuedIds {
    /// In rising order.
    #[schema(value_type = Vec<String>)]
    ids: Vec<i64>,
}

impl IntoResponse for IssuedIds {
    fn into_response(self) -> Response {
        Encoded(super::quoted::list(&self.ids).into()).into_response()
    }
}

/// Issues IDs.
#[utoipa::path(post, path = "/ids", tag = "ids", params(NextQuery), responses((status = 200, body = IssuedIds)))]
async fn next_ids(
    State(ids): State<Arc<Ids>>,
    Authenticated(caller): Authenticated,
    Query(query): Query<NextQuery>,
    body: Body,
) -> Reply<IssuedIds> {
    // Some clients cannot send a POST with less than `{}` or `null`.
    if body.size_hint().lower() > 4 {
        return Err(
            Problem::invalid("body", "this call takes none; put `count` in the query, as in /ids?count=3").into()
        );
    }
    let generator = query.generator.as_deref().unwrap_or(DEFAULT_GENERATOR);
    Ok(IssuedIds { ids: ids.next(&caller, generator, query.count.unwrap_or(1), query.tag.unwrap_or(0)).await? })
}

#[derive(Deserialize, IntoParams)]
struct IdPath {
    #[serde(with = "as_text")]
    #[param(value_type = String)]
    id: i64,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct OfGenerator {
    /// `default` unless given.
    generator: Option<Name>,
}

/// Takes an ID apart.
#[utoipa::path(get, path = "/ids/{id}", tag = "ids", params(IdPath, OfGenerator), responses((status = 200, body = Decoded)))]
async fn decode_id(
    State(ids): State<Arc<Ids>>,
    Authenticated(caller): Authenticated,
    Path(path): Path<IdPath>,
    Query(query): Query<OfGenerator>,
) -> Reply<Json<Decoded>> {
    Ok(Json(ids.decode(&caller, query.generator.as_deref().unwrap_or(DEFAULT_GENERATOR), path.id).await?))
}

#[derive(Deserialize, IntoParams)]
struct GeneratorPath {
    name: Name,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Why {
    /// Goes into the audit trail.
    reason: Option<Reason>,
}

/// Lists generators.
#[utoipa::path(get, path = "/generators", tag = "ids", responses((status = 200, body = Items<Generator>)))]
async fn list_generators(
    State(ids): State<Arc<Ids>>,
    Authenticated(caller): Authenticated,
) -> Reply<Json<Items<Generator>>> {
    Ok(Json(ids.generators(&caller)?.into()))
}

/// Makes a generator. Its layout can never change, so another one under the same name gets 409.
#[utoipa::path(
    put, path = "/generators/{name}", tag = "ids", params(GeneratorPath, Why), request_body = LayoutSpec,
    responses((status = 201, body = Generator), (status = 200, description = "It exists already", body = Generator)),
)]
async fn create_generator(
    State(ids): State<Arc<Ids>>,
    Authenticated(caller): Authenticated,
    Path(path): Path<GeneratorPath>,
    Query(why): Query<Why>,
    Json(spec): Json<LayoutSpec>,
) -> Reply<(StatusCode, Json<Generator>)> {
    let is_new = ids.create_generator(&caller, &path.name, &spec, why.reason).await?;
    Ok((if is_new { StatusCode::CREATED } else { StatusCode::OK }, Json(ids.generator(&caller, &path.name).await?)))
}

/// Reads a generator's layout, last date and peak rate.
#[utoipa::path(get, path = "/generators/{name}", tag = "ids", params(GeneratorPath), responses((status = 200, body = Generator)))]
async fn read_generator(
    State(ids): State<Arc<Ids>>,
    Authenticated(caller): Authenticated,
    Path(path): Path<GeneratorPath>,
) -> Reply<Json<Generator>> {
    Ok(Json(ids.generator(&caller, &path.name).await?))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Period {
    /// The first time, in RFC 3339.
    #[serde(deserialize_with = "floodwall_model::json::time")]
    from: DateTime<Utc>,
    /// The last time, which is included.
    #[serde(deserialize_with = "floodwall_model::json::time")]
    to: DateTime<Utc>,
}

#[derive(Serialize, ToSchema)]
struct IdRange {
    #[serde(with = "as_text")]
    #[schema(value_type = String)]
    first: i64,
    #[serde(with = "as_text")]
    #[schema(value_type = String)]
    last: i64,
}

/// Gives the first and last possible ID of a time range.
#[utoipa::path(get, path = "/generators/{name}/range", tag = "ids", params(GeneratorPath, Period), responses((status = 200, body = IdRange)))]
async fn read_id_range(
    State(ids): State<Arc<Ids>>,
    Authenticated(caller): Authenticated,
    Path(path): Path<GeneratorPath>,
    Query(period): Query<Period>,
) -> Reply<Json<IdRange>> {
    let (first, last) = ids.range(&caller, &path.name, period.from, period.to).await?.into_inner();
    Ok(Json(IdRange { first, last }))
}

/// Shows who holds which machine ID, and how many are free.
#[utoipa::path(get, path = "/generators/{name}/machines", tag = "ids", params(GeneratorPath), responses((status = 200, body = Machines)))]
async fn list_machine_ids(
    State(ids): State<Arc<Ids>>,
    Authenticated(caller): Authenticated,
    Path(path): Path<GeneratorPath>,
) -> Reply<Json<Machines>> {
    Ok(Json(ids.machines(&caller, &path.name).await?))
}

/// Lists the time that each issuing node last reported, the latest first.
#[utoipa::path(get, path = "/clock-reports", tag = "ids", responses((status = 200, body = Items<ClockReport>)))]
async fn list_clock_reports(
    State(ids): State<Arc<Ids>>,
    Authenticated(caller): Authenticated,
) -> Reply<Json<Items<ClockReport>>> {
    Ok(Json(ids.clock_reports(&caller)?.into()))
}

#[derive(Deserialize, IntoParams)]
struct NodePath {
    node: NodeName,
}

/// Clears a wrong report, so that its node may issue again.
#[utoipa::path(delete, path = "/clock-reports/{node}", tag = "ids", params(NodePath, Why), responses((status = 204)))]
async fn clear_clock_report(
    State(ids): State<Arc<Ids>>,
    Authenticated(caller): Authenticated,
    Path(path): Path<NodePath>,
    Query(why): Query<Why>,
) -> Reply<StatusCode> {
    ids.clear_clock_report(&caller, &path.node, why.reason).await?;
    Ok(StatusCode::NO_CONTENT)
}
