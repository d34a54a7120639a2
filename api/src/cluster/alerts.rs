//! The alerts that this server raises: its store's, and each room's.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use floodwall_model::{Alert, NodeName, Size};
use floodwall_store::{Health, Mirror, Restored};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::MetricType;

/// Gives the alerts that one room raises on this server.
pub type AlertSource = Box<dyn Fn() -> Vec<Alert> + Send + Sync>;

#[derive(Clone)]
pub(super) struct OwnAlerts(Arc<[AlertSource]>);

impl OwnAlerts {
    pub(super) fn new(mirror: Mirror, node: NodeName, mut sources: Vec<AlertSource>) -> Self {
        sources.push(Box::new(move || {
            [unreachable(&mirror, &node), restored(&mirror), full(&mirror)].into_iter().flatten().collect()
        }));
        Self(sources.into())
    }

    pub(super) fn raised(&self) -> Vec<Alert> {
        self.0.iter().flat_map(|source| source()).collect()
    }
}

fn unreachable(mirror: &Mirror, node: &NodeName) -> Option<Alert> {
    (mirror.health() == Health::Stale).then(|| Alert {
        kind: "store_unreachable".into(),
        namespace: None,
        subject: node.to_string(),
        message: format!("Server {node} cannot reach its store. It serves its last state, and refuses changes."),
    })
}

fn restored(mirror: &Mirror) -> Option<Alert> {
    mirror.restored().filter(Restored::is_news).map(|Restored { time, .. }| Alert {
        kind: "store_restored".into(),
        namespace: None,
        subject: mirror.store().id().to_owned(),
        message: format!(
            "The store was found at {} to be a copy, or to have gone back to an earlier state. Any later changes are \
             lost, and tokens revoked in them work again. Check those, and confirm each stock's count.",
            time.format("%F %T UTC")
        ),
    })
}

fn full(mirror: &Mirror) -> Option<Alert> {
    let space = Some(mirror.store().space()).filter(|space| space.is_low)?;
    let state = match space.free {
        0 => "is full, and takes no new data".into(),
        free => format!("is nearly full: it takes {} more of new data", Size(free)),
    };
    Some(Alert {
        kind: "store_full".into(),
        namespace: None,
        subject: mirror.store().id().to_owned(),
        message: format!("The store {state}. {}", space.advice),
    })
}

impl fmt::Debug for OwnAlerts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OwnAlerts").finish_non_exhaustive()
    }
}

impl Collector for OwnAlerts {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let mut counts = BTreeMap::<String, i64>::new();
        self.raised().into_iter().for_each(|alert| *counts.entry(alert.kind).or_default() += 1);
        let mut alerts =
            encoder.encode_descriptor("alerts", "Alerts that this server raises", None, MetricType::Gauge)?;
        counts.into_iter().try_for_each(|(kind, count)| alerts.encode_family(&[("kind", kind)])?.encode_gauge(&count))
    }
}
