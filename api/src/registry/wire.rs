//! The registry's gRPC messages, to and from the room's types. On the wire, empty or 0 means absent.

use std::time::Duration;

use floodwall_access::Reason;
use floodwall_model::{Address, InstanceId, Name, Namespace, Problem, ServiceName, json};
use floodwall_proto::v1;
use floodwall_registry::{
    Beat, Claim, Confirmations, InstancePath, Probe, Registered, Registration, ServiceList, ServicePath, ServiceSummary,
};

pub(super) fn service(namespace: &str, service: &str) -> Result<ServicePath, Problem> {
    Ok(ServicePath { namespace: Namespace::or_default(namespace)?, name: ServiceName::new(service)? })
}

pub(super) fn instance(namespace: &str, name: &str, id: &str) -> Result<InstancePath, Problem> {
    Ok(service(namespace, name)?.instance(InstanceId::new(id)?))
}

pub(super) fn text(text: &str) -> Option<&str> {
    (!text.is_empty()).then_some(text)
}

fn duration(millis: u64) -> Option<Duration> {
    (millis != 0).then(|| Duration::from_millis(millis))
}

pub(super) fn reason(text: String) -> Result<Option<Reason>, Problem> {
    (!text.is_empty()).then(|| Reason::try_from(text)).transpose().map_err(|why| Problem::invalid("reason", why))
}

pub(super) fn registration(request: &mut v1::RegisterRequest) -> Result<Registration, Problem> {
    Ok(Registration {
        address: Address::new(&request.address)?,
        ttl: duration(request.ttl_ms),
        weight: request.weight,
        zone: text(&request.zone).map(|zone| Name::in_field("zone", zone)).transpose()?,
        metadata: std::mem::take(&mut request.metadata),
        tags: std::mem::take(&mut request.tags),
        check: request.check.take().map(probe).transpose()?,
    })
}

fn probe(wire: v1::InstanceProbe) -> Result<Probe, Problem> {
    let usual = Probe::new(json::read(serde_json::Value::from(wire.protocol), "check.protocol")?);
    let port = u16::try_from(wire.port).map_err(|_| Problem::invalid("check.port", "may be at most 65535"))?;
    Ok(Probe {
        port: (port != 0).then_some(port),
        path: wire.path,
        interval: duration(wire.interval_ms).unwrap_or(usual.interval),
        timeout: duration(wire.timeout_ms).unwrap_or(usual.timeout),
        ..usual
    })
}

pub(super) fn claim(claim: Claim<Registered>) -> v1::RegisterResponse {
    match claim {
        Claim::Granted(Registered { ttl, session, revision }) => v1::RegisterResponse {
            ttl_ms: ttl.unwrap_or_default().as_millis() as u64,
            session: session.into(),
            revision: revision.0,
            holder: String::new(),
        },
        Claim::HeldBy(holder) => v1::RegisterResponse { holder: holder.into(), ..Default::default() },
    }
}

pub(super) fn outcome(beat: Beat) -> i32 {
    i32::from(match beat {
        Beat::Renewed => v1::BeatOutcome::Renewed,
        Beat::Unknown => v1::BeatOutcome::Unknown,
        Beat::Superseded => v1::BeatOutcome::Superseded,
    })
}

pub(super) fn confirmations(confirmations: Confirmations) -> v1::AwaitCallersResponse {
    v1::AwaitCallersResponse {
        done: confirmations.done,
        confirmed: confirmations.confirmed as u32,
        pending: confirmations.pending.iter().map(|caller| (&caller.client).into()).collect(),
        silent_servers: confirmations.silent_servers.iter().map(ToString::to_string).collect(),
    }
}

pub(super) fn services(list: ServiceList) -> v1::ListServicesResponse {
    let summary = |summary: ServiceSummary| v1::ServiceSummary {
        name: summary.name.to_string(),
        instances: summary.instances as u32,
        suspect: summary.suspect as u32,
        isolated: summary.isolated as u32,
        held: summary.held as u32,
    };
    v1::ListServicesResponse { revision: list.revision.0, services: list.items.into_iter().map(summary).collect() }
}
