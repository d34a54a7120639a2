//! What a service tells its agent: that it has come or gone, and how it is.

use std::sync::Arc;

use axum::extract::State;
use axum::routing::put;
use axum::{Extension, Router};
use floodwall_access::Reason;
use floodwall_api::bridging::{Origin, Path, RawBody, Reply};
use floodwall_model::{Problem, ProblemKind, json};
use floodwall_registry::{CheckStatus, InstancePath, Steering};
use serde::Deserialize;

use super::call::Call;
use super::definition::{self, CHECK_OF_SERVICE, Definition};
use super::{Consul, Rooms};

type Body = RawBody<{ 256 * 1024 }>;

pub(super) fn routes() -> Router<Arc<Consul>> {
    let says = |status| {
        put(async move |State(consul): Rooms, call: Call, Path(Id { id }): Path<Id>| {
            consul.report(&call, &id, status).await
        })
    };
    Router::new()
        .route("/v1/agent/service/register", put(register))
        .route("/v1/agent/service/deregister/{*id}", put(deregister))
        .route("/v1/agent/service/maintenance/{*id}", put(maintenance))
        .route("/v1/agent/check/pass/{*id}", says(CheckStatus::Passing))
        .route("/v1/agent/check/warn/{*id}", says(CheckStatus::Warning))
        .route("/v1/agent/check/fail/{*id}", says(CheckStatus::Critical))
        .route("/v1/agent/check/update/{*id}", put(update))
}

#[derive(Deserialize)]
pub(super) struct Id {
    pub(super) id: String,
}

async fn register(
    State(consul): Rooms,
    call: Call,
    Extension(Origin(origin)): Extension<Origin>,
    RawBody(body): Body,
) -> Reply<()> {
    let (path, registration) = definition::read::<Definition>(&body)?.into_registration(call.namespace, origin)?;
    consul.registry.register_durably(&call.caller, &path, registration).await?;
    Ok(())
}

async fn deregister(State(consul): Rooms, call: Call, Path(Id { id }): Path<Id>) -> Reply<()> {
    consul.registry.deregister(&call.caller, &consul.instance(&call, &id).await?, None).await?;
    Ok(())
}

async fn maintenance(State(consul): Rooms, call: Call, Path(Id { id }): Path<Id>) -> Reply<()> {
    call.text("enable").ok_or_else(|| Problem::invalid("enable", "is needed"))?;
    let reason =
        call.text("reason").map(|text| json::read::<Reason, _>(serde_json::Value::from(text), "reason")).transpose()?;
    let steering = Steering { isolated: Some(call.flag("enable")?), reason, ..Steering::default() };
    consul.registry.steer(&call.caller, &consul.instance(&call, &id).await?, steering).await?;
    Ok(())
}

async fn update(State(consul): Rooms, call: Call, Path(Id { id }): Path<Id>, RawBody(body): Body) -> Reply<()> {
    #[derive(Deserialize)]
    struct Update {
        status: CheckStatus,
    }
    consul.report(&call, &id, definition::read::<Update>(&body)?.status).await
}

impl Consul {
    pub(super) async fn instance(&self, call: &Call, id: &str) -> Result<InstancePath, Problem> {
        let found = self.registry.find_instance(&call.caller, &call.namespace, id).await?;
        found.ok_or_else(|| Problem::new(ProblemKind::NotFound, format!("Unknown service ID {id:?}")))
    }

    async fn report(&self, call: &Call, check: &str, status: CheckStatus) -> Reply<()> {
        let Call { caller, namespace, .. } = call;
        // A miss costs a write to a shared store, so the likelier kind of ID is tried first.
        let mut found = match check.strip_prefix(CHECK_OF_SERVICE) {
            Some(id) => self.registry.find_instance(caller, namespace, id).await?,
            None => None,
        };
        if found.is_none() {
            found = self.registry.find_check(caller, namespace, check).await?;
        }
        let path = found.ok_or_else(|| Problem::new(ProblemKind::NotFound, format!("Unknown check ID {check:?}")))?;
        Ok(self.registry.report(caller, &path, status).await?.or_problem(&path)?)
    }
}
