//! Alerts and metrics. Both are worked out when asked for, so that issuing pays nothing for them.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use floodwall_model::Alert;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;

use super::Generators;
use crate::Figures;
use crate::time::{between, date_text};

const WARN_BEFORE_END: Duration = Duration::from_secs(365 * 86_400);

impl Generators {
    /// What is wrong with IDs, as this server sees it.
    pub fn alerts(&self) -> Vec<Alert> {
        let (node, clock, mut alerts) = (&self.node, &self.claims.clock, Vec::new());
        let mut raise = |kind: &str, subject: &str, message| {
            alerts.push(Alert { kind: kind.into(), namespace: None, subject: subject.into(), message });
        };
        for (name, issuer) in self.issuers.read().iter().filter(|(_, issuer)| !issuer.is_reserved()) {
            if let Some(cause) = &*issuer.trouble.borrow() {
                raise("ids_refused", name, format!("Server {node} refuses IDs of generator {name}: {cause}."));
            }
        }
        for generator in self.list() {
            let (name, last) = (&generator.name, generator.last_date.timestamp_millis());
            if between(clock.millis(), last) < WARN_BEFORE_END {
                let last = date_text(last);
                raise(
                    "generator_ending",
                    name,
                    format!("Generator {name} has no IDs after {last}. Move to a new one."),
                );
            }
            // Applications get all but an eighth, so this comes before they run out.
            if generator.free_machines < generator.machines / 4 {
                let advice = "Look for issuers in a crash loop, or have applications prefetch instead.";
                raise(
                    "machine_ids_low",
                    name,
                    format!("Generator {name} has under a quarter of its machine IDs free. {advice}"),
                );
            }
        }
        alerts
    }
}

pub(super) struct Metrics(pub(super) Arc<Generators>);

impl fmt::Debug for Metrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Metrics")
    }
}

impl Collector for Metrics {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let issuers: Vec<_> = self.0.issuers.read().iter().map(|(name, it)| (name.to_string(), it.figures())).collect();
        let each = |figure: fn(&Figures) -> u64| -> Vec<_> {
            issuers.iter().map(|(name, figures)| (("generator", name.clone()), figure(figures))).collect()
        };
        let reserved = each(|it| it.reserved_for.as_secs());
        let free = self.0.list().into_iter().map(|it| (("generator", it.name.to_string()), it.free_machines.into()));
        let observed = self.0.claims.clock.observe();
        let steps = [("back", observed.back), ("forward", observed.forward)];
        let steps = steps.map(|(direction, count)| (("direction", direction.to_owned()), count));
        let (counter, gauge) = (MetricType::Counter, MetricType::Gauge);
        for (name, help, kind, samples) in [
            ("ids_issued", "IDs that this server has issued", counter, each(|it| it.issued)),
            ("ids_waits", "Calls that waited for the clock or a claim", counter, each(|it| it.waits)),
            ("ids_refusals", "Calls that got no IDs", counter, each(|it| it.refusals)),
            ("ids_reserved_seconds", "How long this server can issue without its store", gauge, reserved),
            ("ids_free_machines", "Machine IDs that are neither held nor reserved", gauge, free.collect()),
            ("ids_clock_steps", "Steps of this server's system clock", counter, steps.into()),
        ] {
            let mut family = encoder.encode_descriptor(name, help, None, kind)?;
            for (label, figure) in samples {
                let labels = [label];
                let mut sample = family.encode_family(&labels)?;
                match kind {
                    MetricType::Counter => sample.encode_counter::<NoLabelSet, _, u64>(&figure, None)?,
                    _ => sample.encode_gauge(&figure)?,
                }
            }
        }
        Ok(())
    }
}
