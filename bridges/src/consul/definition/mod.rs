//! A Consul service definition, and the registration that it stands for.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use floodwall_model::{Address, InstanceId, Name, Namespace, Problem, ServiceName, json};
use floodwall_registry::{
    CheckStatus, Durable, DurableRegistration, InstancePath, Probe, Protocol, Registration, ServicePath,
};
use http::Uri;
use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

const SHORTEST_INTERVAL: Duration = Duration::from_secs(1);
const USUAL_TIMEOUT: Duration = Duration::from_secs(10);
const LONGEST_TIMEOUT: Duration = Duration::from_secs(60);

/// Reads a body as Go does: names in any case or in snake case, and nothing for what is null or empty.
pub(super) fn read<T: DeserializeOwned>(body: &[u8]) -> Result<T, Problem> {
    json::read(normalised(json::parse(body)?), "body")
}

fn normalised(value: Value) -> Value {
    let is_empty = |value: &Value| match value {
        Value::Null => true,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
        _ => false,
    };
    match value {
        Value::Array(items) => items.into_iter().map(normalised).collect(),
        Value::Object(fields) => {
            let fields = fields.into_iter().map(|(name, value)| match name.replace('_', "").to_ascii_lowercase() {
                // These keys are the user's.
                name if name == "meta" => (name, value),
                name => (name, normalised(value)),
            });
            fields.filter(|(_, value)| !is_empty(value)).collect()
        }
        other => other,
    }
}

#[derive(Deserialize)]
pub(super) struct Definition {
    name: ServiceName,
    id: Option<InstanceId>,
    address: Option<String>,
    #[serde(default)]
    port: u16,
    #[serde(default)]
    tags: Vec<String>,
    #[serde(default)]
    meta: BTreeMap<String, String>,
    weights: Option<Weights>,
    check: Option<CheckDefinition>,
    #[serde(default)]
    checks: Vec<CheckDefinition>,
    kind: Option<String>,
    connect: Option<Connect>,
    namespace: Option<Namespace>,
}

#[derive(Deserialize)]
struct Weights {
    passing: Option<u32>,
}

#[derive(Deserialize)]
struct Connect {
    sidecarservice: Option<Value>,
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(default)]
struct CheckDefinition {
    checkid: Option<Name>,
    status: Option<CheckStatus>,
    ttl: GoDuration,
    http: Option<String>,
    tcp: Option<String>,
    grpc: Option<String>,
    interval: GoDuration,
    timeout: GoDuration,
    deregistercriticalserviceafter: GoDuration,
    method: Option<String>,
    header: Option<Value>,
    grpcusetls: bool,
    #[serde(alias = "args", alias = "script", alias = "aliasservice", alias = "udp", alias = "h2ping")]
    scriptargs: Option<Value>,
}

/// Text such as `1m30s`, or nanoseconds. Zero means that none is given.
#[derive(Default, PartialEq)]
struct GoDuration(Option<Duration>);

impl<'de> Deserialize<'de> for GoDuration {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let value = Value::deserialize(input)?;
        let duration =
            value.as_u64().map(Duration::from_nanos).or_else(|| floodwall_model::duration::parse(value.as_str()?).ok());
        let duration = duration.ok_or_else(|| D::Error::custom("must be a duration, such as \"30s\""))?;
        Ok(Self(Some(duration).filter(|duration| !duration.is_zero())))
    }
}

/// The ID that Consul gives an instance's only check.
pub(super) const CHECK_OF_SERVICE: &str = "service:";

impl Definition {
    /// With no address, an instance is where its agent is: for us, at `origin`.
    pub(super) fn into_registration(
        self,
        namespace: Namespace,
        origin: IpAddr,
    ) -> Result<(InstancePath, DurableRegistration), Problem> {
        if self.kind.is_some() || self.connect.is_some_and(|connect| connect.sidecarservice.is_some()) {
            return Err(Problem::invalid("Connect", "proxies and the service mesh are not served"));
        }
        if self.port == 0 {
            return Err(Problem::invalid("Port", "is needed: every instance has one"));
        }
        let host = self.address.unwrap_or_else(|| origin.to_string());
        let host = if host.contains(':') && !host.starts_with('[') { format!("[{host}]") } else { host };
        let id = self.id.map_or_else(|| InstanceId::new(&self.name), Ok)?;
        let instance = Registration {
            weight: self.weights.and_then(|weights| weights.passing),
            metadata: self.meta,
            tags: self.tags,
            ..Registration::new(Address::new(&format!("{host}:{}", self.port))?)
        };
        let mut registration = DurableRegistration { instance, durable: Durable::default(), status: None };

        let checks = self.check.into_iter().chain(self.checks);
        let checks: Vec<_> = checks.filter(|check| *check != CheckDefinition::default()).collect();
        for (place, check) in checks.iter().enumerate() {
            let numbered = (checks.len() > 1).then(|| format!("{CHECK_OF_SERVICE}{id}:{}", place + 1));
            check.add_to(&mut registration, &host, numbered)?;
        }
        if let Some(soonest) = checks.iter().filter_map(|check| check.deregistercriticalserviceafter.0).min() {
            registration.durable.deregister_after = soonest;
        }
        let service = ServicePath { namespace: self.namespace.unwrap_or(namespace), name: self.name };
        Ok((service.instance(id), registration))
    }
}

