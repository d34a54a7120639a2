//! What operators see: the list of quotas, alerts and metrics.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::fmt;
use std::sync::Weak;

use floodwall_access::{Caller, Role};
use floodwall_model::{Alert, Namespace, Problem, Size};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::MetricType;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Category, Quotas};

const MOST_LISTED: usize = 1000;
const ALERT_FROM_PERCENT: u64 = 80;

/// Storage quotas and their use, in bytes.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct QuotaList {
    /// Absent for a token that is bound to a namespace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub total: Option<TotalQuota>,
    /// The namespaces that hold anything or have a quota of their own: the 1,000 largest, in that order.
    pub items: Vec<NamespaceQuota>,
}

/// The quota of all namespaces together.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct TotalQuota {
    /// What they hold.
    pub used: u64,
    /// What they may hold.
    pub limit: u64,
    /// What each may hold that has no quota of its own.
    pub namespace_default: u64,
}

/// One namespace's quota.
#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct NamespaceQuota {
    /// Which.
    pub namespace: Namespace,
    /// What it holds.
    pub used: u64,
    /// What it may hold.
    pub limit: u64,
    /// Of `used`: switches, rules, configs and plans, with their history.
    pub documents: u64,
    /// Of `used`: instances.
    pub instances: u64,
    /// Of `used`: saved counts of rate rules.
    pub counters: u64,
    /// Of `used`: tickets.
    pub stock: u64,
}

fn is_low(used: u64, limit: u64) -> bool {
    used > 0 && used >= limit / 100 * ALERT_FROM_PERCENT
}

impl Quotas {
    /// The quotas that `caller` may see.
    pub fn list(&self, caller: &Caller) -> Result<QuotaList, Problem> {
        caller.require_anywhere(Role::Viewer)?;
        let (total, items) = self.survey(caller.namespace());
        Ok(QuotaList { total: caller.namespace().is_none().then_some(total), items })
    }

    fn survey(&self, only: Option<&Namespace>) -> (TotalQuota, Vec<NamespaceQuota>) {
        let is_wanted = |namespace: &Namespace| only.is_none_or(|only| only == namespace);
        let named =
            Vec::from_iter(self.limits.0.read().keys().flatten().chain(only).filter(|it| is_wanted(it)).cloned());
        let mut found: HashMap<_, _> = named.into_iter().map(|name| (name, NamespaceQuota::default())).collect();
        let (limit, mut used) = (self.total_limit(), 0);
        self.each_tally(|category, tally| {
            used += tally.total();
            for (namespace, bytes) in tally.iter().filter(|(namespace, _)| is_wanted(namespace)) {
                let quota = found.entry(namespace.clone()).or_default();
                quota.used += bytes;
                *match category {
                    Category::Documents => &mut quota.documents,
                    Category::Instances => &mut quota.instances,
                    Category::Counters => &mut quota.counters,
                    Category::Stock => &mut quota.stock,
                } += bytes;
            }
        });
        let complete =
            |(namespace, quota)| NamespaceQuota { limit: self.limit_of(&namespace, limit), namespace, ..quota };
        let mut items: Vec<_> = found.into_iter().map(complete).collect();
        items.sort_by(|a, b| (Reverse(a.used), &a.namespace).cmp(&(Reverse(b.used), &b.namespace)));
        items.truncate(MOST_LISTED);
        (TotalQuota { used, limit, namespace_default: Self::default_limit(limit) }, items)
    }

    /// One for each quota that is nearly used up.
    pub fn alerts(&self) -> Vec<Alert> {
        let (TotalQuota { used, limit, .. }, items) = self.survey(None);
        let of_total = is_low(used, limit).then(|| Alert {
            kind: "store_full".into(),
            namespace: None,
            subject: "all namespaces".into(),
            message: format!(
                "All namespaces together hold {} of their storage quota of {}. Delete some, or raise it with \
                 `floodwall quota set --total`.",
                Size(used),
                Size(limit)
            ),
        });
        let of_namespace = |NamespaceQuota { namespace, used, limit, .. }| Alert {
            kind: "quota_low".into(),
            subject: namespace.to_string(),
            message: format!(
                "Namespace {namespace} holds {} of its storage quota of {}. Delete some, or raise it with `floodwall \
                 quota set`.",
                Size(used),
                Size(limit)
            ),
            namespace: Some(namespace),
        };
        items.into_iter().filter(|quota| is_low(quota.used, quota.limit)).map(of_namespace).chain(of_total).collect()
    }
}

#[derive(Debug)]
pub(crate) struct Levels(pub(crate) Weak<Quotas>);

impl Collector for Levels {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let Some(quotas) = self.0.upgrade() else { return Ok(()) };
        let ((total, items), free) = (quotas.survey(None), quotas.mirror.store().space().free);
        for (name, help, bytes) in [
            ("quota_total_limit_bytes", "What all namespaces together may hold", total.limit),
            ("store_free_bytes", "What new data the store may still take", free),
        ] {
            encoder.encode_descriptor(name, help, None, MetricType::Gauge)?.encode_gauge(&(bytes as f64))?;
        }
        for (name, help, is_limit) in
            [("quota_used_bytes", "What a namespace holds", false), ("quota_limit_bytes", "What it may hold", true)]
        {
            let mut gauge = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            for quota in &items {
                let bytes = if is_limit { quota.limit } else { quota.used };
                gauge.encode_family(&[("namespace", quota.namespace.as_str())])?.encode_gauge(&bytes)?;
            }
        }
        Ok(())
    }
}
