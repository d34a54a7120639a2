//! Following a sale from any server: its winners for the order service, and its selling out for SDKs.

use std::sync::Arc;
use std::time::Duration;

use floodwall_access::{Caller, Role};
use floodwall_model::{Name, Problem, Revision};
use floodwall_store::Health;
use futures_util::{Stream, stream};
use serde::Serialize;
use tokio::time::timeout;

use super::desk::unavailable;
use super::sale::Sale;
use super::{StockName, Stocks, Ticket};

const MOST_WINNERS: usize = 1000;
const MOST_HOLDERS: usize = 5000;
/// How often "sold out" is repeated, and a quiet stream checks that this server still has its store.
const PULSE: Duration = Duration::from_secs(1);

/// Tickets that are out, in order.
#[derive(Debug, Serialize, utoipa::ToSchema)]
pub struct Winners {
    /// Tells this stock from an earlier one of the same name.
    pub sale: String,
    /// The tickets.
    pub items: Vec<Ticket>,
}

/// What lets a client turn losers away by itself.
#[derive(Debug)]
pub struct SellOut {
    /// Forget the holders that were sent before.
    pub reset: bool,
    /// More buyers that hold a ticket.
    pub holders: Vec<Name>,
    /// Nothing is left, and every holder has been sent.
    pub sold_out: bool,
    /// As of when.
    pub revision: Revision,
}

/// What one client has been told.
#[derive(Default)]
struct Told {
    sale: String,
    up_to: u64,
    holders: u64,
    sold_out: bool,
}

impl Told {
    fn is_current(&self, sale: Sale<'_>) -> bool {
        let holders_sent = || sale.ledger.after(self.up_to).next().is_none();
        self.sale == sale.id() && self.sold_out == sale.is_sold_out() && (!self.sold_out || holders_sent())
    }

    fn tell(&mut self, sale: Sale<'_>, seen: Revision) -> SellOut {
        // Those who gave their ticket back stay in the client's list, so it is started over now and then.
        let reset = self.sale != sale.id() || self.holders > 2 * sale.ledger.taken() + MOST_HOLDERS as u64;
        if reset {
            *self = Self { sale: sale.id().to_owned(), ..Self::default() };
        }
        let mut holders = Vec::new();
        for (number, stub) in sale.ledger.after(self.up_to).take(if sale.is_sold_out() { MOST_HOLDERS } else { 0 }) {
            self.up_to = number;
            holders.push(stub.buyer.clone());
        }
        self.holders += holders.len() as u64;
        self.sold_out = sale.is_sold_out() && holders.len() < MOST_HOLDERS;
        SellOut { reset, holders, sold_out: self.sold_out, revision: seen.max(sale.revision()) }
    }
}

fn winners_of(sale: Sale<'_>, expected: Option<&str>, after: Option<u64>, limit: usize) -> Result<Winners, Problem> {
    sale.expect(expected)?;
    let tickets = sale.ledger.after(after.unwrap_or(sale.ledger.tally.acknowledged)).take(limit);
    Ok(Winners { sale: sale.id().to_owned(), items: tickets.map(|(number, stub)| sale.ticket(number, stub)).collect() })
}

impl Stocks {
    /// The tickets above `after`, or else above the last acknowledged. Fails if the stock's ID is not `sale`.
    pub fn winners(
        &self,
        caller: &Caller,
        stock: &StockName,
        sale: Option<&str>,
        after: Option<u64>,
        limit: Option<usize>,
    ) -> Result<Winners, Problem> {
        caller.require(Role::Viewer, &stock.namespace)?;
        let limit = limit.unwrap_or(MOST_WINNERS);
        if !(1..=MOST_WINNERS).contains(&limit) {
            return Err(Problem::invalid("limit", format!("must be from 1 to {MOST_WINNERS}")));
        }
        self.look(stock, |found| winners_of(found, sale, after, limit))?
    }

    /// As [`Self::winners`], and then each later one as it comes.
    pub fn follow_winners(
        self: &Arc<Self>,
        caller: &Caller,
        stock: StockName,
        sale: Option<&str>,
        after: Option<u64>,
    ) -> Result<impl Stream<Item = Result<Winners, Problem>> + use<>, Problem> {
        caller.require(Role::Viewer, &stock.namespace)?;
        self.require_fresh()?;
        let start = |found: Sale<'_>| {
            found.expect(sale).map(|()| (found.id().to_owned(), after.unwrap_or(found.ledger.tally.acknowledged)))
        };
        let (sale, after) = self.look(&stock, start)??;
        Ok(stream::try_unfold((self.clone(), stock, sale, after), async |(stocks, stock, sale, after)| {
            let winners = loop {
                let more = stocks.shelves.wait_for(&stock, |found| {
                    let page = winners_of(found, Some(&sale), Some(after), MOST_WINNERS);
                    Some(page).filter(|page| !page.as_ref().is_ok_and(|page| page.items.is_empty()))
                });
                match timeout(PULSE, more).await {
                    Ok(winners) => break winners??,
                    Err(_) => stocks.require_fresh()?,
                }
            };
            let after = winners.items.last().map_or(after, |last| last.ticket);
            Ok(Some((winners, (stocks, stock, sale, after))))
        }))
    }

    /// Says at once, on each change, and each second whether the stock is sold out.
    pub fn follow_sell_out(
        self: &Arc<Self>,
        caller: &Caller,
        stock: StockName,
    ) -> Result<impl Stream<Item = Result<SellOut, Problem>> + use<>, Problem> {
        caller.require(Role::Service, &stock.namespace)?;
        self.look(&stock, |_| ())?;
        Ok(stream::try_unfold((self.clone(), stock, Told::default()), async |(stocks, stock, mut told)| {
            drop(timeout(PULSE, stocks.shelves.wait_for(&stock, |sale| (!told.is_current(sale)).then_some(()))).await);
            stocks.require_fresh()?;
            let seen = stocks.mirror.revision();
            let news = stocks.look(&stock, |sale| told.tell(sale, seen))?;
            Ok(Some((news, (stocks, stock, told))))
        }))
    }

    /// Silence from a server without its store would pass for "nothing new".
    fn require_fresh(&self) -> Result<(), Problem> {
        if self.mirror.health() == Health::Stale { Err(unavailable("this server has lost its store")) } else { Ok(()) }
    }
}
