//! What happened to each resource in each second, over the whole fleet.
//!
//! Each server keeps, in memory, what was reported to it. A reading asks all servers and adds their answers.

mod history;
mod metrics;
mod reading;
mod series;

use std::sync::Arc;
use std::time::Duration;

use floodwall_guard::stats::{Second, Stats};
use floodwall_model::clock::unix_time;
use floodwall_model::{Name, Namespace, Problem};
use parking_lot::Mutex;
use prometheus_client::registry::Registry;
use serde::{Deserialize, Serialize};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use self::history::History;
use self::reading::Span;
pub use self::reading::{BreakerTally, CallerTally, Figures, Overview, Point, ResourceTraffic, Timeline};
use self::series::Sum;
use crate::{Peers, Question};

/// Clients report a second within this long of its end.
const REPORTED_WITHIN: Duration = Duration::from_millis(400);

/// The fleet's call statistics. Its callers check permissions.
pub struct Statistics {
    history: Arc<Mutex<History>>,
    peers: Arc<Peers>,
}

#[derive(Serialize, Deserialize)]
struct SumsOf(Namespace, Span);

impl Question for SumsOf {
    const TOPIC: &'static str = "traffic";
    type Answer = Vec<(String, Sum)>;
}

#[derive(Serialize, Deserialize)]
struct SecondsOf(Namespace, Name, Span);

impl Question for SecondsOf {
    const TOPIC: &'static str = "traffic.seconds";
    type Answer = Vec<(u64, Stats)>;
}

impl Statistics {
    /// No statistics yet. It answers the other servers through `peers`.
    pub fn new(peers: Arc<Peers>, metrics: &mut Registry) -> Arc<Self> {
        let history = Arc::new(Mutex::new(History::default()));
        metrics.register_collector(Box::new(metrics::Exporter(history.clone())));
        let (for_sums, for_seconds) = (history.clone(), history.clone());
        peers.on(move |SumsOf(namespace, span)| for_sums.lock().sums(&namespace, span));
        peers.on(move |SecondsOf(namespace, resource, span)| for_seconds.lock().seconds(&namespace, &resource, span));
        Arc::new(Self { history, peers })
    }

    /// Adds seconds that a client, or this server itself, has counted.
    pub fn record(&self, namespace: &Namespace, seconds: Vec<Second>) {
        self.history.lock().record(namespace, seconds, unix_time().as_secs());
    }

    /// Each resource's figures over the last `window`. One over a minute is widened to start on a whole minute.
    pub async fn overview(&self, namespace: &Namespace, window: Duration) -> Result<Overview, Problem> {
        let span = Span::last(window, last_reported())?.coarse();
        let gathered = self.peers.gather(&SumsOf(namespace.clone(), span)).await;
        let sums = gathered.answers.into_iter().flat_map(|(_, sums)| sums);
        Ok(Overview::new(span, sums, gathered.silent))
    }

    /// One resource's figures for each `step` of the last `window`.
    pub async fn timeline(
        &self,
        namespace: &Namespace,
        resource: &Name,
        window: Duration,
        step: Duration,
    ) -> Result<Timeline, Problem> {
        let span = Span::last(window, last_reported())?;
        let step = span.checked_step(step)?;
        let gathered = self.peers.gather(&SecondsOf(namespace.clone(), resource.clone(), span)).await;
        let seconds = gathered.answers.into_iter().flat_map(|(_, seconds)| seconds);
        Ok(Timeline::new(resource, span, step, seconds, gathered.silent))
    }

    /// Forgets what is old, until `stop`.
    pub async fn run(self: Arc<Self>, stop: CancellationToken) {
        while stop.run_until_cancelled(sleep(Duration::from_secs(1))).await.is_some() {
            self.history.lock().forget(unix_time().as_secs());
        }
    }
}

/// The end of the last second that all clients have had time to report.
fn last_reported() -> u64 {
    unix_time().saturating_sub(REPORTED_WITHIN).as_secs()
}
