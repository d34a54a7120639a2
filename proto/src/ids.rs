//! Layouts and reservations, to and from the wire.

use std::time::Duration;

use chrono::{DateTime, Utc};
use floodwall_idgen::{DEFAULT_GENERATOR, Grant, IssuerKind, Layout, Request, Shape};
use floodwall_model::{Name, NodeName, Problem};

use crate::v1;

/// The generator that a request names, where none means the default one.
pub fn generator(named: &str) -> &str {
    if named.is_empty() { DEFAULT_GENERATOR } else { named }
}

/// The time in a request's `field`.
pub fn time(field: &str, millis: i64) -> Result<DateTime<Utc>, Problem> {
    DateTime::from_timestamp_millis(millis)
        .ok_or_else(|| Problem::invalid(field, format!("{millis} is not a time in milliseconds since 1970")))
}

impl From<Layout> for v1::IdLayout {
    fn from(layout: Layout) -> Self {
        let Shape { epoch, tick, time_bits, tag_bits, machine_bits, sequence_bits, floor } = *layout;
        let (epoch_ms, tick_ms) = (epoch.timestamp_millis(), tick.as_millis() as u32);
        Self { epoch_ms, tick_ms, time_bits, tag_bits, machine_bits, sequence_bits, floor }
    }
}

impl TryFrom<v1::IdLayout> for Layout {
    type Error = Problem;

    fn try_from(wire: v1::IdLayout) -> Result<Self, Problem> {
        let v1::IdLayout { epoch_ms, tick_ms, time_bits, tag_bits, machine_bits, sequence_bits, floor } = wire;
        let (epoch, tick) = (time("epoch_ms", epoch_ms)?, Duration::from_millis(tick_ms.into()));
        Shape { epoch, tick, time_bits, tag_bits, machine_bits, sequence_bits, floor }.try_into()
    }
}

impl v1::MachineRequest {
    /// `request`, about `machine`.
    pub fn new(machine: u32, request: &Request) -> Self {
        Self {
            generator: request.generator.to_string(),
            layout: Some(request.layout.into()),
            node: request.node.to_string(),
            holder: request.holder.to_string(),
            now_ms: request.now,
            until_ms: request.until,
            machine,
        }
    }
}

/// Whatever comes over the wire is an application's.
impl TryFrom<v1::MachineRequest> for Request {
    type Error = Problem;

    fn try_from(wire: v1::MachineRequest) -> Result<Self, Problem> {
        // Host names have no `@`, so an application cannot report a time in a server's name.
        if !wire.node.contains('@') {
            return Err(Problem::invalid("node", "must be of the form APP@HOST"));
        }
        Ok(Self {
            generator: Name::in_field("generator", generator(&wire.generator))?,
            layout: wire.layout.ok_or_else(|| Problem::invalid("layout", "is missing"))?.try_into()?,
            kind: IssuerKind::Sdk,
            node: NodeName::new(&wire.node)?,
            holder: Name::in_field("holder", &wire.holder)?,
            now: time("now_ms", wire.now_ms)?.timestamp_millis(),
            until: wire.until_ms,
        })
    }
}

impl From<Grant> for v1::MachineGrant {
    fn from(Grant { machine, after, until }: Grant) -> Self {
        Self { machine, after_ms: after, until_ms: until }
    }
}

impl From<v1::MachineGrant> for Grant {
    fn from(wire: v1::MachineGrant) -> Self {
        Self { machine: wire.machine, after: wire.after_ms, until: wire.until_ms }
    }
}
