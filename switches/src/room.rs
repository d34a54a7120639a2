//! What the operations on documents share.

use std::sync::Arc;

use floodwall_access::Audit;
use floodwall_fleet::Peers;
use floodwall_model::Problem;
use floodwall_quotas::{Category, Quotas};
use floodwall_store::{Mirror, View};
use prometheus_client::registry::Registry;

use crate::batch::Turns;
use crate::metrics::Metrics;
use crate::rejections::Rejections;
use crate::sessions::Sessions;
use crate::shelves::Shelves;
use crate::usage::Sightings;
use crate::{Address, Document};

/// The documents of every namespace.
pub struct Documents {
    pub(crate) mirror: Mirror,
    pub(crate) audit: Audit,
    pub(crate) peers: Arc<Peers>,
    pub(crate) quotas: Arc<Quotas>,
    pub(crate) shelves: Arc<Shelves>,
    pub(crate) sessions: Arc<Sessions>,
    pub(crate) sightings: Arc<Sightings>,
    pub(crate) rejections: Rejections,
    pub(crate) turns: Turns,
    pub(crate) metrics: Metrics,
}

impl Documents {
    /// Knows no document until its [`Self::view`] is loaded. Timed changes need [`Self::run`].
    pub fn new(
        mirror: Mirror,
        audit: Audit,
        peers: Arc<Peers>,
        quotas: Arc<Quotas>,
        metrics: &mut Registry,
    ) -> Arc<Self> {
        let (sessions, sightings) = (Sessions::answering(&peers), Sightings::answering(&peers));
        let (shelves, turns, metrics) = (Arc::<Shelves>::default(), Turns::default(), Metrics::new(metrics));
        quotas.count(Category::Documents, shelves.clone());
        Arc::new(Self {
            mirror,
            audit,
            peers,
            quotas,
            shelves,
            sessions,
            sightings,
            rejections: Rejections::default(),
            turns,
            metrics,
        })
    }

    /// What the mirror keeps up to date.
    pub fn view(&self) -> Arc<dyn View> {
        self.shelves.clone()
    }

    pub(crate) fn current(&self, address: &Address) -> Arc<Document> {
        self.shelves.state.read().document(address)
    }

    /// Brings in what other servers have written, before a decision that no guard would check.
    pub(crate) async fn catch_up(&self) -> Result<(), Problem> {
        if self.mirror.store().is_shared() {
            self.mirror.catch_up().await?;
        }
        Ok(())
    }
}
