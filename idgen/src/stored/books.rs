//! All that is stored about IDs, in memory. It may lag, so each write is guarded by what it was planned on.

use std::collections::BTreeMap;

use floodwall_model::{Name, NodeName, Problem, ProblemKind, Revision};
use floodwall_store::{Entry, Error, Key, LeaseId};

use super::records::{Block, Place, Report, Reservation};
use crate::Layout;
use crate::time::Millis;

#[derive(Default)]
pub(super) struct Books {
    pub(super) layouts: BTreeMap<Name, Layout>,
    machines: BTreeMap<Name, BTreeMap<u32, Machine>>,
    pub(super) reports: BTreeMap<NodeName, Report>,
    pub(super) block: Block,
    pub(super) block_written: Revision,
}

/// One machine ID. The default is one that was never claimed.
#[derive(Default)]
pub(super) struct Machine {
    pub(super) reservation: Option<Reservation>,
    /// The revision of the reservation's key.
    pub(super) written: Revision,
    pub(super) lease: Option<LeaseId>,
}

impl Machine {
    pub(super) fn reserved_until(&self) -> Option<Millis> {
        self.reservation.as_ref().map(|reservation| reservation.until)
    }

    pub(super) fn is_free(&self, now: Millis) -> bool {
        self.lease.is_none() && self.reserved_until().is_none_or(|until| until < now)
    }
}

impl Books {
    pub(super) fn layout(&self, generator: &str) -> Result<Layout, Problem> {
        self.layouts.get(generator).copied().ok_or_else(|| {
            let detail = format!("there is no generator named \"{generator}\"; `floodwall generator create` makes one");
            Problem::new(ProblemKind::NotFound, detail).in_field("generator")
        })
    }

    /// The machine IDs that have ever been claimed.
    pub(super) fn machines(&self, generator: &str) -> &BTreeMap<u32, Machine> {
        static NONE: BTreeMap<u32, Machine> = BTreeMap::new();
        self.machines.get(generator).unwrap_or(&NONE)
    }

    /// A value that cannot be read is left out. Guards then keep anyone from building on it.
    pub(super) fn put(&mut self, entry: &Entry) {
        if let Err(cause) = self.try_put(entry) {
            tracing::error!(%cause, "ignoring a stored value");
        }
    }

    fn try_put(&mut self, entry: &Entry) -> Result<(), Error> {
        match Place::of(&entry.key) {
            Some(Place::Layout(generator)) => drop(self.layouts.insert(generator, entry.json()?)),
            Some(Place::Reservation(generator, number)) => {
                let machine = self.machine(generator, number);
                (machine.reservation, machine.written) = (Some(entry.json()?), entry.modified);
            }
            Some(Place::Holder(generator, number)) => self.machine(generator, number).lease = entry.lease,
            Some(Place::Report(node)) => drop(self.reports.insert(node, entry.json()?)),
            Some(Place::Block) => (self.block, self.block_written) = (entry.json()?, entry.modified),
            None => {}
        }
        Ok(())
    }

    pub(super) fn delete(&mut self, key: &Key) {
        match Place::of(key) {
            Some(Place::Holder(generator, number)) => self.machine(generator, number).lease = None,
            Some(Place::Report(node)) => drop(self.reports.remove(&node)),
            // Only a mistake deletes the others. IDs were issued under them, so what they said is kept.
            Some(Place::Reservation(generator, number)) => {
                let machine = self.machine(generator, number);
                machine.written = Revision::ZERO;
                machine.reservation.iter_mut().for_each(|reservation| reservation.holder = None);
            }
            Some(Place::Block) => self.block_written = Revision::ZERO,
            Some(Place::Layout(_)) | None => {}
        }
    }

    fn machine(&mut self, generator: Name, number: u32) -> &mut Machine {
        self.machines.entry(generator).or_default().entry(number).or_default()
    }
}
