//! Stock over gRPC.

use std::sync::Arc;
use std::time::Duration;

use floodwall_limits::stock::{Offer, Receipt, SellOut, Standing, StockName, StockStatus, Stocks, Ticket, Winners};
use floodwall_model::{Name, Namespace, Problem};
use floodwall_proto::v1::stock_server::{Stock, StockServer};
use floodwall_proto::v1::{
    AcknowledgeTicketsRequest, BuyerRequest, BuyerStanding, PutStockRequest, SellOutNews, StockCounts, StockRequest,
    StockTicket, TicketReleased, TicketReply, TicketsAcknowledged, WinnersPage, WinnersRequest,
};
use futures_util::TryStreamExt;
use tonic::{Request, Response, Status};

use crate::grpc::{Replies, Reply, streaming, unary};
use crate::{Doors, Holds};

/// Every request is a few names and numbers.
const LARGEST_REQUEST: usize = 4096;

pub(super) fn mount(doors: &mut Doors, stocks: Arc<Stocks>) {
    doors.grpc(StockServer::new(Handlers { stocks, holds: doors.holds() }).max_decoding_message_size(LARGEST_REQUEST));
}

struct Handlers {
    stocks: Arc<Stocks>,
    holds: Holds,
}

fn named(namespace: &str, stock: &str) -> Result<StockName, Problem> {
    Ok(StockName { namespace: Namespace::or_default(namespace)?, name: Name::in_field("stock", stock)? })
}

fn stock_and_buyer(request: &BuyerRequest) -> Result<(StockName, Name), Problem> {
    Ok((named(&request.namespace, &request.stock)?, Name::in_field("buyer", &request.buyer)?))
}

fn ticket(Ticket { ticket, buyer, taken, expires, .. }: Ticket) -> StockTicket {
    let (taken_ms, expires_ms) = (taken.timestamp_millis(), expires.map(|time| time.timestamp_millis()));
    StockTicket { number: ticket, buyer: buyer.to_string(), taken_ms, expires_ms }
}

fn counts(status: StockStatus) -> StockCounts {
    let StockStatus { total, left, held, confirmed, waiting, last_ticket, acknowledged, frozen, .. } = status;
    let (hold_ms, revision) = (status.hold.map(|hold| hold.as_millis() as u64), status.revision.0);
    StockCounts { total, left, held, confirmed, waiting, last_ticket, acknowledged, hold_ms, frozen, revision }
}

#[tonic::async_trait]
impl Stock for Handlers {
    type WinnersStream = Replies<WinnersPage>;
    type WatchSellOutStream = Replies<SellOutNews>;

    async fn put(&self, request: Request<PutStockRequest>) -> Reply<StockCounts> {
        unary(request, async |caller, PutStockRequest { namespace, stock, total, hold_ms }| {
            let offer = Offer { total, hold: hold_ms.map(Duration::from_millis) };
            self.stocks.put(&caller, &named(&namespace, &stock)?, &offer, None).await.map(counts)
        })
        .await
    }

    async fn get(&self, request: Request<StockRequest>) -> Reply<StockCounts> {
        unary(request, async |caller, StockRequest { namespace, stock }| {
            self.stocks.status(&caller, &named(&namespace, &stock)?).map(counts)
        })
        .await
    }

    async fn take(&self, request: Request<BuyerRequest>) -> Reply<TicketReply> {
        unary(request, async |caller, request: BuyerRequest| {
            let (stock, buyer) = stock_and_buyer(&request)?;
            let Receipt { value, revision } = self.stocks.take(&caller, &stock, &buyer).await?;
            Ok(TicketReply { ticket: value.map(ticket), revision: revision.0 })
        })
        .await
    }

    async fn confirm(&self, request: Request<BuyerRequest>) -> Reply<TicketReply> {
        unary(request, async |caller, request: BuyerRequest| {
            let (stock, buyer) = stock_and_buyer(&request)?;
            let Receipt { value, revision } = self.stocks.confirm(&caller, &stock, &buyer, request.ticket).await?;
            Ok(TicketReply { ticket: Some(ticket(value)), revision: revision.0 })
        })
        .await
    }

    async fn release(&self, request: Request<BuyerRequest>) -> Reply<TicketReleased> {
        unary(request, async |caller, request: BuyerRequest| {
            let (stock, buyer) = stock_and_buyer(&request)?;
            let Receipt { value, revision } = self.stocks.release(&caller, &stock, &buyer, request.ticket).await?;
            Ok(TicketReleased { released: value, revision: revision.0 })
        })
        .await
    }

    async fn get_standing(&self, request: Request<BuyerRequest>) -> Reply<BuyerStanding> {
        unary(request, async |caller, request: BuyerRequest| {
            let (stock, buyer) = stock_and_buyer(&request)?;
            let Standing { ticket: held, ahead, acknowledged } = self.stocks.standing(&caller, &stock, &buyer).await?;
            Ok(BuyerStanding { ticket: Some(ticket(held)), ahead, acknowledged })
        })
        .await
    }

    async fn winners(&self, request: Request<WinnersRequest>) -> Result<Response<Self::WinnersStream>, Status> {
        streaming(&self.holds, request, async |caller, WinnersRequest { namespace, stock, after, sale }| {
            let pages = self.stocks.follow_winners(&caller, named(&namespace, &stock)?, sale.as_deref(), after)?;
            Ok(pages.map_ok(|Winners { sale, items }| {
                WinnersPage { sale, tickets: items.into_iter().map(ticket).collect() }.into()
            }))
        })
        .await
    }

    async fn acknowledge(&self, request: Request<AcknowledgeTicketsRequest>) -> Reply<TicketsAcknowledged> {
        unary(request, async |caller, AcknowledgeTicketsRequest { namespace, stock, ticket, sale }| {
            let revision = self.stocks.acknowledge(&caller, &named(&namespace, &stock)?, ticket, sale).await?;
            Ok(TicketsAcknowledged { revision: revision.0 })
        })
        .await
    }

    async fn watch_sell_out(
        &self,
        request: Request<StockRequest>,
    ) -> Result<Response<Self::WatchSellOutStream>, Status> {
        streaming(&self.holds, request, async |caller, StockRequest { namespace, stock }| {
            let news = self.stocks.follow_sell_out(&caller, named(&namespace, &stock)?)?;
            Ok(news.map_ok(|SellOut { reset, holders, sold_out, revision }| {
                let holders = holders.iter().map(Name::to_string).collect();
                SellOutNews { reset, holders, sold_out, revision: revision.0 }.into()
            }))
        })
        .await
    }
}
