//! Flash-sale stock: so many items, one ticket for each buyer, and never a ticket too many.
//!
//! Every server mirrors every ticket, so any of them can tell a loser "sold out". All that changes a ticket
//! goes to the stock's owner, which writes in batches. A batch is guarded by all that it was planned from,
//! so the count holds even if two servers should both believe that they own it.

mod batch;
mod buying;
mod desk;
mod following;
mod ledger;
mod managing;
mod metrics;
mod records;
mod sale;
mod shelves;
mod upkeep;

use std::sync::Arc;

use floodwall_access::Audit;
use floodwall_fleet::{Peers, Servers};
use floodwall_model::Problem;
use floodwall_quotas::{Category, Quotas};
use floodwall_store::{Mirror, View};
use prometheus_client::registry::Registry;

pub use self::buying::{Receipt, Standing};
use self::desk::Desks;
pub use self::following::{SellOut, Winners};
pub use self::managing::{Offer, Recount};
use self::metrics::Metrics;
pub use self::records::{StockName, freeze_all};
use self::sale::Sale;
pub use self::sale::{StockStatus, Ticket, TicketState};
use self::shelves::Shelves;

/// All stock, and every operation on it.
pub struct Stocks {
    mirror: Mirror,
    audit: Audit,
    servers: Arc<Servers>,
    peers: Arc<Peers>,
    quotas: Arc<Quotas>,
    shelves: Arc<Shelves>,
    metrics: Metrics,
    desks: Arc<Desks>,
}

impl Stocks {
    /// No stock until [`Self::view`] is loaded. It answers the other servers through `peers`.
    pub fn new(
        mirror: Mirror,
        audit: Audit,
        servers: Arc<Servers>,
        peers: Arc<Peers>,
        quotas: Arc<Quotas>,
        registry: &mut Registry,
    ) -> Arc<Self> {
        let shelves = Arc::<Shelves>::default();
        quotas.count(Category::Stock, shelves.clone());
        let metrics = Metrics::new(registry, shelves.clone());
        let desks = Desks::new(mirror.clone(), servers.clone(), peers.clone(), shelves.clone(), metrics.lapsed.clone());
        Arc::new(Self { mirror, audit, servers, peers, quotas, shelves, metrics, desks })
    }

    /// What the mirror keeps up to date.
    pub fn view(&self) -> Arc<dyn View> {
        self.shelves.clone()
    }

    fn look<T>(&self, name: &StockName, at: impl FnOnce(Sale<'_>) -> T) -> Result<T, Problem> {
        self.shelves.read().sale(name).map(at)
    }
}
