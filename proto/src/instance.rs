//! Instances and their filters, to and from the wire.

use floodwall_model::{Address, Instance, InstanceFilter, InstanceId, InstanceState, Name, Problem};

use crate::v1;

fn zone(text: &str) -> Result<Option<Name>, Problem> {
    (!text.is_empty()).then(|| Name::in_field("zone", text)).transpose()
}

impl TryFrom<v1::Instance> for Instance {
    type Error = Problem;

    fn try_from(wire: v1::Instance) -> Result<Self, Problem> {
        // A state from a later release is not known to be up.
        let up = wire.state == v1::InstanceState::Up as i32;
        Ok(Self {
            id: InstanceId::new(&wire.id)?,
            address: Address::new(&wire.address)?,
            state: if up { InstanceState::Up } else { InstanceState::Suspect },
            weight: wire.weight,
            zone: zone(&wire.zone)?,
            metadata: wire.metadata,
            tags: wire.tags,
            isolated: wire.isolated,
            failing: wire.failing,
        })
    }
}

impl From<Instance> for v1::Instance {
    fn from(instance: Instance) -> Self {
        let state = match instance.state {
            InstanceState::Up => v1::InstanceState::Up,
            InstanceState::Suspect => v1::InstanceState::Suspect,
        };
        Self {
            id: instance.id.as_str().into(),
            address: instance.address.as_str().into(),
            state: state.into(),
            weight: instance.weight,
            zone: instance.zone.as_deref().unwrap_or_default().into(),
            metadata: instance.metadata,
            tags: instance.tags,
            isolated: instance.isolated,
            failing: instance.failing,
        }
    }
}

impl TryFrom<v1::InstanceFilter> for InstanceFilter {
    type Error = Problem;

    fn try_from(wire: v1::InstanceFilter) -> Result<Self, Problem> {
        Ok(Self { zone: zone(&wire.zone)?, metadata: wire.metadata, include_isolated: wire.include_isolated })
    }
}

impl From<InstanceFilter> for v1::InstanceFilter {
    fn from(InstanceFilter { zone, metadata, include_isolated }: InstanceFilter) -> Self {
        Self { zone: zone.as_deref().unwrap_or_default().into(), metadata, include_isolated }
    }
}
