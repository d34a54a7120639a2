//! Reads of services and their health.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use floodwall_access::Buffer;
use floodwall_api::bridging::{Json, JsonParts, Path, Reply};
use floodwall_model::{InstanceFilter, Problem, ProblemKind, Revision, ServiceName, json};
use floodwall_registry::{CheckStatus, Instances, ServicePath};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128;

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

async fn service(State(consul): Rooms, call: Call, name: ServiceName, shape: Shape) -> Reply<Response> {
    let path = ServicePath { namespace: call.namespace.clone(), name };
    let (passing, tags) = (call.flag("passing")?, call.all("tag").filter(|tag| !tag.is_empty()).collect::<Vec<_>>());
    call.block(&consul.holds, |after| consul.registry.service_changed(&path, after)).await?;

    let encode = |_, instances: Instances<'_>, reply: &mut Buffer| {
        reply.push("[")?;
        for listed in instances {
            let shown = Shown { service: &path.name, listed: &listed };
            let has = |tag: &str| listed.instance.tags.iter().any(|own| own.eq_ignore_ascii_case(tag));
            if (!passing || shown.status() == CheckStatus::Passing) && tags.iter().all(|tag| has(tag)) {
                match shape {
                    Shape::Health => reply.item(&shown.health())?,
                    Shape::Checks => shown.check().iter().try_for_each(|check| reply.item(check))?,
                    Shape::Catalog => reply.item(&shown.catalog_entry())?,
                }
            }
        }
        reply.push("]")
    };
    let (format, filter) = (format!("consul {shape:?} {passing} {tags:?}"), InstanceFilter::default());
    let (revision, reply) = consul.registry.encoded_instances(&call.caller, &path, &filter, None, &format, encode)?;
    Ok(indexed(revision, JsonParts(reply)))
}

async fn services(State(consul): Rooms, call: Call) -> Reply<Response> {
    consul.block_on_any_service(&call).await?;
    let list = consul.registry.services(&call.caller, &call.namespace)?;
    let tags: BTreeMap<_, _> = list.items.into_iter().map(|service| (service.name, service.tags)).collect();
    Ok(indexed(list.revision, JsonParts(call.caller.memory().json(&tags)?)))
}

impl Consul {
    async fn block_on_any_service(&self, call: &Call) -> Result<(), Problem> {
        call.block(&self.holds, |after| self.registry.services_changed(&call.namespace, after)).await
    }

    /// A reply between `brackets`, to which `add` may add each instance of a namespace. Its revision is no later than
    /// any of them, so that a client that blocks on it misses nothing.
    fn everything(
        &self,
        Call { caller, namespace, .. }: &Call,
        brackets: [&str; 2],
        mut add: impl FnMut(Shown<'_>, &mut Buffer) -> Result<(), Problem>,
    ) -> Result<(Revision, JsonParts), Problem> {
        let (list, mut reply) = (self.registry.services(caller, namespace)?, caller.memory().buffer());
        reply.push(brackets[0])?;
        for service in list.items {
            let path = ServicePath { namespace: namespace.clone(), name: service.name };
            self.registry.instances(caller, &path, &InstanceFilter::default(), |_, mut all| {
                (&mut all).try_for_each(|listed| add(Shown { service: &path.name, listed: &listed }, &mut reply))
            })??;
        }
        reply.push(brackets[1])?;
        Ok((list.revision, JsonParts(reply.finish())))
    }
}

/// The keys of a JSON object. Two services may each have an instance of one ID, and then the first is shown.
#[derive(Default)]
struct Members(HashSet<u128>);

impl Members {
    fn add(&mut self, key: &str, value: &impl Serialize, reply: &mut Buffer) -> Result<(), Problem> {
        if !self.0.insert(xxh3_128(key.as_bytes())) {
            return Ok(());
        }
        reply.item(&key)?;
        reply.push(":")?;
        reply.json(value)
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
    let (revision, checks) = consul.everything(&call, ["[", "]"], |shown, reply| {
        let check = shown.check().filter(|check| wanted.is_none_or(|it| it == check.status));
        check.iter().try_for_each(|check| reply.item(check))
    })?;
    Ok(indexed(revision, checks))
}

async fn agent_services(State(consul): Rooms, call: Call) -> Reply<JsonParts> {
    let mut by_id = Members::default();
    Ok(consul
        .everything(&call, ["{", "}"], |shown, reply| by_id.add(&shown.listed.instance.id, &shown.service(), reply))?
        .1)
}

async fn agent_service(State(consul): Rooms, call: Call, Path(Id { id }): Path<Id>) -> Reply<Response> {
    let path = consul.instance(&call, &id).await?;
    let filter = InstanceFilter { include_isolated: true, ..InstanceFilter::default() };
    let find = |_, mut all: Instances<'_>| (&mut all).find(|listed| listed.instance.id == path.id);
    let listed = consul.registry.instances(&call.caller, &path.service, &filter, find)?;
    let listed = listed.ok_or_else(|| Problem::new(ProblemKind::NotFound, "it has just been deregistered"))?;
    Ok(Json(Shown { service: &path.service.name, listed: &listed }.service()).into_response())
}

async fn agent_checks(State(consul): Rooms, call: Call) -> Reply<JsonParts> {
    let mut by_id = Members::default();
    let add = |shown: Shown<'_>, reply: &mut _| shown.check().iter().try_for_each(|it| by_id.add(&it.id, it, reply));
    Ok(consul.everything(&call, ["{", "}"], add)?.1)
}
