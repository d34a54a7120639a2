//! What operators see: generators, who holds their machine IDs, and what nodes say the time is.

use chrono::{DateTime, Utc};
use floodwall_model::{Name, NodeName};
use serde::Serialize;
use utoipa::ToSchema;

use super::books::Books;
use super::rules::kept_for_servers;
use crate::time::{Millis, date};
use crate::{IssuerKind, Layout, Shape};

/// A generator, with what follows from its layout.
#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct Generator {
    /// Its name.
    pub name: Name,
    /// Its layout.
    #[serde(flatten)]
    pub layout: Shape,
    /// The last time that an ID can hold.
    pub last_date: DateTime<Utc>,
    /// The most IDs a second that one issuer can keep up.
    pub peak_rate: u64,
    /// How many machine IDs it has.
    pub machines: u32,
    /// How many of those could be claimed now.
    pub free_machines: u32,
}

/// A generator's machine IDs.
#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct Machines {
    /// How many there are.
    pub total: u32,
    /// How many of them only servers get.
    pub kept_for_servers: u32,
    /// How many are neither held nor reserved.
    pub free: u32,
    /// How many of the free ones an application may take.
    pub free_for_sdk: u32,
    /// After a restore, none can be claimed until this time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub blocked_until: Option<DateTime<Utc>>,
    /// Those that are not free.
    pub items: Vec<TakenMachine>,
}

/// A machine ID that is not free.
#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct TakenMachine {
    /// The machine ID.
    pub machine: u32,
    /// Whether its holder lives.
    pub state: MachineState,
    /// Who claimed it.
    pub node: NodeName,
    /// What sort of process that is.
    pub kind: IssuerKind,
    /// No ID of it has a later time.
    pub reserved_until: DateTime<Utc>,
}

/// Why a machine ID is not free.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum MachineState {
    /// Its holder keeps extending it.
    Held,
    /// Its holder is gone or silent. It is free once its reservation has passed.
    Lapsing,
}

/// The time that a node last reported. It cannot start issuing with its clock behind that.
#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct ClockReport {
    /// The node.
    pub node: NodeName,
    /// Its time.
    pub time: DateTime<Utc>,
}

impl Books {
    pub(super) fn generator(&self, name: &Name, layout: &Layout, now: Millis) -> Generator {
        let Machines { total, free, .. } = self.survey(name, layout, now);
        let (last_date, peak_rate) = (layout.last_date(), layout.peak_rate());
        Generator { name: name.clone(), layout: **layout, last_date, peak_rate, machines: total, free_machines: free }
    }

    pub(super) fn survey(&self, generator: &str, layout: &Layout, now: Millis) -> Machines {
        let (total, kept) = (layout.machines(), kept_for_servers(layout).end);
        let taken = self.machines(generator).range(..total).filter(|(_, machine)| !machine.is_free(now));
        let items: Vec<_> = taken
            .filter_map(|(number, machine)| {
                let reservation = machine.reservation.as_ref()?;
                Some(TakenMachine {
                    machine: *number,
                    state: if machine.lease.is_some() { MachineState::Held } else { MachineState::Lapsing },
                    node: reservation.node.clone(),
                    kind: reservation.kind,
                    reserved_until: date(reservation.until),
                })
            })
            .collect();
        Machines {
            total,
            kept_for_servers: kept,
            free: total - items.len() as u32,
            free_for_sdk: total - kept - items.iter().filter(|item| item.machine >= kept).count() as u32,
            blocked_until: (self.block.until > now).then(|| date(self.block.until)),
            items,
        }
    }
}
