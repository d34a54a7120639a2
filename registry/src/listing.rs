//! What reads of the registry return.

use std::sync::Arc;

use floodwall_model::{Instance, InstanceId, Name, Revision, ServiceName};
use serde::Serialize;
use utoipa::ToSchema;

use crate::{CheckStatus, Hold};

/// An instance, with what operators want to know besides.
#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct Listed {
    /// What callers need.
    #[serde(flatten)]
    pub instance: Instance,
    /// The weight that it registered with, if an operator has overridden that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub registered_weight: Option<u32>,
    /// Present if it is probed, or reports its own health.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub check: Option<Check>,
    /// It is suspect only by its silence, which the eviction guard puts down to the network. It matters to clients
    /// that would stop calling a suspect.
    #[serde(skip)]
    pub presumed_alive: bool,
}

/// The state of an instance's health checks.
#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct Check {
    /// The worse of its heartbeats' status and its probe's.
    pub status: CheckStatus,
    /// The name that it was registered under.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<Name>,
    /// Why its probe does not pass.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

/// A service's instances.
#[derive(Debug, Serialize, ToSchema)]
pub struct Listing {
    /// It rises whenever the service changes.
    pub revision: Revision,
    /// In ID order.
    pub instances: Vec<Listed>,
}

/// What takes a watcher from one revision of a service to a later one.
#[derive(Debug, Default)]
pub struct Update {
    /// The later one.
    pub revision: Revision,
    /// Whether `instances` replaces all that the watcher holds.
    pub snapshot: bool,
    /// New or changed instances.
    pub instances: Vec<Instance>,
    /// Those that are gone, or no longer match.
    pub removed: Vec<InstanceId>,
}

/// A service in figures.
#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct ServiceSummary {
    /// Its name.
    pub name: ServiceName,
    /// How many instances it has, in any state.
    pub instances: usize,
    /// How many of them are suspect.
    pub suspect: usize,
    /// How many of them are isolated.
    pub isolated: usize,
    /// How many suspects the eviction guard holds.
    pub held: usize,
    /// Present while the guard holds any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hold: Option<Hold>,
    /// The tags of all its instances, each once.
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    #[schema(value_type = Vec<String>)]
    pub tags: Arc<[String]>,
}

/// The services of a namespace that have instances.
#[derive(Debug, Serialize, ToSchema)]
pub struct ServiceList {
    /// It rises whenever any of them changes.
    pub revision: Revision,
    /// In name order.
    pub items: Vec<ServiceSummary>,
}
