//! Storage quotas: how many bytes each namespace may keep, and all of them together.
//!
//! Each feature counts its own bytes in a [`Tally`], as the mirror brings them in, and asks [`Quotas::admit`] before
//! a write that adds to them. Writes that only remove or undo do not ask.

mod admission;
mod limits;
mod report;
mod tally;

use std::sync::Arc;

use floodwall_access::Audit;
use floodwall_store::{Mirror, View};
use parking_lot::{Mutex, RwLock};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::registry::Registry;

pub use self::admission::{Admission, Write};
use self::limits::Limits;
pub use self::report::{NamespaceQuota, QuotaList, TotalQuota};
pub use self::tally::{Category, Metered, Tally};

/// The quotas, and what is used of them.
pub struct Quotas {
    mirror: Mirror,
    audit: Audit,
    /// The most memory that this server may take.
    memory: u64,
    limits: Arc<Limits>,
    sources: RwLock<Vec<(Category, Arc<dyn Metered>)>>,
    /// The writes that are admitted, and not yet in any feature's tally.
    in_flight: Mutex<admission::InFlight>,
    refusals: Counter,
}

impl Quotas {
    /// Counts nothing until features are [added](Self::count). The default total follows `memory`.
    pub fn new(mirror: Mirror, audit: Audit, memory: u64, metrics: &mut Registry) -> Arc<Self> {
        let (limits, sources, in_flight, refusals) = Default::default();
        let quotas = Arc::new(Self { mirror, audit, memory, limits, sources, in_flight, refusals });
        metrics.register("quota_refusals", "Writes refused for a quota or a full store", quotas.refusals.clone());
        metrics.register_collector(Box::new(report::Levels(Arc::downgrade(&quotas))));
        quotas
    }

    /// What the mirror keeps up to date.
    pub fn view(&self) -> Arc<dyn View> {
        self.limits.clone()
    }

    /// Counts the bytes of `source` from now on.
    pub fn count(&self, category: Category, source: Arc<dyn Metered>) {
        self.sources.write().push((category, source));
    }

    fn each_tally(&self, mut visit: impl FnMut(Category, &Tally)) {
        self.sources.read().iter().for_each(|(category, source)| source.read(&mut |tally| visit(*category, tally)));
    }
}
