//! Flash-sale stock: a ticket for each of the first buyers, and "sold out" for the rest.
//!
//! Every call is safe to repeat, from any process. After [`ErrorKind::Unavailable`] the buyer may have won,
//! so ask again. Once a stock is sold out, losers are turned away with no network call.
//!
//! ```no_run
//! # async fn run(client: floodwall_client::Client) -> Result<(), floodwall_client::Error> {
//! let shoes = client.stock("shoes");
//! match shoes.take("u42").await? {
//!     Some(ticket) => println!("ticket {}", ticket.number),
//!     None => println!("sold out"),
//! }
//!
//! // In the order service:
//! let mut winners = shoes.winners();
//! loop {
//!     let winner = winners.next().await?;
//!     println!("making an order for {}", winner.buyer);
//!     winners.acknowledge(winner.number).await?;
//! }
//! # }
//! ```

mod gate;
mod values;
mod winners;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use floodwall_model::Name;
use floodwall_proto::v1::stock_client::StockClient;
use floodwall_proto::v1::{BuyerRequest, PutStockRequest, StockRequest};
use parking_lot::RwLock;

use self::gate::Gate;
pub use self::values::{Counts, Standing, Ticket};
pub use self::winners::Winners;
use crate::link::{Connection, Link, Repeat};
use crate::{Client, Error, ErrorKind, Revision};

/// Gates that nothing uses are dropped each time that there are this many more.
const TIDY_EVERY: usize = 256;

/// One gate for each stock, however many handles there are.
#[derive(Default)]
pub(crate) struct State(RwLock<HashMap<String, Arc<Gate>>>);

impl State {
    fn gate(&self, name: &str) -> Arc<Gate> {
        if let Some(gate) = self.0.read().get(name) {
            return gate.clone();
        }
        let mut gates = self.0.write();
        if gates.len().is_multiple_of(TIDY_EVERY) {
            gates.retain(|_, gate| Arc::strong_count(gate) > 1);
        }
        gates.entry(name.to_owned()).or_insert_with(|| Arc::new(Gate::new(name))).clone()
    }
}

impl Client {
    /// The stock of this name.
    pub fn stock(&self, name: &str) -> Stock {
        Stock { client: self.clone(), gate: self.0.stock.gate(name) }
    }
}

/// So many items, for one buyer each.
#[derive(Clone, Debug)]
pub struct Stock {
    client: Client,
    gate: Arc<Gate>,
}

impl Stock {
    /// Gives `buyer` a ticket, or the one that they have. `None` means sold out.
    pub async fn take(&self, buyer: &str) -> Result<Option<Ticket>, Error> {
        Name::in_field("buyer", buyer)?;
        if self.gate.turns_away(buyer) {
            return Ok(None);
        }
        // Boxed, so that the many who are turned away do not carry its size.
        let reply = Box::pin(self.call(async |mut server| server.take(self.about(buyer, None)).await)).await?;
        self.saw(reply.revision);
        if reply.ticket.is_none() {
            self.gate.follow(self.link());
        }
        Ok(reply.ticket.map(Ticket::from))
    }

    /// Ends the hold on `buyer`'s ticket. [`ErrorKind::Conflict`] means that it is back on sale.
    pub async fn confirm(&self, buyer: &str) -> Result<(), Error> {
        self.send_confirm(self.about(buyer, None)).await
    }

    /// As [`Self::confirm`], but not for a later ticket of the same buyer.
    pub async fn confirm_ticket(&self, ticket: &Ticket) -> Result<(), Error> {
        self.send_confirm(self.about(&ticket.buyer, Some(ticket.number))).await
    }

    /// Puts `buyer`'s ticket back on sale, confirmed or not, if they have one.
    pub async fn release(&self, buyer: &str) -> Result<(), Error> {
        self.send_release(self.about(buyer, None)).await
    }

    /// As [`Self::release`], but not for a later ticket of the same buyer.
    pub async fn release_ticket(&self, ticket: &Ticket) -> Result<(), Error> {
        self.send_release(self.about(&ticket.buyer, Some(ticket.number))).await
    }

    /// `buyer`'s ticket and how many are ahead of it, if they have one.
    pub async fn standing(&self, buyer: &str) -> Result<Option<Standing>, Error> {
        match self.call(async |mut server| server.get_standing(self.about(buyer, None)).await).await {
            Err(error) if error.kind == ErrorKind::NotFound && error.field.as_deref() == Some("buyer") => Ok(None),
            reply => Ok(Some(reply?.into())),
        }
    }

    /// How much is left, held and waiting.
    pub async fn counts(&self) -> Result<Counts, Error> {
        let reply = self.call(async |mut server| server.get(self.gate.request(self.link())).await).await?;
        self.saw(reply.revision);
        Ok(reply.into())
    }

    /// Makes the stock, or changes its total and hold. It needs the `operator` role.
    pub async fn put(&self, total: u64, hold: Option<Duration>) -> Result<Counts, Error> {
        let StockRequest { namespace, stock } = self.gate.request(self.link());
        let hold_ms = hold.map(|hold| hold.as_millis().try_into().unwrap_or(u64::MAX));
        let request = PutStockRequest { namespace, stock, total, hold_ms };
        let reply = self.call(async |mut server| server.put(request.clone()).await).await?;
        self.saw(reply.revision);
        Ok(reply.into())
    }

    async fn send_confirm(&self, request: BuyerRequest) -> Result<(), Error> {
        self.call(async |mut server| server.confirm(request.clone()).await).await.map(|reply| self.saw(reply.revision))
    }

    async fn send_release(&self, request: BuyerRequest) -> Result<(), Error> {
        self.call(async |mut server| server.release(request.clone()).await).await.map(|reply| self.saw(reply.revision))
    }

    async fn call<T, F>(&self, call: impl Fn(StockClient<Connection>) -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<tonic::Response<T>, tonic::Status>>,
    {
        let link = self.link();
        link.call(Repeat::Freely, |server| call(StockClient::new(server.at_least(link.written())))).await
    }

    /// No later answer, local or not, may come from before `revision`.
    fn saw(&self, revision: u64) {
        self.link().wrote(Revision(revision));
        self.gate.distrust_before(revision);
    }

    fn about(&self, buyer: &str, ticket: Option<u64>) -> BuyerRequest {
        let StockRequest { namespace, stock } = self.gate.request(self.link());
        BuyerRequest { namespace, stock, buyer: buyer.to_owned(), ticket }
    }

    fn link(&self) -> &Link {
        &self.client.0.link
    }
}
