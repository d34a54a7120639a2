//! Instances over REST.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use floodwall_access::Reason;
use floodwall_model::{InstanceId, Namespace, Revision, ServiceName};
use floodwall_registry::{Confirmations, InstancePath, Registered, Registration, ServicePath, Steering};
use http::StatusCode;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::Door;
use crate::holds::checked_wait;
use crate::rest::{Authenticated, InNamespace, Json, Path, Query, Reply};

pub(super) fn routes() -> OpenApiRouter<Arc<Door>> {
    OpenApiRouter::new()
        .routes(routes!(register_instance, deregister_instance))
        .routes(routes!(send_heartbeat))
        .routes(routes!(steer_instance))
        .routes(routes!(drain_instance))
}

#[derive(Deserialize, IntoParams)]
struct OfInstance {
    service: ServiceName,
    id: InstanceId,
}

impl OfInstance {
    fn within(self, namespace: Namespace) -> InstancePath {
        ServicePath { namespace, name: self.service }.instance(self.id)
    }
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct InSession {
    /// `default` unless given.
    #[serde(default)]
    namespace: Namespace,
    /// From the registration. With it, the call gets 409 if the instance has registered anew since.
    session: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct InstanceChanged {
    /// From this revision on, the change shows.
    revision: Revision,
}

/// Registers an instance, or replaces the one of that ID.
#[utoipa::path(put, path = "/services/{service}/instances/{id}", tag = "registry", params(OfInstance, InSession), request_body = Registration, responses((status = 200, body = Registered)))]
async fn register_instance(
    State(door): State<Arc<Door>>,
    Authenticated(caller): Authenticated,
    Path(path): Path<OfInstance>,
    Query(InSession { namespace, session }): Query<InSession>,
    Json(registration): Json<Registration>,
) -> Reply<Json<Registered>> {
    Ok(Json(door.registry.register(&caller, &path.within(namespace), registration, session.as_deref()).await?))
}

/// Gives an instance a whole TTL again. 404 means that it must register again.
#[utoipa::path(put, path = "/services/{service}/instances/{id}/heartbeat", tag = "registry", params(OfInstance, InSession), responses((status = 204)))]
async fn send_heartbeat(
    State(door): State<Arc<Door>>,
    Authenticated(caller): Authenticated,
    Path(path): Path<OfInstance>,
    Query(InSession { namespace, session }): Query<InSession>,
) -> Reply<StatusCode> {
    let path = path.within(namespace);
    door.registry.heartbeat(&caller, &path, session.as_deref()).await?.or_problem(&path)?;
    Ok(StatusCode::NO_CONTENT)
}

/// Removes an instance at once. Removing one that is gone is no error.
#[utoipa::path(delete, path = "/services/{service}/instances/{id}", tag = "registry", params(OfInstance, InSession), responses((status = 200, body = InstanceChanged)))]
async fn deregister_instance(
    State(door): State<Arc<Door>>,
    Authenticated(caller): Authenticated,
    Path(path): Path<OfInstance>,
    Query(InSession { namespace, session }): Query<InSession>,
) -> Reply<Json<InstanceChanged>> {
    let revision = door.registry.deregister(&caller, &path.within(namespace), session.as_deref()).await?;
    Ok(Json(InstanceChanged { revision }))
}

/// Isolates an instance or puts it back, or overrides its weight.
#[utoipa::path(put, path = "/services/{service}/instances/{id}/settings", tag = "registry", params(OfInstance, InNamespace), request_body = Steering, responses((status = 200, body = InstanceChanged)))]
async fn steer_instance(
    State(door): State<Arc<Door>>,
    Authenticated(caller): Authenticated,
    Path(path): Path<OfInstance>,
    Query(InNamespace { namespace }): Query<InNamespace>,
    Json(steering): Json<Steering>,
) -> Reply<Json<InstanceChanged>> {
    Ok(Json(InstanceChanged { revision: door.registry.steer(&caller, &path.within(namespace), steering).await? }))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct DrainQuery {
    /// `default` unless given.
    #[serde(default)]
    namespace: Namespace,
    /// How long to wait for all callers, 10 minutes at most. By default this does not wait.
    #[serde(default, with = "floodwall_model::duration")]
    #[param(value_type = Option<String>)]
    wait: Duration,
    /// Why, for the audit trail.
    reason: Option<Reason>,
}

/// Isolates an instance, and says which callers have yet to confirm that they no longer send to it.
#[utoipa::path(post, path = "/services/{service}/instances/{id}/drain", tag = "registry", params(OfInstance, DrainQuery), responses((status = 200, body = Confirmations)))]
async fn drain_instance(
    State(door): State<Arc<Door>>,
    Authenticated(caller): Authenticated,
    Path(path): Path<OfInstance>,
    Query(DrainQuery { namespace, wait, reason }): Query<DrainQuery>,
) -> Reply<Json<Confirmations>> {
    let (path, wait) = (path.within(namespace), checked_wait(wait)?);
    let revision = door.registry.steer(&caller, &path, Steering { isolated: Some(true), weight: None, reason }).await?;
    Ok(Json(door.await_callers(&caller, &path.service, revision, wait).await?))
}
