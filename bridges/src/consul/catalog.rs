//! Reads of services and their health.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use floodwall_api::bridging::{Encoded, Json, Path, Reply};
use floodwall_model::{InstanceFilter, Problem, ProblemKind, Revision, ServiceName, json};
use floodwall_registry::{CheckStatus, Listing, ServicePath};
use serde::{Deserialize, Serialize};

use super::agent::Id;
use super::call::{Call, indexed};
use super::shapes::Shown;
use super::{Consul, Rooms};

pub(super) fn routes() -> Router<Arc<Consul>> {
    let as_shape = |shape| {
        get(move |rooms: Rooms, call: Call, Path(Named { name }): Path<Named>| service(rooms, call, name, shape))
    };
    Router::new()
        .route("/v1/health/service/{*name}", as_shape(Shape::Health))
        .route("/v1/health/checks/{*name}", as_shape(Shape::Checks))
        .route("/v1/catalog/service/{*name}", as_shape(Shape::Catalog))
        .route("/v1/catalog/services", get(services))
        .route("/v1/health/state/{state}", get(checks_in_state))
        .route("/v1/agent/services", get(agent_services))
        .route("/v1/agent/service/{id}", get(agent_service))
        .route("/v1/agent/checks", get(agent_checks))
}

#[derive(Deserialize)]
struct Named {
    name: ServiceName,
}

#[derive(Clone, Copy, Debug)]
enum Shape {
    Health,
    Checks,
    Catalog,
}

fn encode<T: Serialize>(items: impl Iterator<Item = T>) -> bytes::Bytes {
    serde_json::to_vec(&items.collect::<Vec<_>>()).expect("the shapes serialise without error").into()
}

async fn service(State(consul): Rooms, call: Call, name: ServiceName, shape: Shape) -> Reply<Response> {
    let path = ServicePath { namespace: call.namespace.clone(), name };
    let (passing, tags) = (call.flag("passing")?, call.all("tag").filter(|tag| !tag.is_empty()).collect::<Vec<_>>());
    call.block(&consul.holds, |after| consul.registry.service_changed(&path, after)).await?;

    let encode = |listing: Listing| {
        let all = listing.instances.iter().map(|listed| Shown { service: &path.name, listed });
        let wanted = all.filter(|shown| {
            let has = |tag: &str| shown.listed.instance.tags.iter().any(|own| own.eq_ignore_ascii_case(tag));
            (!passing || shown.status() == CheckStatus::Passing) && tags.iter().all(|tag| has(tag))
        });
        match shape {
            Shape::Health => encode(wanted.map(Shown::health)),
            Shape::Checks => encode(wanted.filter_map(Shown::check)),
            Shape::Catalog => encode(wanted.map(Shown::catalog_entry)),
        }
    };
    let (format, filter) = (format!("consul {shape:?} {passing} {tags:?}"), InstanceFilter::default());
    let (revision, reply) = consul.registry.encoded_instances(&call.caller, &path, &filter, None, &format, encode)?;
    Ok(indexed(revision, Encoded(reply)))
}

async fn services(State(consul): Rooms, call: Call) -> Reply<Response> {
    consul.block_on_any_service(&call).await?;
    let list = consul.registry.services(&call.caller, &call.namespace)?;
    let tags: BTreeMap<_, _> = list.items.into_iter().map(|service| (service.name, service.tags)).collect();
    Ok(indexed(list.revision, Json(tags)))
}

/// Every instance of a namespace.
struct Everything {
    /// No later than any of the listings, so that a client that blocks on it misses nothing.
    revision: Revision,
    services: Vec<(ServiceName, Listing)>,
}

impl Everything {
    fn shown(&self) -> impl Iterator<Item = Shown<'_>> {
        let services = self.services.iter();
        services.flat_map(|(service, listing)| listing.instances.iter().map(|listed| Shown { service, listed }))
    }
}

impl Consul {
    async fn block_on_any_service(&self, call: &Call) -> Result<(), Problem> {
        call.block(&self.holds, |after| self.registry.services_changed(&call.namespace, after)).await
    }

    fn everything(&self, Call { caller, namespace, .. }: &Call) -> Result<Everything, Problem> {
        let list = self.registry.services(caller, namespace)?;
        let services = list.items.into_iter().map(|service| {
            let path = ServicePath { namespace: namespace.clone(), name: service.name };
            self.registry.instances(caller, &path, &InstanceFilter::default()).map(|listing| (path.name, listing))
        });
        Ok(Everything { revision: list.revision, services: services.collect::<Result<_, _>>()? })
    }
}

#[derive(Deserialize)]
struct InState {
    state: String,
}

async fn checks_in_state(State(consul): Rooms, call: Call, Path(InState { state }): Path<InState>) -> Reply<Response> {
    let wanted: Option<CheckStatus> =
        (state != "any").then(|| json::read(serde_json::Value::from(state), "state")).transpose()?;
    consul.block_on_any_service(&call).await?;
    let everything = consul.everything(&call)?;
    let checks = everything.shown().filter_map(Shown::check).filter(|check| wanted.is_none_or(|it| it == check.status));
    Ok(indexed(everything.revision, Encoded(encode(checks))))
}

async fn agent_services(State(consul): Rooms, call: Call) -> Reply<Response> {
    let everything = consul.everything(&call)?;
    let by_id: BTreeMap<_, _> = everything.shown().map(|shown| (&shown.listed.instance.id, shown.service())).collect();
    Ok(Json(by_id).into_response())
}

async fn agent_service(State(consul): Rooms, call: Call, Path(Id { id }): Path<Id>) -> Reply<Response> {
    let path = consul.instance(&call, &id).await?;
    let filter = InstanceFilter { include_isolated: true, ..InstanceFilter::default() };
    let listing = consul.registry.instances(&call.caller, &path.service, &filter)?;
    let listed = listing.instances.iter().find(|listed| listed.instance.id == path.id);
    let listed = listed.ok_or_else(|| Problem::new(ProblemKind::NotFound, "it has just been deregistered"))?;
    Ok(Json(Shown { service: &path.service.name, listed }.service()).into_response())
}

async fn agent_checks(State(consul): Rooms, call: Call) -> Reply<Response> {
    let everything = consul.everything(&call)?;
    let by_id: BTreeMap<_, _> =
        everything.shown().filter_map(Shown::check).map(|check| (check.id.clone(), check)).collect();
    Ok(Json(by_id).into_response())
}
