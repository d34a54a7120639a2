//! Services over REST.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use floodwall_access::{Buffer, Reason, Role};
use floodwall_model::{InstanceFilter, Name, Namespace, Problem, Revision, ServiceName};
use floodwall_registry::{Callers, Confirmations, Instances, Listing, ServiceList, ServicePath};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::Door;
use crate::rest::{Authenticated, InNamespace, Json, JsonParts, Path, Query, Reply};

pub(super) fn routes() -> OpenApiRouter<Arc<Door>> {
    OpenApiRouter::new()
        .routes(routes!(list_services))
        .routes(routes!(get_service))
        .routes(routes!(list_service_callers))
        .routes(routes!(await_service_callers))
        .routes(routes!(release_hold))
}

#[derive(Deserialize, IntoParams)]
struct OfService {
    service: ServiceName,
}

impl OfService {
    fn within(self, namespace: Namespace) -> ServicePath {
        ServicePath { namespace, name: self.service }
    }
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct ListQuery {
    /// `default` unless given.
    #[serde(default)]
    namespace: Namespace,
    /// Hold the call until a service changes after this revision.
    after: Option<Revision>,
    /// How long to hold it: 30 s by default, 10 minutes at most.
    #[serde(default, with = "floodwall_model::duration")]
    #[param(value_type = Option<String>)]
    wait: Option<Duration>,
}

/// Lists the services that have instances.
#[utoipa::path(get, path = "/services", tag = "registry", params(ListQuery), responses((status = 200, body = ServiceList)))]
async fn list_services(
    State(door): State<Arc<Door>>,
    Authenticated(caller): Authenticated,
    Query(ListQuery { namespace, after, wait }): Query<ListQuery>,
) -> Reply<JsonParts> {
    caller.require(Role::Viewer, &namespace)?;
    door.holds.long_poll(&caller, after, wait, |after| door.registry.services_changed(&namespace, after)).await?;
    let list = door.registry.services(&caller, &namespace)?;
    Ok(JsonParts(
        caller.memory().json(&ServiceList { revision: list.revision.max(after.unwrap_or_default()), ..list })?,
    ))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct ServiceQuery {
    /// `default` unless given.
    #[serde(default)]
    namespace: Namespace,
    /// Only instances in this zone.
    zone: Option<Name>,
    /// Only instances with all of this metadata, as in `version=2,track=canary`.
    metadata: Option<String>,
    /// Also instances that an operator has isolated.
    #[serde(default)]
    include_isolated: bool,
    /// Hold the call until the service changes after this revision.
    after: Option<Revision>,
    /// How long to hold it: 30 s by default, 10 minutes at most.
    #[serde(default, with = "floodwall_model::duration")]
    #[param(value_type = Option<String>)]
    wait: Option<Duration>,
}

fn pairs(text: Option<&str>) -> Result<BTreeMap<String, String>, Problem> {
    let pair = |pair: &str| {
        let wrong = || Problem::invalid("metadata", "must be KEY=VALUE, with commas between several");
        pair.split_once('=').map(|(key, value)| (key.into(), value.into())).ok_or_else(wrong)
    };
    text.into_iter().flat_map(|text| text.split(',')).map(pair).collect()
}

/// A [`Listing`].
fn encode_listing(revision: Revision, instances: Instances<'_>, reply: &mut Buffer) -> Result<(), Problem> {
    reply.push(format!(r#"{{"revision":{revision},"instances":["#))?;
    for listed in instances {
        reply.item(&listed)?;
    }
    reply.push("]}")
}

/// Lists a service's instances. An unknown service has none.
#[utoipa::path(get, path = "/services/{service}", tag = "registry", params(OfService, ServiceQuery), responses((status = 200, body = Listing)))]
async fn get_service(
    State(door): State<Arc<Door>>,
    Authenticated(caller): Authenticated,
    Path(path): Path<OfService>,
    Query(ServiceQuery { namespace, zone, metadata, include_isolated, after, wait }): Query<ServiceQuery>,
) -> Reply<JsonParts> {
    caller.require(Role::Viewer, &namespace)?;
    let service = path.within(namespace);
    let filter = InstanceFilter { zone, metadata: pairs(metadata.as_deref())?, include_isolated };
    door.holds.long_poll(&caller, after, wait, |after| door.registry.service_changed(&service, after)).await?;
    Ok(JsonParts(door.registry.encoded_instances(&caller, &service, &filter, after, "json", encode_listing)?.1))
}

/// Lists the connected clients that call a service.
#[utoipa::path(get, path = "/services/{service}/callers", tag = "registry", params(OfService, InNamespace), responses((status = 200, body = Callers)))]
async fn list_service_callers(
    State(door): State<Arc<Door>>,
    Authenticated(caller): Authenticated,
    Path(path): Path<OfService>,
    Query(InNamespace { namespace }): Query<InNamespace>,
) -> Reply<Json<Callers>> {
    Ok(Json(door.registry.callers(&caller, &path.within(namespace)).await?))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct ConfirmationsQuery {
    /// `default` unless given.
    #[serde(default)]
    namespace: Namespace,
    /// The revision of a change, such as a deregistration.
    revision: Revision,
    /// How long to wait for all callers, 10 minutes at most. By default this only looks.
    #[serde(default, with = "floodwall_model::duration")]
    #[param(value_type = Option<String>)]
    wait: Duration,
}

/// Says which callers have yet to confirm a change.
#[utoipa::path(get, path = "/services/{service}/confirmations", tag = "registry", params(OfService, ConfirmationsQuery), responses((status = 200, body = Confirmations)))]
async fn await_service_callers(
    State(door): State<Arc<Door>>,
    Authenticated(caller): Authenticated,
    Path(path): Path<OfService>,
    Query(ConfirmationsQuery { namespace, revision, wait }): Query<ConfirmationsQuery>,
) -> Reply<Json<Confirmations>> {
    Ok(Json(door.await_callers(&caller, &path.within(namespace), revision, wait).await?))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct ReleaseQuery {
    /// `default` unless given.
    #[serde(default)]
    namespace: Namespace,
    /// Why, for the audit trail.
    reason: Option<Reason>,
}

#[derive(Serialize, ToSchema)]
struct Released {
    /// How many suspects were evicted.
    evicted: usize,
}

/// Ends the eviction guard's hold on a service, which evicts its suspects.
#[utoipa::path(post, path = "/services/{service}/release", tag = "registry", params(OfService, ReleaseQuery), responses((status = 200, body = Released)))]
async fn release_hold(
    State(door): State<Arc<Door>>,
    Authenticated(caller): Authenticated,
    Path(path): Path<OfService>,
    Query(ReleaseQuery { namespace, reason }): Query<ReleaseQuery>,
) -> Reply<Json<Released>> {
    Ok(Json(Released { evicted: door.registry.release(&caller, &path.within(namespace), reason).await? }))
}
