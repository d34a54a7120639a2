//! What a stock's calls return.

use std::time::{Duration, SystemTime};

use floodwall_proto::v1::{BuyerStanding, StockCounts, StockTicket};

/// One buyer's right to one item.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Ticket {
    /// Numbers rise from 1, and none is used twice.
    pub number: u64,
    /// Whose it is.
    pub buyer: String,
    /// When it was given out.
    pub taken: SystemTime,
    /// When it goes back on sale, unless it is confirmed or there is no hold.
    pub expires: Option<SystemTime>,
}

impl From<StockTicket> for Ticket {
    fn from(StockTicket { number, buyer, taken_ms, expires_ms }: StockTicket) -> Self {
        let time = |millis: i64| SystemTime::UNIX_EPOCH + Duration::from_millis(millis.max(0).cast_unsigned());
        Self { number, buyer, taken: time(taken_ms), expires: expires_ms.map(time) }
    }
}

/// A ticket with its place in the order service's line.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Standing {
    /// The ticket.
    pub ticket: Ticket,
    /// How many tickets the order service has to deal with before this one.
    pub ahead: u64,
    /// Whether it has dealt with this one.
    pub acknowledged: bool,
}

impl From<BuyerStanding> for Standing {
    fn from(BuyerStanding { ticket, ahead, acknowledged }: BuyerStanding) -> Self {
        Self { ticket: ticket.unwrap_or_default().into(), ahead, acknowledged }
    }
}

/// A stock's counts.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counts {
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
    /// True from a restore until an operator confirms the count.
    pub frozen: bool,
}

impl From<StockCounts> for Counts {
    fn from(StockCounts { total, left, held, confirmed, waiting, frozen, .. }: StockCounts) -> Self {
        Self { total, left, held, confirmed, waiting, frozen }
    }
}
