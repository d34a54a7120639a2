//! One stock as of one moment, and what callers are shown of it.

use std::time::Duration;

use chrono::{DateTime, Utc};
use floodwall_model::{Name, NodeName, Problem, ProblemKind, Revision};
use floodwall_store::Guard;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::ledger::Ledger;
use super::records::{StockName, Stub, Terms, restore_key, terms_key};
use super::shelves::Stored;

/// A stock's counts.
#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct StockStatus {
    /// Its name.
    pub name: Name,
    /// How many items there are.
    pub total: u64,
    /// How many are still on sale.
    pub left: u64,
    /// Tickets that go back on sale unless they are confirmed.
    pub held: u64,
    /// Tickets that are their buyers' to keep.
    pub confirmed: u64,
    /// Tickets that the order service has yet to acknowledge.
    pub waiting: u64,
    /// The highest ticket number given out.
    pub last_ticket: u64,
    /// The order service has dealt with all tickets up to this one.
    pub acknowledged: u64,
    /// How many buyers are barred.
    pub barred: u64,
    /// How long a buyer has to confirm.
    #[serde(with = "floodwall_model::duration", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub hold: Option<Duration>,
    /// True from a restore until an operator confirms the count. Nothing is sold meanwhile.
    pub frozen: bool,
    /// The server that gives out its tickets, once one has been needed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owner: Option<NodeName>,
    /// Any server that has reached this revision shows these counts, or later ones.
    pub revision: Revision,
}

/// Whether a ticket can still lapse.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum TicketState {
    /// It goes back on sale unless it is confirmed in time.
    Held,
    /// It is the buyer's until it is released.
    Confirmed,
}

/// One buyer's right to one item.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Ticket {
    /// Its number. Numbers rise from 1, and none is used twice.
    pub ticket: u64,
    /// Whose it is.
    pub buyer: Name,
    /// Whether it can still lapse.
    pub state: TicketState,
    /// When it was given out.
    pub taken: DateTime<Utc>,
    /// When its hold ends.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires: Option<DateTime<Utc>>,
}

#[derive(Clone, Copy)]
pub(super) struct Sale<'a> {
    pub(super) name: &'a StockName,
    pub(super) terms: &'a Stored<Terms>,
    pub(super) restore: &'a Stored<Option<String>>,
    pub(super) ledger: &'a Ledger,
}

impl<'a> Sale<'a> {
    pub(super) fn id(self) -> &'a str {
        &self.terms.value.sale
    }

    pub(super) fn left(self) -> u64 {
        self.terms.value.total.saturating_sub(self.ledger.taken())
    }

    pub(super) fn is_frozen(self) -> bool {
        self.terms.value.counted_after != self.restore.value
    }

    /// A frozen stock is not sold out, whatever its count says.
    pub(super) fn is_sold_out(self) -> bool {
        self.left() == 0 && !self.is_frozen()
    }

    pub(super) fn last_ticket(self) -> u64 {
        self.ledger.tally.last_ticket.max(self.terms.value.numbers_above)
    }

    pub(super) fn revision(self) -> Revision {
        *self.ledger.changed.borrow()
    }

    /// The tickets that are due to go back on sale.
    pub(super) fn lapsed(self, now: DateTime<Utc>) -> impl Iterator<Item = u64> + 'a {
        let may_lapse = !self.is_frozen() && self.terms.value.holds_kept_until.is_none_or(|until| until <= now);
        self.ledger.expired(now).take_while(move |_| may_lapse)
    }

    /// These hold while no operator has changed the stock and no restore has frozen it.
    pub(super) fn guards(self) -> Vec<Guard> {
        vec![
            Guard::Modified(terms_key(self.name), self.terms.modified),
            Guard::Modified(restore_key(), self.restore.modified),
        ]
    }

    pub(super) fn admit(self, buyer: &Name) -> Result<(), Problem> {
        if self.ledger.barred.contains(buyer) {
            let detail = format!("buyer \"{buyer}\" is barred from {}", self.name);
            return Err(Problem::new(ProblemKind::Forbidden, detail).in_field("buyer"));
        }
        Ok(())
    }

    /// Refuses a caller that is following an earlier stock of the same name.
    pub(super) fn expect(self, sale: Option<&str>) -> Result<(), Problem> {
        if sale.is_some_and(|sale| sale != self.id()) {
            let detail = format!("{} has been deleted and made anew; read its winners from the start", self.name);
            return Err(Problem::new(ProblemKind::Conflict, detail).in_field("sale"));
        }
        Ok(())
    }

    pub(super) fn ticket(self, number: u64, stub: &Stub) -> Ticket {
        let expires = stub.expires.map(|end| self.terms.value.holds_kept_until.map_or(end, |kept| kept.max(end)));
        let state = if expires.is_some() { TicketState::Held } else { TicketState::Confirmed };
        Ticket { ticket: number, buyer: stub.buyer.clone(), state, taken: stub.taken, expires }
    }

    pub(super) fn status(self, owner: Option<NodeName>) -> StockStatus {
        let Self { ledger, terms, .. } = self;
        StockStatus {
            name: self.name.name.clone(),
            // Tickets that went out while a lower total was on its way are honoured.
            total: terms.value.total.max(ledger.taken()),
            left: self.left(),
            held: ledger.held(),
            confirmed: ledger.taken() - ledger.held(),
            waiting: ledger.waiting_below(u64::MAX),
            last_ticket: self.last_ticket(),
            acknowledged: ledger.tally.acknowledged,
            barred: ledger.barred.len() as u64,
            hold: terms.value.hold,
            frozen: self.is_frozen(),
            owner,
            revision: self.revision(),
        }
    }
}
