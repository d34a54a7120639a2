//! An instance in Consul's shapes. Each host stands as a node.

use std::borrow::Cow;
use std::collections::BTreeMap;

use floodwall_model::InstanceState;
use floodwall_registry::{CheckStatus, Listed};
use serde::Serialize;

use super::DATACENTER;
use super::definition::CHECK_OF_SERVICE;

/// An instance, with the name of its service.
#[derive(Clone, Copy)]
pub(super) struct Shown<'a> {
    pub(super) service: &'a str,
    pub(super) listed: &'a Listed,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Node<'a> {
    #[serde(rename = "ID")]
    id: &'static str,
    node: &'a str,
    address: &'a str,
    datacenter: &'static str,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Weights {
    passing: u32,
    warning: u32,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Service<'a> {
    #[serde(rename = "ID")]
    id: &'a str,
    #[serde(rename = "Service")]
    name: &'a str,
    tags: &'a [String],
    address: &'a str,
    port: u16,
    meta: &'a BTreeMap<String, String>,
    weights: Weights,
    enable_tag_override: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Check<'a> {
    node: &'a str,
    #[serde(rename = "CheckID")]
    pub(super) id: Cow<'a, str>,
    name: Cow<'a, str>,
    pub(super) status: CheckStatus,
    notes: &'static str,
    output: &'a str,
    #[serde(rename = "ServiceID")]
    service_id: &'a str,
    service_name: &'a str,
    service_tags: &'a [String],
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct NodeWithMeta<'a> {
    #[serde(flatten)]
    node: Node<'a>,
    meta: BTreeMap<&'static str, &'a str>,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Health<'a> {
    node: NodeWithMeta<'a>,
    service: Service<'a>,
    checks: Vec<Check<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct CatalogEntry<'a> {
    #[serde(flatten)]
    node: Node<'a>,
    node_meta: BTreeMap<&'static str, &'a str>,
    #[serde(rename = "ServiceID")]
    service_id: &'a str,
    service_name: &'a str,
    service_address: &'a str,
    service_port: u16,
    service_tags: &'a [String],
    service_meta: &'a BTreeMap<String, String>,
    service_weights: Weights,
}

impl<'a> Shown<'a> {
    fn host(self) -> &'a str {
        self.listed.instance.address.host_and_port().0
    }

    fn node(self) -> NodeWithMeta<'a> {
        let meta = self.listed.instance.zone.as_deref().map(|zone| ("zone", zone)).into_iter().collect();
        NodeWithMeta { node: Node { id: "", node: self.host(), address: self.host(), datacenter: DATACENTER }, meta }
    }

    pub(super) fn status(self) -> CheckStatus {
        match (&self.listed.check, self.listed.instance.state) {
            // Consul's clients call nothing that is critical, so missed heartbeats would empty the fleet.
            _ if self.listed.presumed_alive => CheckStatus::Passing,
            (_, InstanceState::Suspect) => CheckStatus::Critical,
            (Some(check), _) => check.status,
            (None, _) => CheckStatus::Passing,
        }
    }

    pub(super) fn service(self) -> Service<'a> {
        let instance = &self.listed.instance;
        let (address, port) = instance.address.host_and_port();
        let weights = Weights { passing: instance.weight, warning: instance.weight.min(1) };
        let (id, tags, meta) = (&instance.id, &instance.tags, &instance.metadata);
        Service { id, name: self.service, tags, address, port, meta, weights, enable_tag_override: false }
    }

    /// Its checks as one, unless it has none and is well.
    pub(super) fn check(self) -> Option<Check<'a>> {
        let (instance, check) = (&self.listed.instance, self.listed.check.as_ref());
        let own_id = check.and_then(|check| check.id.as_deref());
        (check.is_some() || self.status() != CheckStatus::Passing).then(|| Check {
            node: self.host(),
            id: own_id.map_or_else(|| format!("{CHECK_OF_SERVICE}{}", instance.id).into(), Cow::from),
            name: format!("Service '{}' check", self.service).into(),
            status: self.status(),
            notes: "",
            output: check.and_then(|check| check.note.as_deref()).unwrap_or_default(),
            service_id: &instance.id,
            service_name: self.service,
            service_tags: &instance.tags,
        })
    }

    pub(super) fn health(self) -> Health<'a> {
        // Every node of Consul's has this check, and some clients take a list without any as unhealthy.
        let of_node = Check {
            node: self.host(),
            id: "serfHealth".into(),
            name: "Serf Health Status".into(),
            status: CheckStatus::Passing,
            notes: "",
            output: "",
            service_id: "",
            service_name: "",
            service_tags: &[],
        };
        Health {
            node: self.node(),
            service: self.service(),
            checks: [of_node].into_iter().chain(self.check()).collect(),
        }
    }

    pub(super) fn catalog_entry(self) -> CatalogEntry<'a> {
        let (NodeWithMeta { node, meta }, service) = (self.node(), self.service());
        CatalogEntry {
            node,
            node_meta: meta,
            service_id: service.id,
            service_name: service.name,
            service_address: service.address,
            service_port: service.port,
            service_tags: service.tags,
            service_meta: service.meta,
            service_weights: service.weights,
        }
    }
}
