//! The registry's parts, and its background work.

use std::sync::Arc;

use floodwall_access::Audit;
use floodwall_fleet::{Peers, Servers};
use floodwall_model::Problem;
use floodwall_quotas::{Category, Quotas};
use floodwall_store::{Mirror, View};
use tokio_util::sync::CancellationToken;

use crate::catalog::Catalog;
use crate::metrics::Metrics;
use crate::state::State;
use crate::{Prober, callers, eviction, probe};

/// How often a write is tried again when another got in first.
pub(crate) const MOST_TRIES: usize = 8;

/// The service registry.
pub struct Registry {
    pub(crate) catalog: Arc<Catalog>,
    pub(crate) mirror: Mirror,
    pub(crate) audit: Audit,
    pub(crate) servers: Arc<Servers>,
    pub(crate) peers: Arc<Peers>,
    pub(crate) quotas: Arc<Quotas>,
    pub(crate) metrics: Metrics,
}

impl Registry {
    /// A registry that is empty until its [`Self::view`] is loaded.
    pub fn new(
        mirror: Mirror,
        audit: Audit,
        servers: Arc<Servers>,
        peers: Arc<Peers>,
        quotas: Arc<Quotas>,
        metrics: &mut prometheus_client::registry::Registry,
    ) -> Arc<Self> {
        let catalog = Arc::<Catalog>::default();
        quotas.count(Category::Instances, catalog.clone());
        callers::answer_questions(&peers, &catalog, &mirror);
        let metrics = Metrics::new(metrics, catalog.clone());
        Arc::new(Self { catalog, mirror, audit, servers, peers, quotas, metrics })
    }

    /// What the mirror must keep up to date.
    pub fn view(&self) -> Arc<dyn View> {
        self.catalog.clone()
    }

    /// Pushes changes and runs this server's share of the probes until `stop`. The leader also evicts.
    pub async fn run(self: Arc<Self>, prober: Prober, stop: CancellationToken) {
        tokio::select! {
            () = stop.cancelled() => {}
            never = self.catalog.push_changes() => match never {},
            never = self.catalog.sweep(|| self.mirror.revision()) => match never {},
            never = eviction::keep(&self) => match never {},
            never = self.lapse_settings() => match never {},
            never = probe::schedule(&self, prober) => match never {},
        }
    }

    /// Looks for something that may have just been written through another server.
    pub(crate) async fn look_for<T>(&self, look: impl Fn(&State) -> Option<T>) -> Result<Option<T>, Problem> {
        let look = || look(&self.catalog.state.read());
        match look() {
            None if self.mirror.store().is_shared() => Ok(self.mirror.catch_up().await.map(|()| look())?),
            found => Ok(found),
        }
    }
}

pub(crate) fn contended() -> Problem {
    Problem::new(floodwall_model::ProblemKind::Unavailable, "other changes kept getting in first; try again")
}
