//! What shops and order services do. Each call is safe to repeat.

use std::time::Duration;

use floodwall_access::{Caller, Role};
use floodwall_model::{Name, Problem, ProblemKind, Revision};
use floodwall_quotas::Write;
use serde::Serialize;
use tokio::time::{Instant, sleep};

use super::batch::{Answer, Order};
use super::desk::Errand;
use super::ledger::bytes_of;
use super::sale::Sale;
use super::{StockName, Stocks, Ticket};

const OWNER_ANSWERS_WITHIN: Duration = Duration::from_secs(4);
/// This covers an owner's clean stop. After a crash the caller is told to try again, rather than held.
const ASK_AGAIN_FOR: Duration = Duration::from_secs(1);
const ASK_AGAIN_AFTER: Duration = Duration::from_millis(100);

/// The result of a call, with the revision from which on any server shows it.
#[derive(Debug)]
pub struct Receipt<T> {
    /// The result.
    pub value: T,
    /// Zero if the call did not need the owner.
    pub revision: Revision,
}

/// A ticket with its place in the order service's line.
#[derive(Debug, Serialize, utoipa::ToSchema)]
pub struct Standing {
    /// The ticket.
    #[serde(flatten)]
    pub ticket: Ticket,
    /// How many tickets the order service has to deal with before this one.
    pub ahead: u64,
    /// Whether it has dealt with this one.
    pub acknowledged: bool,
}

fn has_lost(sale: Sale<'_>, buyer: &Name) -> bool {
    sale.is_sold_out() && sale.ledger.ticket_of(buyer).is_none()
}

impl Stocks {
    /// Gives `buyer` a ticket, or the one that they have. `None` means sold out.
    pub async fn take(
        &self,
        caller: &Caller,
        stock: &StockName,
        buyer: &Name,
    ) -> Result<Receipt<Option<Ticket>>, Problem> {
        caller.require(Role::Service, &stock.namespace)?;
        let (answer, revision) = if self.look(stock, |sale| sale.admit(buyer).map(|()| has_lost(sale, buyer)))?? {
            (Answer::NoTicket, Revision::ZERO)
        } else {
            let is_new = self.look(stock, |sale| sale.ledger.ticket_of(buyer).is_none())?;
            let admit = || self.quotas.admit(&stock.namespace, Write::adding(bytes_of(buyer)));
            let _admission = is_new.then(admit).transpose()?;
            // A winner goes to the owner too: here their ticket could still show after it was released.
            Box::pin(self.ask(stock, Order::Take { buyer: buyer.clone() })).await?
        };
        let (outcome, value) = match answer {
            Answer::Changed(ticket) => (&self.metrics.won, Some(ticket)),
            Answer::Unchanged(ticket) => (&self.metrics.repeated, Some(ticket)),
            Answer::NoTicket => (&self.metrics.sold_out, None),
            Answer::Frozen => return Err(Problem::new(ProblemKind::Unavailable, frozen(stock))),
        };
        outcome.inc();
        Ok(Receipt { value, revision })
    }

    /// Ends the hold on `buyer`'s ticket, which must be number `ticket` if that is given.
    pub async fn confirm(
        &self,
        caller: &Caller,
        stock: &StockName,
        buyer: &Name,
        ticket: Option<u64>,
    ) -> Result<Receipt<Ticket>, Problem> {
        caller.require(Role::Service, &stock.namespace)?;
        match self.ask(stock, Order::Confirm { buyer: buyer.clone(), ticket }).await? {
            (Answer::Changed(value), revision) => {
                self.metrics.confirmed.inc();
                Ok(Receipt { value, revision })
            }
            (Answer::Unchanged(value), revision) => Ok(Receipt { value, revision }),
            _ => Err(no_ticket(ProblemKind::Conflict, stock, buyer)),
        }
    }

    /// Puts `buyer`'s ticket back on sale, unless it is another than `ticket`. Returns whether there was one.
    pub async fn release(
        &self,
        caller: &Caller,
        stock: &StockName,
        buyer: &Name,
        ticket: Option<u64>,
    ) -> Result<Receipt<bool>, Problem> {
        caller.require(Role::Service, &stock.namespace)?;
        let (answer, revision) = self.ask(stock, Order::Release { buyer: buyer.clone(), ticket }).await?;
        let value = matches!(answer, Answer::Changed(_));
        self.metrics.released.inc_by(value.into());
        Ok(Receipt { value, revision })
    }

    /// Notes that the order service has dealt with all tickets up to `ticket`, of `sale` if that is given.
    pub async fn acknowledge(
        &self,
        caller: &Caller,
        stock: &StockName,
        ticket: u64,
        sale: Option<String>,
    ) -> Result<Revision, Problem> {
        caller.require(Role::Service, &stock.namespace)?;
        Ok(self.ask(stock, Order::Acknowledge { ticket, sale }).await?.1)
    }

    /// `buyer`'s ticket and place in line, if they have one.
    pub async fn standing(&self, caller: &Caller, stock: &StockName, buyer: &Name) -> Result<Standing, Problem> {
        caller.require(Role::Viewer, &stock.namespace)?;
        if self.look(stock, |sale| sale.left() > 0 && sale.ledger.ticket_of(buyer).is_none())? {
            // They may have won through another server just now.
            self.ask(stock, Order::Nothing).await?;
        }
        let standing = self.look(stock, |sale| {
            let (number, stub) = sale.ledger.ticket_of(buyer)?;
            let acknowledged = number <= sale.ledger.tally.acknowledged;
            Some(Standing { ticket: sale.ticket(number, stub), ahead: sale.ledger.waiting_below(number), acknowledged })
        })?;
        standing.ok_or_else(|| no_ticket(ProblemKind::NotFound, stock, buyer))
    }

    async fn ask(&self, stock: &StockName, order: Order) -> Result<(Answer, Revision), Problem> {
        let (subject, started) = (stock.subject(), Instant::now());
        loop {
            // Only a stock that exists may be given an owner.
            self.look(stock, |_| ())?;
            let errand = Errand { stock: stock.clone(), order: order.clone() };
            match self.peers.ask_owner(&subject, errand, OWNER_ANSWERS_WITHIN).await {
                Ok((answer, revision)) => {
                    // So that the caller's next read shows it. The answer stands even if this server lags.
                    drop(self.mirror.reach(revision).await);
                    return Ok((answer, revision));
                }
                Err(problem) if problem.kind != ProblemKind::Unavailable => return Err(problem),
                Err(problem) if started.elapsed() > ASK_AGAIN_FOR => return Err(problem.retry_after(ASK_AGAIN_FOR)),
                Err(_) => sleep(ASK_AGAIN_AFTER).await,
            }
        }
    }
}

fn no_ticket(kind: ProblemKind, stock: &StockName, buyer: &Name) -> Problem {
    let detail = format!("buyer \"{buyer}\" has no such ticket for {stock}: it was never taken, or is back on sale");
    Problem::new(kind, detail).in_field("buyer")
}

pub(super) fn frozen(stock: &StockName) -> String {
    format!("{stock} is frozen since a restore, until an operator confirms its count with `floodwall stock recount`")
}
