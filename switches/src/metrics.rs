//! What `/metrics` says about documents.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use crate::Kind;
use crate::shelves::State;

type ByKind<M> = Family<[(&'static str, &'static str); 1], M>;

#[derive(Default)]
pub(crate) struct Metrics {
    documents: ByKind<Gauge>,
    pending: Gauge,
    changes: ByKind<Counter>,
    pub(crate) watchers: Gauge,
    pub(crate) pushes: Counter,
    pub(crate) aborts: Counter,
}

impl Metrics {
    pub(crate) fn new(registry: &mut Registry) -> Self {
        let new = Self::default();
        registry.register("documents", "Documents in all namespaces", new.documents.clone());
        registry.register(
            "documents_pending",
            "Timed changes, rollouts, drills and applied plans",
            new.pending.clone(),
        );
        registry.register("document_changes", "Changes made through this server", new.changes.clone());
        registry.register("document_watchers", "Open streams of documents", new.watchers.clone());
        registry.register("document_pushes", "Messages sent on those streams", new.pushes.clone());
        registry.register("rollouts_aborted", "Rollouts that this server aborted by itself", new.aborts.clone());
        new
    }

    pub(crate) fn count_change(&self, kind: Kind) {
        self.changes.get_or_create(&[("kind", kind.as_str())]).inc();
    }

    pub(crate) fn take_stock(&self, state: &State) {
        for kind in Kind::ALL {
            let existing: usize = state.shelves.values().map(|shelf| shelf.row(kind).existing).sum();
            self.documents.get_or_create(&[("kind", kind.as_str())]).set(existing as i64);
        }
        self.pending.set(state.pending.len() as i64);
    }
}
