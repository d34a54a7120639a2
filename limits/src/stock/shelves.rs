//! All stock in memory, as the store has it.

use std::collections::{BTreeMap, HashMap};

use async_trait::async_trait;
use floodwall_model::{Namespace, Problem, ProblemKind, Revision};
use floodwall_quotas::{Metered, Tally};
use floodwall_store::{Entry, Error, Event, Key, Snapshot, View};
use parking_lot::{RwLock, RwLockReadGuard};

use super::ledger::{Ledger, bytes_of};
use super::records::{Part, ROOT, Slot, StockName, Terms};
use super::sale::Sale;

/// A value with the revision that wrote it, for guards.
#[derive(Default)]
pub(super) struct Stored<T> {
    pub(super) value: T,
    pub(super) modified: Revision,
}

#[derive(Default)]
pub(super) struct Contents {
    terms: BTreeMap<StockName, Stored<Terms>>,
    /// By sale ID.
    ledgers: HashMap<String, Ledger>,
    pub(super) restore: Stored<Option<String>>,
    tally: Tally,
}

impl Contents {
    pub(super) fn sale(&self, name: &StockName) -> Result<Sale<'_>, Problem> {
        let found = self.terms.get_key_value(name).and_then(|listed| self.open(listed));
        found.ok_or_else(|| {
            Problem::new(ProblemKind::NotFound, format!("there is no {name} in namespace \"{}\"", name.namespace))
        })
    }

    /// Every stock, by namespace and name.
    pub(super) fn sales(&self) -> impl Iterator<Item = Sale<'_>> {
        self.terms.iter().filter_map(|listed| self.open(listed))
    }

    pub(super) fn sales_in<'a>(&'a self, namespace: &'a Namespace) -> impl Iterator<Item = Sale<'a>> {
        self.terms.iter().filter(move |(name, _)| name.namespace == *namespace).filter_map(|listed| self.open(listed))
    }

    pub(super) fn count(&self) -> usize {
        self.terms.len()
    }

    /// A sale that is deleted, and not yet swept away.
    pub(super) fn deleted(&self) -> Option<(&String, &Ledger)> {
        self.ledgers.iter().find(|(_, ledger)| ledger.deleted)
    }

    fn open<'a>(&'a self, (name, terms): (&'a StockName, &'a Stored<Terms>)) -> Option<Sale<'a>> {
        Some(Sale { name, terms, restore: &self.restore, ledger: self.ledgers.get(&terms.value.sale)? })
    }

    /// Takes in one write, or a deletion if there is no `entry`.
    pub(super) fn write(&mut self, revision: Revision, key: &Key, entry: Option<&Entry>) {
        let modified = entry.map_or(Revision::ZERO, |entry| entry.modified);
        match Slot::of(key) {
            Some(Slot::Terms(name)) => {
                let terms = entry.map(Entry::json::<Terms>).transpose().unwrap_or_else(|cause| {
                    tracing::error!(%cause, "ignoring a stock");
                    None
                });
                let old = self.terms.remove(&name).map(|old| old.value);
                for Terms { sale, .. } in old.iter().chain(&terms) {
                    touch(&mut self.ledgers, sale.clone(), revision);
                }
                // A sale's bars are loaded before its terms.
                let ledger = terms.as_ref().and_then(|terms| self.ledgers.get_mut(&terms.sale));
                if let Some(ledger) = ledger.filter(|ledger| ledger.namespace.is_none()) {
                    self.tally.change(ledger.namespace.insert(name.namespace.clone()), 0, ledger.bytes);
                }
                self.terms.extend(terms.map(|value| (name, Stored { value, modified })));
            }
            Some(Slot::Restore) => {
                let value = entry.map(|entry| String::from_utf8_lossy(&entry.value).into_owned());
                self.restore = Stored { value, modified };
                self.ledgers.values().for_each(|ledger| ledger.changed.send_modify(|changed| *changed = revision));
            }
            Some(Slot::OfSale(sale, Part::Tombstone)) if entry.is_none() => drop(self.ledgers.remove(&sale)),
            Some(Slot::OfSale(sale, part)) => {
                let ledger = touch(&mut self.ledgers, sale, revision);
                let before = ledger.bytes;
                if let Err(cause) = write_part(ledger, part, entry, modified) {
                    tracing::error!(%cause, "a stock can no longer be counted");
                    ledger.damage = Some(cause);
                }
                ledger.namespace.iter().for_each(|namespace| self.tally.change(namespace, before, ledger.bytes));
            }
            None => {}
        }
    }
}

fn touch(ledgers: &mut HashMap<String, Ledger>, sale: String, revision: Revision) -> &mut Ledger {
    let ledger = ledgers.entry(sale).or_default();
    ledger.changed.send_if_modified(|changed| std::mem::replace(changed, revision) != revision);
    ledger
}

fn write_part(ledger: &mut Ledger, part: Part, entry: Option<&Entry>, modified: Revision) -> Result<(), Error> {
    match part {
        Part::Ticket(number) => ledger.set(number, entry.map(Entry::json).transpose()?),
        Part::Tally => {
            (ledger.tally, ledger.tallied) = (entry.map(Entry::json).transpose()?.unwrap_or_default(), modified)
        }
        Part::Bar(buyer) if entry.is_some() => {
            ledger.bytes += bytes_of(&buyer) * u64::from(ledger.barred.insert(buyer))
        }
        Part::Bar(buyer) => ledger.bytes -= bytes_of(&buyer) * u64::from(ledger.barred.remove(&buyer)),
        Part::Tombstone => ledger.deleted = true,
    }
    Ok(())
}

#[derive(Default)]
pub(super) struct Shelves(RwLock<Contents>);

impl Shelves {
    pub(super) fn read(&self) -> RwLockReadGuard<'_, Contents> {
        self.0.read()
    }

    /// Waits until `find` finds something in the stock, or there is no such stock.
    pub(super) async fn wait_for<T>(
        &self,
        name: &StockName,
        mut find: impl FnMut(Sale<'_>) -> Option<T>,
    ) -> Result<T, Problem> {
        loop {
            let mut changes = {
                let contents = self.read();
                let sale = contents.sale(name)?;
                if let Some(found) = find(sale) {
                    return Ok(found);
                }
                sale.ledger.changed.subscribe()
            };
            // It closes when everything is loaded afresh, which is a change too.
            drop(changes.changed().await);
        }
    }
}

impl Metered for Shelves {
    fn read(&self, reader: &mut dyn FnMut(&Tally)) {
        reader(&self.0.read().tally);
    }
}

#[async_trait]
impl View for Shelves {
    fn root(&self) -> &'static str {
        ROOT
    }

    async fn load(&self, snapshot: &Snapshot) -> Result<(), Error> {
        let mut contents = Contents::default();
        snapshot.each(Key::new(ROOT), |entry| contents.write(snapshot.revision(), &entry.key, Some(&entry))).await?;
        // The old contents are freed outside the lock.
        std::mem::swap(&mut *self.0.write(), &mut contents);
        Ok(())
    }

    fn apply(&self, revision: Revision, events: &[Event]) {
        let mut contents = self.0.write();
        for event in events {
            match event {
                Event::Put(entry) => contents.write(revision, &entry.key, Some(entry)),
                Event::Delete(key) => contents.write(revision, key, None),
            }
        }
    }
}
