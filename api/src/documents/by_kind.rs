//! The routes whose bodies differ by kind. They share their handling, and are apart for their descriptions.

use std::sync::Arc;

use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use floodwall_guard::Rule;
use floodwall_model::documents::MAX_BODY_BYTES;
use floodwall_switches::{Described, Kind, Plan, Selection, Switch};
use http::{HeaderValue, StatusCode, header};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::request::{Call, Named, ReadQuery, WriteQuery, tagged, written};
use super::{Routes, operations};
use crate::rest::{Encoded, Failure, Json, RawBody, Reply, Tags};

type Body = RawBody<MAX_BODY_BYTES>;

pub(super) fn routes(kind: Kind) -> OpenApiRouter<Arc<Routes>> {
    match kind {
        Kind::Switch => operations::drill_routes().routes(routes!(get_switch, put_switch, toggle_switch)),
        Kind::Rule => OpenApiRouter::new().routes(routes!(get_rule, put_rule)),
        Kind::Config => OpenApiRouter::new().routes(routes!(get_config, put_config)),
        Kind::Plan => operations::plan_routes().routes(routes!(get_plan, put_plan)),
    }
}

async fn get(Call { routes, caller, address, query, headers }: Call<ReadQuery>) -> Reply<Response> {
    let (documents, is_config) = (&routes.documents, address.kind == Kind::Config);
    let mut document = documents.get(&caller, &address)?;
    if query.after.is_some() || query.wait.is_some() {
        let changed =
            |after| documents.changed(&address.namespace, address.kind, Selection::Name(&address.name), after);
        routes.holds.long_poll(&caller, query.after, query.wait, changed).await?;
        document = documents.get(&caller, &address)?;
    }
    let version = match query.revision {
        Some(revision) => &Box::pin(documents.version(&caller, &address, revision)).await?,
        None => &document.live,
    };
    // A refusal is tagged too, so that a long poll knows what to wait after.
    let response = match &version.content {
        None => Failure::from(address.not_found()).into_response(),
        Some(_) if is_config && Tags::held(&headers).include(&version.revision.to_string()) => {
            StatusCode::NOT_MODIFIED.into_response()
        }
        Some(content) if is_config => download(content.body.clone()),
        Some(_) if query.revision.is_some() => Json(version.describe()).into_response(),
        Some(_) => Encoded(document.json()).into_response(),
    };
    Ok(tagged(version.revision, response))
}

/// Users' bytes, in a form that no browser shows or runs.
fn download(bytes: Bytes) -> Response {
    let mut response = Response::new(bytes.into());
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_TYPE, const { HeaderValue::from_static("application/octet-stream") });
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, const { HeaderValue::from_static("nosniff") });
    response
}

async fn put(call: Call<WriteQuery>, RawBody(body): Body) -> Reply<Response> {
    Ok(written(
        call.routes.documents.put(&call.caller, &call.address, body, call.query.format, &call.options()?).await?,
    ))
}

/// Reads a switch.
#[utoipa::path(get, path = "/switches/{name}", tag = "switches", params(Named, ReadQuery), responses((status = 200, body = Described)))]
async fn get_switch(call: Call<ReadQuery>) -> Reply<Response> {
    get(call).await
}

/// Writes a switch, whole.
#[utoipa::path(put, path = "/switches/{name}", tag = "switches", params(Named, WriteQuery), request_body = Switch, responses((status = 200, body = Described)))]
async fn put_switch(call: Call<WriteQuery>, body: Body) -> Reply<Response> {
    put(call, body).await
}

/// Writes a switch, keeping the description and owner that the body leaves out.
#[utoipa::path(patch, path = "/switches/{name}", tag = "switches", params(Named, WriteQuery), request_body = Switch, responses((status = 200, body = Described)))]
async fn toggle_switch(call: Call<WriteQuery>, RawBody(body): Body) -> Reply<Response> {
    Ok(written(call.routes.documents.toggle(&call.caller, &call.address, body, &call.options()?).await?))
}

/// Reads a rule.
#[utoipa::path(get, path = "/rules/{name}", tag = "rules", params(Named, ReadQuery), responses((status = 200, body = Described)))]
async fn get_rule(call: Call<ReadQuery>) -> Reply<Response> {
    get(call).await
}

/// Writes a rule.
#[utoipa::path(put, path = "/rules/{name}", tag = "rules", params(Named, WriteQuery), request_body = Rule, responses((status = 200, body = Described)))]
async fn put_rule(call: Call<WriteQuery>, body: Body) -> Reply<Response> {
    put(call, body).await
}

/// Reads a config's bytes.
#[utoipa::path(get, path = "/configs/{name}", tag = "configs", params(Named, ReadQuery), responses((status = 200, content_type = "application/octet-stream"), (status = 304)))]
async fn get_config(call: Call<ReadQuery>) -> Reply<Response> {
    get(call).await
}

/// Writes a config of up to 1 MiB.
#[utoipa::path(put, path = "/configs/{name}", tag = "configs", params(Named, WriteQuery), request_body(content_type = "application/octet-stream"), responses((status = 200, body = Described)))]
async fn put_config(call: Call<WriteQuery>, body: Body) -> Reply<Response> {
    put(call, body).await
}

/// Reads a plan.
#[utoipa::path(get, path = "/plans/{name}", tag = "plans", params(Named, ReadQuery), responses((status = 200, body = Described)))]
async fn get_plan(call: Call<ReadQuery>) -> Reply<Response> {
    get(call).await
}

/// Writes a plan, without applying it.
#[utoipa::path(put, path = "/plans/{name}", tag = "plans", params(Named, WriteQuery), request_body = Plan, responses((status = 200, body = Described)))]
async fn put_plan(call: Call<WriteQuery>, body: Body) -> Reply<Response> {
    put(call, body).await
}
