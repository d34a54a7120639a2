//! What was reported to this server, for Prometheus. The sum over all servers is the fleet.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use floodwall_guard::stats::{OTHER, Stats};
use parking_lot::Mutex;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, MetricEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;

use super::history::History;
use super::last_reported;

const LATENCY_BOUNDS_MS: [u64; 8] = [1, 4, 16, 64, 256, 1024, 4096, 16_384];
/// The most samples of a metric that is also labelled by rule.
const MOST_SAMPLES: usize = 10_000;

pub(super) struct Exporter(pub(super) Arc<Mutex<History>>);

struct Row {
    namespace: String,
    resource: String,
    total: Stats,
    latest: Stats,
}

/// Labels besides the namespace and the resource, and the value.
type Sample<'a> = (Vec<(&'static str, &'a str)>, u64);
type Metric = (&'static str, &'static str, MetricType, fn(&Row) -> Vec<Sample<'_>>);

const METRICS: [Metric; 7] = [
    ("calls_passed", "Guarded calls let in", MetricType::Counter, |row| vec![(vec![], row.total.passed)]),
    ("calls_refused", "Guarded calls refused", MetricType::Counter, |row| by_rule(&row.total.refused)),
    ("calls_shadowed", "Calls that a shadow rule would refuse", MetricType::Counter, |row| {
        by_rule(&row.total.shadowed)
    }),
    ("calls_failed", "Guarded calls that failed", MetricType::Counter, |row| vec![(vec![], row.total.errors)]),
    ("calls_timed_out", "Guarded calls that timed out", MetricType::Counter, |row| vec![(vec![], row.total.timeouts)]),
    ("calls_in_flight", "Guarded calls in flight", MetricType::Gauge, |row| vec![(vec![], row.latest.in_flight)]),
    ("breakers", "Processes in which a breaker is in each state", MetricType::Gauge, breakers),
];

fn by_rule(counts: &std::collections::BTreeMap<String, u64>) -> Vec<Sample<'_>> {
    counts.iter().map(|(rule, count)| (vec![("rule", rule.as_str())], *count)).collect()
}

fn breakers(row: &Row) -> Vec<Sample<'_>> {
    let samples = row.latest.breakers.iter().flat_map(|(rule, counts)| {
        [("closed", counts.closed), ("open", counts.open), ("half_open", counts.half_open)]
            .map(|(state, count)| (vec![("rule", rule.as_str()), ("state", state)], count))
    });
    samples.collect()
}

impl Row {
    fn labels(&self) -> Vec<(&str, &str)> {
        vec![("namespace", &self.namespace), ("resource", &self.resource)]
    }

    fn encode_latency(&self, family: &mut MetricEncoder) -> fmt::Result {
        let latency = &self.total.latency;
        let bounds = LATENCY_BOUNDS_MS.map(Duration::from_millis);
        let within = bounds.iter().map(|bound| (bound.as_secs_f64(), latency.count_within(*bound)));
        // The encoder wants each bucket's own count.
        let own = |below: &mut u64, (bound, count): (f64, u64)| Some((bound, count - std::mem::replace(below, count)));
        let buckets: Vec<_> = within.chain([(f64::INFINITY, latency.count())]).scan(0, own).collect();
        let sum = latency.sum().as_secs_f64();
        family.encode_family(&self.labels())?.encode_histogram::<NoLabelSet>(sum, latency.count(), &buckets, None)
    }
}

impl Exporter {
    /// A copy, so that no report waits while the text is written.
    fn rows(&self) -> (Vec<Row>, usize) {
        let (history, until) = (self.0.lock(), last_reported());
        let mut rows = Vec::new();
        let mut rest = Row {
            namespace: String::new(),
            resource: OTHER.into(),
            total: history.unexported.clone(),
            latest: Stats::default(),
        };
        for (namespace, all) in &history.namespaces {
            for (resource, series) in all {
                let latest = series.latest(until);
                match series.exported.as_deref().cloned() {
                    Some(total) => {
                        rows.push(Row { namespace: namespace.to_string(), resource: resource.clone(), total, latest })
                    }
                    None => rest.latest.merge(&latest),
                }
            }
        }
        rows.sort_by(|a, b| (&a.namespace, &a.resource).cmp(&(&b.namespace, &b.resource)));
        rows.extend((rest.total != Stats::default()).then_some(rest));
        (rows, history.bytes)
    }
}

impl Collector for Exporter {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let (rows, bytes) = self.rows();
        for (name, help, kind, samples) in METRICS {
            let mut family = encoder.encode_descriptor(name, help, None, kind)?;
            let samples = rows.iter().flat_map(|row| samples(row).into_iter().map(move |sample| (row, sample)));
            for (row, (more, value)) in samples.take(MOST_SAMPLES) {
                let labels = [row.labels(), more].concat();
                match kind {
                    MetricType::Counter => ConstCounter::new(value).encode(family.encode_family(&labels)?)?,
                    _ => ConstGauge::new(value as f64).encode(family.encode_family(&labels)?)?,
                }
            }
        }
        let mut family =
            encoder.encode_descriptor("call_seconds", "Latency of guarded calls", None, MetricType::Histogram)?;
        rows.iter().filter(|row| row.total.latency.count() > 0).try_for_each(|row| row.encode_latency(&mut family))?;
        let memory =
            encoder.encode_descriptor("statistics_bytes", "Memory that holds past seconds", None, MetricType::Gauge)?;
        ConstGauge::new(bytes as f64).encode(memory)
    }
}

impl fmt::Debug for Exporter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Exporter").finish_non_exhaustive()
    }
}
