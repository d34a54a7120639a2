//! Prometheus's `http_sd`. Suspect and isolated instances are listed too, since those most need watching.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::routing::get;
use floodwall_api::Doors;
use floodwall_api::bridging::{Authenticated, Bridge, JsonParts, Reply};
use floodwall_model::{Address, Instance, InstanceFilter, InstanceState, Problem, ServiceName};
use floodwall_registry::{Registry, ServicePath};
use http::Uri;
use serde::Serialize;
use utoipa::{OpenApi, ToSchema};

use crate::namespace::namespace;

/// Mounts `/api/v1/prometheus/targets`.
pub fn mount(doors: &mut Doors, registry: Arc<Registry>) {
    let routes = Router::new().route("/api/v1/prometheus/targets", get(targets)).with_state(registry);
    doors.bridge(Bridge::new("/api/v1/prometheus/", routes));
    doors.describe_rest(Description::openapi());
}

#[derive(OpenApi)]
#[openapi(paths(targets))]
struct Description;

/// One instance. Labels belong to a group, so each has its own.
#[derive(Serialize, ToSchema)]
#[schema(as = PrometheusTargets)]
struct Group {
    #[schema(value_type = Vec<String>)]
    targets: [Address; 1],
    labels: BTreeMap<String, String>,
}

impl Group {
    fn of(service: &ServicePath, instance: Instance) -> Self {
        let state = if instance.state == InstanceState::Up { "up" } else { "suspect" };
        let own = [
            ("namespace", service.namespace.to_string()),
            ("service", service.name.to_string()),
            ("id", instance.id.to_string()),
            ("state", state.into()),
            ("isolated", instance.isolated.to_string()),
            ("zone", instance.zone.as_deref().unwrap_or_default().into()),
            // With a comma at each end, so that one pattern finds a tag in any place.
            ("tags", format!(",{},", instance.tags.join(","))),
        ];
        let own = own.map(|(name, value)| (format!("__meta_floodwall_{name}"), value));
        let metadata = instance.metadata.into_iter().map(|(key, value)| {
            (format!("__meta_floodwall_metadata_{}", key.replace(|c: char| !c.is_ascii_alphanumeric(), "_")), value)
        });
        Self { targets: [instance.address], labels: own.into_iter().chain(metadata).collect() }
    }
}

/// Lists instances as Prometheus's `http_sd` reads them.
#[utoipa::path(get, path = "/prometheus/targets", operation_id = "list_prometheus_targets", tag = "bridges", params(
    ("namespace" = Option<String>, Query, description = "The token's own, or else `default`, unless given."),
    ("service" = Option<Vec<String>>, Query, description = "Only these services."),
), responses((status = 200, body = Vec<Group>)))]
async fn targets(
    State(registry): State<Arc<Registry>>,
    Authenticated(caller): Authenticated,
    uri: Uri,
) -> Reply<JsonParts> {
    let (mut named, mut services) = (None, BTreeSet::new());
    for (field, value) in form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()) {
        match &*field {
            "namespace" => named = Some(value),
            "service" => drop(services.insert(ServiceName::new(&value)?)),
            // The name is not repeated, since it may be a token.
            _ => return Err(Problem::invalid("query", "takes only `namespace` and `service`").into()),
        }
    }
    let namespace = namespace(&caller, named.as_deref())?;
    if services.is_empty() {
        services.extend(registry.services(&caller, &namespace)?.items.into_iter().map(|service| service.name));
    }
    let filter = InstanceFilter { include_isolated: true, ..InstanceFilter::default() };
    let mut groups = caller.memory().buffer();
    groups.push("[")?;
    for name in services {
        let service = ServicePath { namespace: namespace.clone(), name };
        registry.instances(&caller, &service, &filter, |_, mut all| {
            (&mut all).try_for_each(|listed| groups.item(&Group::of(&service, listed.instance)))
        })??;
    }
    groups.push("]")?;
    Ok(JsonParts(groups.finish()))
}
