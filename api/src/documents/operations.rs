//! Drills, applying plans, and a namespace as one file.

use std::sync::Arc;

use axum::extract::{FromRequest, Request, State};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use floodwall_access::{Reason, holding};
use floodwall_model::{Namespace, json};
use floodwall_switches::{Bundle, Changes, Described, Documents, DrillRequest, PlanOutcome};
use http::header;
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::Routes;
use super::request::{Because, Call, Named, WriteQuery, written};
use crate::front::BodyCharge;
use crate::parts::Parts;
use crate::rest::{Authenticated, InNamespace, Json, JsonParts, Query, RawBody, Reply};

pub(super) fn drill_routes() -> OpenApiRouter<Arc<Routes>> {
    OpenApiRouter::new().routes(routes!(start_drill, end_drill))
}

pub(super) fn plan_routes() -> OpenApiRouter<Arc<Routes>> {
    OpenApiRouter::new().routes(routes!(apply_plan)).routes(routes!(undo_plan))
}

pub(super) fn file_routes() -> OpenApiRouter<Arc<Documents>> {
    OpenApiRouter::new().routes(routes!(export_documents)).routes(routes!(apply_documents))
}

/// Degrades a switch on a few clients for a short time. The switch's `drill` then says how it went.
#[utoipa::path(post, path = "/switches/{name}/drill", tag = "switches", params(Named, Because), request_body = Option<DrillRequest>, responses((status = 200, body = Described)))]
async fn start_drill(
    Call { routes, caller, address, query, .. }: Call<Because>,
    RawBody(body): RawBody<65536>,
) -> Reply<Response> {
    let request = if body.is_empty() { DrillRequest::default() } else { json::parse(&body)? };
    Ok(written(routes.documents.start_drill(&caller, &address, &request, query.reason.as_ref()).await?))
}

/// Ends a drill early.
#[utoipa::path(delete, path = "/switches/{name}/drill", tag = "switches", params(Named, Because), responses((status = 200, body = Described)))]
async fn end_drill(Call { routes, caller, address, query, .. }: Call<Because>) -> Reply<Response> {
    Ok(written(routes.documents.end_drill(&caller, &address, query.reason.as_ref()).await?))
}

/// Applies a plan in one transaction. `If-Match` names the plan's revision.
#[utoipa::path(post, path = "/plans/{name}/apply", tag = "plans", params(Named, WriteQuery), responses((status = 200, body = PlanOutcome)))]
async fn apply_plan(call: Call<WriteQuery>) -> Reply<Json<PlanOutcome>> {
    Ok(Json(call.routes.documents.apply_plan(&call.caller, &call.address, &call.options()?).await?))
}

/// Undoes a plan in one transaction. What has been edited since stays as it is.
#[utoipa::path(post, path = "/plans/{name}/undo", tag = "plans", params(Named, Because), responses((status = 200, body = PlanOutcome)))]
async fn undo_plan(Call { routes, caller, address, query, .. }: Call<Because>) -> Reply<Json<PlanOutcome>> {
    Ok(Json(routes.documents.undo_plan(&caller, &address, query.reason.as_ref()).await?))
}

/// Gives all live documents as YAML.
#[utoipa::path(get, path = "/export", tag = "files", params(InNamespace), responses((status = 200, content_type = "application/yaml")))]
async fn export_documents(
    State(documents): State<Arc<Documents>>,
    Authenticated(caller): Authenticated,
    Query(query): Query<InNamespace>,
) -> Reply<impl IntoResponse> {
    let (file, charges) = documents.export(&caller, &query.namespace)?;
    let headers = [(header::CONTENT_TYPE, "application/yaml"), (header::X_CONTENT_TYPE_OPTIONS, "nosniff")];
    Ok((headers, Parts::streamed(file, charges)))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct ApplyQuery {
    /// `default` unless given.
    #[serde(default)]
    namespace: Namespace,
    /// Why, for the history and the audit trail.
    reason: Option<Reason>,
    /// Only say what would change.
    #[serde(default)]
    dry_run: bool,
}

/// Writes the documents of an exported file that differ from the live ones.
#[utoipa::path(post, path = "/apply", tag = "files", params(ApplyQuery), request_body(content_type = "application/yaml"), responses((status = 200, body = Changes)))]
async fn apply_documents(
    State(documents): State<Arc<Documents>>,
    Authenticated(caller): Authenticated,
    Query(query): Query<ApplyQuery>,
    request: Request,
) -> Reply<JsonParts<Parts>> {
    caller.require(Documents::role_to_apply(query.dry_run), &query.namespace)?;
    let body_charge = request.extensions().get::<BodyCharge>().cloned();
    let RawBody(file) = RawBody::<{ Bundle::MAX_BYTES }>::from_request(request, &()).await?;
    // The thread that reads the file outlives a caller that leaves.
    let file = holding(file, body_charge);
    let (changes, mut charge) =
        documents.apply(&caller, &query.namespace, file, query.dry_run, query.reason.as_ref()).await?;
    let reply = Bytes::from(serde_json::to_vec(&changes).expect("it serialises without error").into_boxed_slice());
    charge.settle(reply.len());
    Ok(JsonParts(Parts::new(reply.len(), [reply].into_iter(), charge)))
}
