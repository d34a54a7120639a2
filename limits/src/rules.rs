//! The rule sets of all namespaces, and the operations on them.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use floodwall_access::{Caller, Role};
use floodwall_fleet::Statistics;
use floodwall_guard::Clock;
use floodwall_model::{Namespace, Problem, Revision};
use floodwall_switches::Documents;
use parking_lot::RwLock;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::rule_set::RuleSet;
use crate::{Check, Verdict};

/// Past this, checks in further namespaces that have no rules pass without showing in the statistics.
const MOST_NAMESPACES: usize = 1_000;
const FILE_STATISTICS_EVERY: Duration = Duration::from_millis(200);

/// Applies the published rules to checks.
pub struct Limits {
    sets: RwLock<HashMap<Namespace, Arc<RuleSet>>>,
    documents: Arc<Documents>,
    statistics: Arc<Statistics>,
    clock: Clock,
}

impl Limits {
    /// No rules yet. Checks are counted in `statistics`.
    pub fn new(documents: Arc<Documents>, statistics: Arc<Statistics>) -> Arc<Self> {
        Arc::new(Self { sets: RwLock::default(), documents, statistics, clock: Clock::system() })
    }

    /// Says whether a call may go ahead, and counts it. Under a leaky bucket it returns when the call's turn has come.
    pub async fn check(&self, caller: &Caller, namespace: &Namespace, check: Check<'_>) -> Result<Verdict, Problem> {
        caller.require(Role::Service, namespace)?;
        let call = check.validated()?;
        let Some(set) = self.set_for_check(namespace) else { return Ok(Verdict::Allowed) };
        set.follow(&self.documents, namespace);
        Ok(set.check(call).await)
    }

    /// Hands the checks' counts to the statistics, until `stop`.
    pub async fn run(self: Arc<Self>, stop: CancellationToken) {
        while stop.run_until_cancelled(sleep(FILE_STATISTICS_EVERY)).await.is_some() {
            let sets = self.sets.read().clone();
            sets.iter().for_each(|(namespace, set)| self.statistics.record(namespace, set.drain()));
        }
    }

    fn set_for_check(&self, namespace: &Namespace) -> Option<Arc<RuleSet>> {
        let sets = self.sets.read();
        let (found, has_room) = (sets.get(namespace).cloned(), sets.len() < MOST_NAMESPACES);
        drop(sets);
        found.or_else(|| {
            (has_room || self.documents.rules_revision(namespace) > Revision::ZERO).then(|| self.add_set(namespace))
        })
    }

    fn add_set(&self, namespace: &Namespace) -> Arc<RuleSet> {
        self.sets.write().entry(namespace.clone()).or_insert_with(|| Arc::new(RuleSet::new(self.clock.clone()))).clone()
    }
}
