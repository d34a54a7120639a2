//! The instances that rows register, each made from its number.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::Ipv4Addr;

pub(super) const PORT: u16 = 21999;

#[derive(Clone, Copy, Debug, Hash)]
pub(crate) struct Population {
    /// Keeps it apart from the others on a server.
    pub(super) name: &'static str,
    /// Does so too, where doors to one server each need their own.
    pub(super) copy: u8,
    pub(super) count: u64,
    pub(super) per_service: u64,
    pub(super) namespaces: u64,
    /// Names of 200 bytes, and 2 KiB of metadata in 16 entries.
    pub(super) is_bulky: bool,
}

pub(super) struct Service {
    /// None for each server's default.
    pub(super) namespace: Option<String>,
    pub(super) name: String,
}

pub(super) struct Instance {
    pub(super) service: Service,
    pub(super) id: String,
    /// Nothing dials it.
    pub(super) host: Ipv4Addr,
    pub(super) metadata: BTreeMap<String, String>,
    /// Its lease, in etcd alone.
    pub(super) lease: i64,
}

impl Population {
    pub(crate) const fn new(name: &'static str, count: u64, per_service: u64) -> Self {
        Self { name, copy: 0, count, per_service, namespaces: 1, is_bulky: false }
    }

    pub(super) fn services(self) -> u64 {
        self.count / self.per_service
    }

    fn named(self, n: u64) -> String {
        let padding = if self.is_bulky { "long-name-".repeat(19) } else { String::new() };
        format!("{padding}{}{}-{n}", self.name, self.copy)
    }

    pub(super) fn service(self, n: u64) -> Service {
        let namespace = (self.namespaces > 1).then(|| format!("team-{}", n % self.namespaces));
        Service { namespace, name: self.named(n) }
    }

    /// Past the count they start over, with other metadata, so that each registration is a change.
    pub(super) fn instance(self, n: u64) -> Instance {
        let (place, lap) = (n % self.count, n / self.count);
        let bulk = (0..if self.is_bulky { 16 } else { 0 }).map(|key| (format!("label-{key:02}"), "m".repeat(120)));
        let mut hasher = DefaultHasher::new();
        (self, n).hash(&mut hasher);
        Instance {
            service: self.service(place / self.per_service),
            id: self.named(place),
            host: Ipv4Addr::from_bits(Ipv4Addr::new(127, 1, 0, 0).to_bits() + place as u32),
            metadata: bulk.chain((lap > 0).then(|| ("lap".into(), lap.to_string()))).collect(),
            lease: (hasher.finish() >> 1).cast_signed(),
        }
    }
}

impl Service {
    /// What to append to a path, where the namespace goes by the name `parameter`.
    pub(super) fn query(&self, parameter: &str) -> String {
        self.namespace.as_ref().map(|namespace| format!("{parameter}={namespace}")).unwrap_or_default()
    }

    pub(super) fn etcd_prefix(&self) -> String {
        format!("{}/{}/", self.namespace.as_deref().unwrap_or_default(), self.name)
    }
}

impl Instance {
    pub(super) fn address(&self) -> String {
        format!("{}:{PORT}", self.host)
    }
}
