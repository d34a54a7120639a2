//! One namespace's rules, as they apply to checks.

use floodwall_guard::rule::Kind;
use floodwall_guard::stats::{Second, Stats};
use floodwall_guard::{Call, Clock, Guard, Outcome, Rule, Sensor};
use floodwall_model::{Namespace, Revision};
use floodwall_switches::Documents;
use parking_lot::Mutex;

use crate::Verdict;

pub(crate) struct RuleSet {
    guard: Guard,
    loaded: Mutex<Revision>,
}

impl RuleSet {
    pub(crate) fn new(clock: Clock) -> Self {
        Self { guard: Guard::with(clock, Sensor::system()), loaded: Mutex::default() }
    }

    pub(crate) fn follow(&self, documents: &Documents, namespace: &Namespace) {
        let mut loaded = self.loaded.lock();
        if *loaded == documents.rules_revision(namespace) {
            return;
        }
        let rules;
        (*loaded, rules) = documents.rules(namespace);
        // The call runs elsewhere, so neither its length nor this server's CPU says anything about it.
        let apply = rules.into_iter().filter(|(_, rule)| !matches!(rule.kind(), Kind::Timeout(_) | Kind::Overload(_)));
        self.guard.load(apply.map(|(name, rule)| (name.to_string(), Rule::clone(&rule))));
    }

    pub(crate) async fn check(&self, call: Call<'_>) -> Verdict {
        match self.guard.enter(call).await {
            Ok(permit) => {
                permit.finish(Outcome::Ignored);
                Verdict::Allowed
            }
            Err(refusal) => Verdict::Refused(refusal),
        }
    }

    /// The seconds that have ended, without the latencies and breaker states that only a real call has.
    pub(crate) fn drain(&self) -> Vec<Second> {
        let counts_only = |Second { time, resource, stats }| {
            let Stats { passed, refused, shadowed, callers, .. } = stats;
            Second { time, resource, stats: Stats { passed, refused, shadowed, callers, ..Stats::default() } }
        };
        self.guard.drain().into_iter().map(counts_only).filter(|second| second.stats != Stats::default()).collect()
    }
}
