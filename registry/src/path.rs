//! What names a service and an instance, and the keys that they are stored under.
//!
//! An instance's liveness and verdict lie just below its record, so one write touches one page of the store.

use floodwall_model::{InstanceId, Namespace, ServiceName};
use floodwall_store::Key;
use serde::{Deserialize, Serialize};

pub(crate) const ROOT: &str = "registry";
const INSTANCES: &str = "registry/instances";
const SETTINGS: &str = "registry/settings";
const HOLDS: &str = "registry/holds";
const ALIVE: &str = "alive";
const VERDICT: &str = "verdict";

/// A service in its namespace.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ServicePath {
    /// Where it is.
    pub namespace: Namespace,
    /// Its name.
    pub name: ServiceName,
}

/// An instance of a service.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct InstancePath {
    /// Its service.
    pub service: ServicePath,
    /// Its ID there.
    pub id: InstanceId,
}

impl ServicePath {
    /// The instance of this service that has `id`.
    pub fn instance(self, id: InstanceId) -> InstancePath {
        InstancePath { service: self, id }
    }

    fn key_under(&self, parent: &'static str) -> Key {
        Key::new(parent).join(&self.namespace).join(&self.name)
    }

    pub(crate) fn hold_key(&self) -> Key {
        self.key_under(HOLDS)
    }
}

impl InstancePath {
    pub(crate) fn record_key(&self) -> Key {
        self.service.key_under(INSTANCES).join(&self.id)
    }

    pub(crate) fn alive_key(&self) -> Key {
        self.record_key().join(ALIVE)
    }

    pub(crate) fn verdict_key(&self) -> Key {
        self.record_key().join(VERDICT)
    }

    pub(crate) fn settings_key(&self) -> Key {
        self.service.key_under(SETTINGS).join(&self.id)
    }

    /// How the audit trail names it.
    pub(crate) fn subject(&self) -> String {
        format!("{}/{}", self.service.name, self.id)
    }
}

/// What a key says about a service.
pub(crate) enum Part {
    Record(InstanceId),
    Alive(InstanceId),
    Verdict(InstanceId),
    Settings(InstanceId),
    Hold,
}

/// Nothing for a key that this release does not know.
pub(crate) fn parse(key: &Key) -> Option<(ServicePath, Part)> {
    let mut parts = key.parts().skip(1);
    let kind = parts.next()?;
    let service =
        ServicePath { namespace: Namespace::new(&parts.next()?).ok()?, name: ServiceName::new(&parts.next()?).ok()? };
    let id = parts.next().map(|id| InstanceId::new(&id)).transpose().ok()?;
    let part = match (&*kind, id, parts.next().as_deref()) {
        ("instances", Some(id), None) => Part::Record(id),
        ("instances", Some(id), Some(ALIVE)) => Part::Alive(id),
        ("instances", Some(id), Some(VERDICT)) => Part::Verdict(id),
        ("settings", Some(id), None) => Part::Settings(id),
        ("holds", None, None) => Part::Hold,
        _ => return None,
    };
    Some((service, part))
}
