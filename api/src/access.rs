//! Tokens and the audit trail over REST.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use floodwall_access::{Access, Audit, AuditFilter, AuditPage, NewToken, Secret, TokenInfo};
use floodwall_model::Name;
use http::{StatusCode, header};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::Doors;
use crate::rest::{Authenticated, Items, Json, NoParameters, Path, Query, Reply};

/// Mounts the handlers.
pub fn mount(doors: &mut Doors, access: Arc<Access>, audit: Audit) {
    let tokens = OpenApiRouter::new()
        .routes(routes!(create_token, list_tokens))
        .routes(routes!(revoke_token))
        .routes(routes!(rotate_token));
    doors.rest(tokens.with_state(access));
    doors.rest(OpenApiRouter::new().routes(routes!(read_audit)).with_state(audit));
}

#[derive(Serialize, ToSchema)]
struct CreatedToken {
    /// Shown this once.
    token: Secret,
}

#[derive(Deserialize, IntoParams)]
struct TokenPath {
    name: Name,
}

/// Makes a token.
#[utoipa::path(post, path = "/tokens", tag = "access", request_body = NewToken, responses((status = 201, body = CreatedToken)))]
async fn create_token(
    State(access): State<Arc<Access>>,
    Authenticated(caller): Authenticated,
    // `?namespace=` would otherwise be ignored, and give a token for all namespaces.
    _: Query<NoParameters>,
    Json(token): Json<NewToken>,
) -> Reply<impl axum::response::IntoResponse> {
    let token = access.create_token(&caller, token).await?;
    Ok((StatusCode::CREATED, [(header::CACHE_CONTROL, "no-store")], Json(CreatedToken { token })))
}

/// Lists tokens, without their secrets.
#[utoipa::path(get, path = "/tokens", tag = "access", responses((status = 200, body = Items<TokenInfo>)))]
async fn list_tokens(
    State(access): State<Arc<Access>>,
    Authenticated(caller): Authenticated,
) -> Reply<Json<Items<TokenInfo>>> {
    Ok(Json(access.tokens(&caller)?.into()))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
struct Rotation {
    /// How long the old secret goes on working: `1h` by default, `0s` to end it now.
    #[serde(default, with = "floodwall_model::duration")]
    #[param(value_type = Option<String>)]
    grace: Option<Duration>,
}

/// Gives a token a new secret.
#[utoipa::path(post, path = "/tokens/{name}/rotate", tag = "access", params(TokenPath, Rotation), responses((status = 200, body = CreatedToken)))]
async fn rotate_token(
    State(access): State<Arc<Access>>,
    Authenticated(caller): Authenticated,
    Path(path): Path<TokenPath>,
    Query(Rotation { grace }): Query<Rotation>,
) -> Reply<impl axum::response::IntoResponse> {
    let token = access.rotate_token(&caller, &path.name, grace.unwrap_or(Duration::from_secs(3600))).await?;
    Ok(([(header::CACHE_CONTROL, "no-store")], Json(CreatedToken { token })))
}

/// Revokes a token.
#[utoipa::path(delete, path = "/tokens/{name}", tag = "access", params(TokenPath), responses((status = 204)))]
async fn revoke_token(
    State(access): State<Arc<Access>>,
    Authenticated(caller): Authenticated,
    Path(path): Path<TokenPath>,
) -> Reply<StatusCode> {
    access.revoke_token(&caller, &path.name).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Reads the audit trail, newest first.
#[utoipa::path(get, path = "/audit", tag = "access", params(AuditFilter), responses((status = 200, body = AuditPage)))]
async fn read_audit(
    State(audit): State<Audit>,
    Authenticated(caller): Authenticated,
    Query(filter): Query<AuditFilter>,
) -> Reply<Json<AuditPage>> {
    Ok(Json(audit.read(&caller, filter).await?))
}
