//! What is stored, and where.
//!
//! Operators write a stock's terms and its bars; its owner writes the tally and the tickets. So neither
//! makes the other retry for long. All but the terms lie under the sale's random ID, so a stock that is
//! deleted and made again starts clean while the old tickets are still being swept away.

use std::fmt;
use std::time::Duration;

use chrono::{DateTime, Utc};
use floodwall_fleet::Subject;
use floodwall_model::{Name, Namespace, random_hex};
use floodwall_store::{Key, Op};
use serde::{Deserialize, Serialize};

pub(super) const ROOT: &str = "stock";
const TERMS: &str = "stock/terms";
const TALLIES: &str = "stock/tallies";
const TICKETS: &str = "stock/tickets";
const BARS: &str = "stock/bars";
const DELETED: &str = "stock/deleted";
const RESTORE: &str = "stock/restore";

/// Says which stock.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct StockName {
    /// Where it lies.
    pub namespace: Namespace,
    /// Its name there.
    pub name: Name,
}

impl StockName {
    pub(super) fn subject(&self) -> Subject {
        Subject::new(ROOT, &self.namespace, &self.name)
    }
}

impl fmt::Display for StockName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "stock \"{}\"", self.name)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Terms {
    pub(super) sale: String,
    pub(super) total: u64,
    #[serde(default, with = "floodwall_model::duration", skip_serializing_if = "Option::is_none")]
    pub(super) hold: Option<Duration>,
    /// The restore after which the count is known to be right. Any other one freezes the stock.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) counted_after: Option<String>,
    /// New tickets are numbered above this, since a restore forgets numbers that were given out.
    #[serde(default)]
    pub(super) numbers_above: u64,
    /// No hold lapses before this, since a restore forgets confirmations too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) holds_kept_until: Option<DateTime<Utc>>,
}

/// Written with every batch, so that its revision stands for all the tickets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Tally {
    pub(super) last_ticket: u64,
    pub(super) acknowledged: u64,
}

/// A ticket that is out. Its number is in its key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Stub {
    pub(super) buyer: Name,
    pub(super) taken: DateTime<Utc>,
    /// Present until it is confirmed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) expires: Option<DateTime<Utc>>,
}

/// What a key under [`ROOT`] holds.
pub(super) enum Slot {
    Terms(StockName),
    Restore,
    OfSale(String, Part),
}

pub(super) enum Part {
    Tally,
    Ticket(u64),
    Bar(Name),
    /// Stands while the rest of a deleted sale is swept away.
    Tombstone,
}

impl Slot {
    pub(super) fn of(key: &Key) -> Option<Self> {
        let (sale, part) = if let Some([sale, number]) = key.below(TICKETS) {
            (sale, Part::Ticket(number.parse().ok()?))
        } else if let Some([sale]) = key.below(TALLIES) {
            (sale, Part::Tally)
        } else if let Some([sale, buyer]) = key.below(BARS) {
            (sale, Part::Bar(buyer.parse().ok()?))
        } else if let Some([sale]) = key.below(DELETED) {
            (sale, Part::Tombstone)
        } else if let Some([namespace, name]) = key.below(TERMS) {
            return Some(Self::Terms(StockName { namespace: namespace.parse().ok()?, name: name.parse().ok()? }));
        } else {
            return (key.as_str() == RESTORE).then_some(Self::Restore);
        };
        Some(Self::OfSale(sale.into_owned(), part))
    }
}

impl Part {
    pub(super) fn key(&self, sale: &str) -> Key {
        match self {
            Self::Tally => Key::new(TALLIES).join(sale),
            Self::Ticket(number) => Key::new(TICKETS).join(sale).join_number(*number),
            Self::Bar(buyer) => Key::new(BARS).join(sale).join(buyer),
            Self::Tombstone => Key::new(DELETED).join(sale),
        }
    }
}

pub(super) fn terms_key(name: &StockName) -> Key {
    Key::new(TERMS).join(&name.namespace).join(&name.name)
}

pub(super) fn restore_key() -> Key {
    Key::new(RESTORE)
}

/// The write that freezes every stock until an operator confirms its count. A restore makes it after
/// writing the backup's keys, and before any server starts.
pub fn freeze_all() -> Op {
    Op::put_json(restore_key(), &random_hex::<8>(), None)
}
