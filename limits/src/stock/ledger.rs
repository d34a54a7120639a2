//! One sale's tickets and bars in memory, indexed for each question that is asked of them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Bound::{Excluded, Unbounded};

use chrono::{DateTime, Utc};
use floodwall_model::{Name, Namespace, Revision};
use floodwall_store::Error;
use tokio::sync::watch;

use super::records::{Stub, Tally};

/// Tickets are also counted by runs of this many numbers, so that a place in line needs no walk over all.
const RUN: u64 = 1024;

/// About what a ticket or a bar of `buyer` takes, with its key and its indexes.
pub(super) fn bytes_of(buyer: &Name) -> u64 {
    192 + buyer.len() as u64
}

#[derive(Default)]
pub(super) struct Ledger {
    pub(super) tally: Tally,
    pub(super) tallied: Revision,
    pub(super) barred: BTreeSet<Name>,
    pub(super) deleted: bool,
    /// Where its bytes are counted, once its terms have been read.
    pub(super) namespace: Option<Namespace>,
    /// What its tickets and bars take of that quota.
    pub(super) bytes: u64,
    /// A value that could not be read. The count is then unknown, so nothing more is sold.
    pub(super) damage: Option<Error>,
    /// The newest revision that changed the sale.
    pub(super) changed: watch::Sender<Revision>,
    tickets: BTreeMap<u64, Stub>,
    by_buyer: HashMap<Name, u64>,
    by_expiry: BTreeSet<(DateTime<Utc>, u64)>,
    by_run: BTreeMap<u64, u64>,
}

impl Ledger {
    /// Writes or removes one ticket.
    pub(super) fn set(&mut self, number: u64, stub: Option<Stub>) {
        if let Some(old) = self.tickets.remove(&number) {
            self.bytes -= bytes_of(&old.buyer);
            // One batch can take a buyer's ticket back and give them another.
            if self.by_buyer.get(&old.buyer) == Some(&number) {
                self.by_buyer.remove(&old.buyer);
            }
            if let Some(expires) = old.expires {
                self.by_expiry.remove(&(expires, number));
            }
            let in_run = self.by_run.entry(number / RUN).or_default();
            *in_run -= 1;
            if *in_run == 0 {
                self.by_run.remove(&(number / RUN));
            }
        }
        if let Some(stub) = stub {
            self.bytes += bytes_of(&stub.buyer);
            self.by_buyer.insert(stub.buyer.clone(), number);
            self.by_expiry.extend(stub.expires.map(|expires| (expires, number)));
            *self.by_run.entry(number / RUN).or_default() += 1;
            self.tickets.insert(number, stub);
        }
    }

    pub(super) fn taken(&self) -> u64 {
        self.tickets.len() as u64
    }

    pub(super) fn held(&self) -> u64 {
        self.by_expiry.len() as u64
    }

    pub(super) fn ticket_of(&self, buyer: &Name) -> Option<(u64, &Stub)> {
        self.by_buyer.get(buyer).map(|number| (*number, &self.tickets[number]))
    }

    /// The tickets above `number`, in order.
    pub(super) fn after(&self, number: u64) -> impl Iterator<Item = (u64, &Stub)> {
        self.tickets.range((Excluded(number), Unbounded)).map(|(number, stub)| (*number, stub))
    }

    /// The tickets whose hold has ended by `now`, the oldest first.
    pub(super) fn expired(&self, now: DateTime<Utc>) -> impl Iterator<Item = u64> {
        self.by_expiry.iter().take_while(move |(expires, _)| *expires <= now).map(|(_, number)| *number)
    }

    /// How many tickets below `number` are not yet acknowledged.
    pub(super) fn waiting_below(&self, number: u64) -> u64 {
        self.count_below(number).saturating_sub(self.count_below(self.tally.acknowledged + 1))
    }

    fn count_below(&self, number: u64) -> u64 {
        let whole_runs: u64 = self.by_run.range(..number / RUN).map(|(_, count)| count).sum();
        whole_runs + self.tickets.range(number / RUN * RUN..number).count() as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_place_in_line_skips_tickets_that_are_acknowledged_or_gone() {
        let (mut ledger, mut random) = (Ledger::default(), fastrand::Rng::with_seed(7));
        for number in 1..=5000u64 {
            let buyer = Name::new(&number.to_string()).unwrap();
            ledger.set(number, Some(Stub { buyer, taken: DateTime::UNIX_EPOCH, expires: None }));
        }
        (1000..2100).chain((0..900).map(|_| random.u64(1..=5000))).for_each(|number| ledger.set(number, None));
        for _ in 0..200 {
            let (acknowledged, number) = (random.u64(..5000), random.u64(..5002));
            ledger.tally.acknowledged = acknowledged;
            let walked = ledger.after(acknowledged).take_while(|(other, _)| *other < number).count();
            assert_eq!(ledger.waiting_below(number), walked as u64);
        }
    }
}
