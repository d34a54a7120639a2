//! The order service's stream of winners, which resumes by itself on any server.

use std::collections::VecDeque;

use floodwall_proto::v1::{AcknowledgeTicketsRequest, StockRequest, StockTicket, WinnersPage, WinnersRequest};
use tokio::time::Instant;
use tonic::Streaming;

use super::{Stock, Ticket};
use crate::link::{Backoff, error_of};
use crate::{Error, ErrorKind};

/// A stock's tickets in order. Those that are back on sale before their turn are left out.
#[derive(Debug)]
pub struct Winners {
    stock: Stock,
    /// Says where to resume.
    request: WinnersRequest,
    stream: Option<Streaming<WinnersPage>>,
    received: VecDeque<StockTicket>,
}

impl Stock {
    /// The winners after the last one acknowledged. Those that a crashed reader had not acknowledged come again.
    pub fn winners(&self) -> Winners {
        self.winners_from(None)
    }

    /// The winners after `ticket`, for a reader that keeps its own place.
    pub fn winners_after(&self, ticket: u64) -> Winners {
        self.winners_from(Some(ticket))
    }

    fn winners_from(&self, after: Option<u64>) -> Winners {
        let StockRequest { namespace, stock } = self.gate.request(self.link());
        let request = WinnersRequest { namespace, stock, after, sale: None };
        Winners { stock: self.clone(), request, stream: None, received: VecDeque::new() }
    }
}

impl Winners {
    /// Waits for the next winner, through any outage. Dropping the future loses none. It fails if the stock
    /// is deleted, the token refused or the client closed.
    pub async fn next(&mut self) -> Result<Ticket, Error> {
        let (mut backoff, link) = (Backoff::default(), self.stock.link().clone());
        loop {
            if let Some(ticket) = self.received.pop_front() {
                return Ok(ticket.into());
            }
            link.ensure_open()?;
            let started = Instant::now();
            if let Some(Err(error)) = link.closing().run_until_cancelled(self.receive()).await {
                self.stream = None;
                if error.kind != ErrorKind::Unavailable {
                    return Err(error);
                }
                tracing::debug!(%error, "resuming the stream of winners");
                backoff.wait(started).await;
            }
        }
    }

    /// Notes that all tickets up to `ticket` have been dealt with. Each call is a write to the store, so a
    /// busy reader acknowledges only now and then.
    pub async fn acknowledge(&mut self, ticket: u64) -> Result<(), Error> {
        let WinnersRequest { namespace, stock, sale, .. } = self.request.clone();
        let request = AcknowledgeTicketsRequest { namespace, stock, ticket, sale };
        let reply = self.stock.call(async |mut server| server.acknowledge(request.clone()).await).await?;
        self.stock.link().wrote(crate::Revision(reply.revision));
        Ok(())
    }

    async fn receive(&mut self) -> Result<(), Error> {
        let request = &self.request;
        let stream = match &mut self.stream {
            Some(stream) => stream,
            closed => closed.insert(self.stock.call(async |mut server| server.winners(request.clone()).await).await?),
        };
        let page = stream.message().await.map_err(|status| error_of(&status))?;
        let WinnersPage { sale, tickets } =
            page.ok_or_else(|| Error::new(ErrorKind::Unavailable, "the stream ended"))?;
        self.request.sale = Some(sale);
        self.request.after = tickets.last().map(|last| last.number).or(self.request.after);
        self.received = tickets.into();
        Ok(())
    }
}