impl CheckDefinition {
    fn add_to(&self, to: &mut DurableRegistration, host: &str, numbered: Option<String>) -> Result<(), Problem> {
        let is_second = match (self.ttl.0, self.probe(host)?) {
            (Some(ttl), None) => to.instance.ttl.replace(ttl).is_some(),
            (None, Some(probe)) => to.instance.check.replace(probe).is_some(),
            _ => {
                return Err(Problem::invalid("Check", "needs one of TTL, HTTP, TCP and GRPC; no other kind is served"));
            }
        };
        if is_second {
            return Err(Problem::invalid("Checks", "may hold one TTL check, and one HTTP, TCP or GRPC check"));
        }
        // One ID is kept, and clients need that of the TTL check to pass it.
        if self.ttl.0.is_some() || to.instance.ttl.is_none() {
            let numbered = numbered.map(|id| Name::in_field("CheckID", &id)).transpose()?;
            to.durable.check_id = self.checkid.clone().or(numbered);
        }
        to.status = to.status.max(self.status);
        Ok(())
    }

    fn probe(&self, host: &str) -> Result<Option<Probe>, Problem> {
        let (field, protocol, url) = match (&self.http, &self.tcp, &self.grpc) {
            (Some(url), ..) => ("Check.HTTP", Protocol::Http, url.clone()),
            (_, Some(address), _) => ("Check.TCP", Protocol::Tcp, format!("http://{address}")),
            (.., Some(target)) => ("Check.GRPC", Protocol::Grpc, format!("http://{target}")),
            _ => return Ok(None),
        };
        let url: Uri = url.parse().map_err(|why| Problem::invalid(field, why))?;
        if url.scheme_str() == Some("https") || self.grpcusetls {
            return Err(Problem::invalid(field, "checks over TLS are not served; use a TCP or TTL check"));
        }
        let has_password = url.authority().is_some_and(|authority| authority.as_str().contains('@'));
        if has_password
            || self.header.is_some()
            || self.method.as_ref().is_some_and(|it| !it.eq_ignore_ascii_case("GET"))
        {
            return Err(Problem::invalid(field, "a check is a plain GET, with no headers or password of its own"));
        }
        // An agent runs beside its service, so to an agent the loopback address is the instance's own host.
        let own = [host, "localhost", "127.0.0.1", "[::1]"];
        if url.scheme_str() != Some("http")
            || !own.iter().any(|own| own.eq_ignore_ascii_case(url.host().unwrap_or_default()))
        {
            return Err(Problem::invalid(field, format!("a check goes only to the instance's own host, {host}")));
        }
        if url.port().is_none() && url.authority().map(|authority| authority.as_str()) != url.host() {
            return Err(Problem::invalid(field, "its port must be a number up to 65535"));
        }
        let path = match protocol {
            Protocol::Http => url.query().map_or_else(|| url.path().into(), |query| format!("{}?{query}", url.path())),
            Protocol::Grpc => url.path().trim_start_matches('/').into(),
            Protocol::Tcp => String::new(),
        };
        let interval = self.interval.0.ok_or_else(|| Problem::invalid("Check.Interval", "is needed"))?;
        Ok(Some(Probe {
            port: url.port_u16().or((protocol == Protocol::Http).then_some(80)),
            path,
            interval: interval.max(SHORTEST_INTERVAL),
            timeout: self.timeout.0.unwrap_or(USUAL_TIMEOUT).min(LONGEST_TIMEOUT),
            ..Probe::new(protocol)
        }))
    }
}

#[cfg(test)]
mod tests;
