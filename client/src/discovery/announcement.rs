//! What an instance says about itself.

use std::collections::BTreeMap;
use std::time::Duration;

use floodwall_model::{Address, Instance, InstanceId, Name, ServiceName};
use floodwall_proto::v1::RegisterRequest;

use crate::Error;
use crate::link::Settings;

/// An instance to register.
///
/// ```
/// use floodwall_client::discovery::Announcement;
///
/// let shop = Announcement::new("shop", "10.0.0.7:8080").metadata("version", "2").weight(3);
/// assert!(shop.check().is_ok());
///
/// let refusal = Announcement::new("shop", "10.0.0.7").check().unwrap_err();
/// assert_eq!(refusal.field.as_deref(), Some("address"));
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Announcement {
    service: String,
    address: String,
    id: Option<String>,
    ttl: Duration,
    pub(super) weight: u32,
    zone: Option<String>,
    pub(super) metadata: BTreeMap<String, String>,
    tags: Vec<String>,
}

impl Announcement {
    /// An instance of `service` that callers reach at `address`, which is `HOST:PORT`.
    pub fn new(service: impl Into<String>, address: impl ToString) -> Self {
        Self {
            service: service.into(),
            address: address.to_string(),
            id: None,
            ttl: Duration::from_secs(10),
            weight: Instance::DEFAULT_WEIGHT,
            zone: None,
            metadata: BTreeMap::new(),
            tags: Vec::new(),
        }
    }

    /// Names it within its service. By default its address does, so that a restart replaces it.
    pub fn id(self, id: impl Into<String>) -> Self {
        Self { id: Some(id.into()), ..self }
    }

    /// How long it stays `up` without a heartbeat, from 1 second to 24 hours. By default 10 seconds.
    pub fn ttl(self, ttl: Duration) -> Self {
        Self { ttl, ..self }
    }

    /// Its share of the calls. By default 1; 0 means none.
    pub fn weight(self, weight: u32) -> Self {
        Self { weight, ..self }
    }

    /// Where it runs. By default the client's zone.
    pub fn zone(self, zone: impl Into<String>) -> Self {
        Self { zone: Some(zone.into()), ..self }
    }

    /// Adds an entry that filters and canaries can choose it by.
    pub fn metadata(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.metadata.insert(key.into(), value.into());
        self
    }

    /// Adds a tag.
    pub fn tag(mut self, tag: impl Into<String>) -> Self {
        self.tags.push(tag.into());
        self
    }

    /// Holds it to the registry's limits, without asking a server.
    pub fn check(&self) -> Result<(), Error> {
        ServiceName::new(&self.service)?;
        Address::new(&self.address)?;
        InstanceId::new(self.instance_id())?;
        self.zone.as_deref().map(|zone| Name::in_field("zone", zone)).transpose()?;
        if !(Duration::from_secs(1)..=Instance::MAX_TTL).contains(&self.ttl) {
            return Err(Error::invalid("ttl", format!("is {:?}, and must be from 1 second to 24 hours", self.ttl)));
        }
        Instance::check_weight(self.weight)?;
        Instance::check_metadata(&self.metadata)?;
        Instance::check_tags(&self.tags)
    }

    pub(super) fn service(&self) -> &str {
        &self.service
    }

    pub(super) fn instance_id(&self) -> &str {
        self.id.as_deref().unwrap_or(&self.address)
    }

    pub(super) fn asked_ttl(&self) -> Duration {
        self.ttl
    }

    pub(super) fn to_request(&self, settings: &Settings, session: String) -> RegisterRequest {
        RegisterRequest {
            namespace: settings.namespace.to_string(),
            service: self.service.clone(),
            id: self.instance_id().to_owned(),
            address: self.address.clone(),
            ttl_ms: self.ttl.as_millis() as u64,
            weight: Some(self.weight),
            zone: self.zone.as_deref().or(settings.zone()).unwrap_or_default().to_owned(),
            metadata: self.metadata.clone(),
            tags: self.tags.clone(),
            session,
            ..Default::default()
        }
    }
}
