//! Turns the orders that are waiting into one guarded transaction. No I/O, and the time is passed in.

use std::collections::{BTreeMap, HashMap};

use chrono::{DateTime, Utc};
use floodwall_model::{Name, Problem, ProblemKind};
use floodwall_store::{Guard, Op, Txn};
use serde::{Deserialize, Serialize};

use super::records::{Part, Stub, Tally};
use super::sale::{Sale, Ticket};

/// Each order writes at most one ticket, and the tally takes one more write.
pub(super) const MOST_TICKETS: usize = Txn::MAX_PARTS - 1;

/// What only a stock's owner can do. A `ticket` narrows an order to that one of the buyer's.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Order {
    Take {
        buyer: Name,
    },
    Confirm {
        buyer: Name,
        ticket: Option<u64>,
    },
    Release {
        buyer: Name,
        ticket: Option<u64>,
    },
    Acknowledge {
        ticket: u64,
        sale: Option<String>,
    },
    /// Changes nothing, and so tells the asker how far its mirror must get.
    Nothing,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Answer {
    /// The order gave out, confirmed or took back this ticket.
    Changed(Ticket),
    /// The buyer had this ticket already, just so.
    Unchanged(Ticket),
    NoTicket,
    Frozen,
}

pub(super) struct Batch<'a> {
    sale: Sale<'a>,
    now: DateTime<Utc>,
    tally: Tally,
    /// What comes back is not sold in the same batch, so that all who say "sold out" hear of it first.
    left: u64,
    /// The tickets to write, or with `None` to remove.
    writes: BTreeMap<u64, Option<Stub>>,
    new_tickets: HashMap<Name, u64>,
}

impl<'a> Batch<'a> {
    pub(super) fn new(sale: Sale<'a>, now: DateTime<Utc>) -> Self {
        let (writes, new_tickets) = Default::default();
        Self { sale, now, tally: sale.ledger.tally, left: sale.left(), writes, new_tickets }
    }

    /// Adds `order`. Its answer holds only once the transaction is written.
    pub(super) fn add(&mut self, order: &Order) -> Result<Answer, Problem> {
        match order {
            Order::Take { buyer } => self.sale.admit(buyer).map(|()| self.take(buyer)),
            Order::Confirm { buyer, ticket } => self.sale.admit(buyer).map(|()| self.confirm(buyer, *ticket)),
            Order::Release { buyer, ticket } => Ok(self.release(buyer, *ticket)),
            Order::Acknowledge { ticket, sale } => {
                self.acknowledge(*ticket, sale.as_deref()).map(|()| Answer::NoTicket)
            }
            Order::Nothing => Ok(Answer::NoTicket),
        }
    }

    fn ticket_of(&self, buyer: &Name, only: Option<u64>) -> Option<(u64, Stub)> {
        let stored = self.sale.ledger.ticket_of(buyer);
        let number = self.new_tickets.get(buyer).copied().or(stored.map(|(number, _)| number))?;
        let stub = self.writes.get(&number).map_or(stored.map(|(_, stub)| stub), Option::as_ref)?;
        only.is_none_or(|only| only == number).then(|| (number, stub.clone()))
    }

    fn take(&mut self, buyer: &Name) -> Answer {
        if let Some((number, stub)) = self.ticket_of(buyer, None) {
            return Answer::Unchanged(self.sale.ticket(number, &stub));
        } else if self.sale.is_frozen() {
            return Answer::Frozen;
        } else if self.left == 0 {
            return Answer::NoTicket;
        }
        self.left -= 1;
        let number = self.last_ticket() + 1;
        self.tally.last_ticket = number;
        self.new_tickets.insert(buyer.clone(), number);
        let expires = self.sale.terms.value.hold.map(|hold| self.now + hold);
        self.put(number, Stub { buyer: buyer.clone(), taken: self.now, expires })
    }

    fn confirm(&mut self, buyer: &Name, only: Option<u64>) -> Answer {
        match self.ticket_of(buyer, only) {
            Some((number, stub)) if stub.expires.is_some() => self.put(number, Stub { expires: None, ..stub }),
            Some((number, stub)) => Answer::Unchanged(self.sale.ticket(number, &stub)),
            None => Answer::NoTicket,
        }
    }

    fn release(&mut self, buyer: &Name, only: Option<u64>) -> Answer {
        let Some((number, stub)) = self.ticket_of(buyer, only) else { return Answer::NoTicket };
        self.writes.insert(number, None);
        Answer::Changed(self.sale.ticket(number, &stub))
    }

    fn acknowledge(&mut self, ticket: u64, sale: Option<&str>) -> Result<(), Problem> {
        self.sale.expect(sale)?;
        let last = self.sale.last_ticket();
        if ticket > last {
            let detail = format!("ticket {ticket} has not been given out; the last one is {last}");
            return Err(Problem::new(ProblemKind::Conflict, detail).in_field("ticket"));
        }
        self.tally.acknowledged = self.tally.acknowledged.max(ticket);
        Ok(())
    }

    fn last_ticket(&self) -> u64 {
        self.tally.last_ticket.max(self.sale.last_ticket())
    }

    fn put(&mut self, number: u64, stub: Stub) -> Answer {
        let ticket = self.sale.ticket(number, &stub);
        self.writes.insert(number, Some(stub));
        Answer::Changed(ticket)
    }

    /// Fills the batch with tickets whose hold has ended, and returns how many.
    pub(super) fn add_lapses(&mut self) -> usize {
        let untouched = self.sale.lapsed(self.now).filter(|number| !self.writes.contains_key(number));
        let lapsed: Vec<_> = untouched.take(MOST_TICKETS.saturating_sub(self.writes.len())).collect();
        self.writes.extend(lapsed.iter().map(|number| (*number, None)));
        lapsed.len()
    }

    /// Whether a stock that was sold out will have something to sell again.
    pub(super) fn reopens(&self) -> bool {
        self.sale.left() == 0 && self.writes.values().any(Option::is_none)
    }

    /// The transaction, unless there is nothing to write.
    pub(super) fn into_txn(self) -> Option<Txn> {
        let Self { sale, tally, writes, .. } = self;
        if writes.is_empty() && tally == sale.ledger.tally {
            return None;
        }
        let write = |(number, stub): (u64, Option<Stub>)| {
            let key = Part::Ticket(number).key(sale.id());
            match stub {
                Some(stub) => Op::put_json(key, &stub, None),
                None => Op::Delete(key),
            }
        };
        let tally_key = Part::Tally.key(sale.id());
        let mut guards = sale.guards();
        guards.push(Guard::Modified(tally_key.clone(), sale.ledger.tallied));
        let ops: Vec<_> = writes.into_iter().map(write).chain([Op::put_json(tally_key, &tally, None)]).collect();
        Some(Txn::new(guards, ops))
    }
}

#[cfg(test)]
mod tests;
