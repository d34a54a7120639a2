//! Rules that the servers count: every rule for checks, and fleet-wide ones for clients too.
//!
//! Each namespace has one owning server, which keeps its [`Pool`](floodwall_guard::fleet::Pool). Every server is
//! a member of that pool for the checks that it gets, and relays its clients' requests to it.

mod checkpoints;
mod metrics;
mod ownership;
mod relay;
mod saved;
mod set;
mod standing;

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use floodwall_access::{Caller, Role};
use floodwall_fleet::{Peers, Servers, Statistics};
use floodwall_guard::{Clock, Quota};
use floodwall_model::{Namespace, Problem, Revision, clock};
use floodwall_store::{Mirror, View};
use floodwall_switches::Documents;
use parking_lot::{Mutex, RwLock};
use prometheus_client::registry::Registry;
use tokio::task::JoinSet;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use self::metrics::Metrics;
use self::saved::Saved;
use self::set::RuleSet;
pub use self::standing::{CutOffServer, LimitStandings};
use crate::{Check, Verdict};

/// Past this, checks in further namespaces that have no rules pass without showing in the statistics.
const MOST_NAMESPACES: usize = 1_000;
const TICK: Duration = Duration::from_millis(200);

/// What [`Limits`] builds on.
pub struct Surroundings {
    /// Where quotas are saved.
    pub mirror: Mirror,
    /// Who owns what.
    pub servers: Arc<Servers>,
    /// The way to the owners.
    pub peers: Arc<Peers>,
    /// The rules.
    pub documents: Arc<Documents>,
    /// Where checks are counted.
    pub statistics: Arc<Statistics>,
    /// How long a check waits for another server's count before this server's share decides.
    pub owner_wait: Duration,
}

/// What all rule sets share.
struct Context {
    around: Surroundings,
    saved: Arc<Saved>,
    /// Made at its first use, by when the servers have agreed on the time.
    clock: LazyLock<Clock>,
    metrics: Metrics,
}

/// Applies the published rules to checks, and counts fleet-wide ones.
pub struct Limits {
    context: Arc<Context>,
    sets: RwLock<HashMap<Namespace, Arc<RuleSet>>>,
    /// Each set's background work, which ends on `stop`.
    tasks: Mutex<JoinSet<()>>,
    stop: CancellationToken,
}

impl Limits {
    /// Follows the rules, and answers the other servers.
    pub fn new(around: Surroundings, metrics: &mut Registry) -> Arc<Self> {
        let context = Context {
            around,
            saved: Arc::default(),
            clock: LazyLock::new(|| Clock::dated_by(clock::unix_time)),
            metrics: Metrics::new(metrics),
        };
        let (sets, tasks, stop) = Default::default();
        let limits = Arc::new(Self { context: context.into(), sets, tasks, stop });
        limits.answer_members();
        limits.answer_standings();
        limits
    }

    /// The saved quotas, for the mirror to keep.
    pub fn view(&self) -> Arc<dyn View> {
        self.context.saved.clone()
    }

    /// Says whether a call may go ahead, and counts it. Under a leaky bucket it returns when the call's turn has come.
    pub async fn check(&self, caller: &Caller, namespace: &Namespace, check: Check<'_>) -> Result<Verdict, Problem> {
        caller.require(Role::Service, namespace)?;
        let call = check.validated()?;
        let Some(set) = self.current_set(namespace) else { return Ok(Verdict::Allowed) };
        Ok(set.check(call).await)
    }

    /// As [`Self::check`], with what is left of the rate rule that refused, or else of the tightest that applied.
    pub async fn check_with_quota(
        &self,
        caller: &Caller,
        namespace: &Namespace,
        check: Check<'_>,
    ) -> Result<(Verdict, Option<Quota>), Problem> {
        let (verdict, call) = (self.check(caller, namespace, check).await?, check.validated()?);
        let quotas = self.set(namespace).map(|set| set.guard.quotas(call)).unwrap_or_default();
        let has_refused =
            |quota: &Quota| matches!(&verdict, Verdict::Refused(refusal) if *refusal.rule() == *quota.rule);
        let quota = quotas.into_iter().min_by_key(|quota| (!has_refused(quota), quota.remaining));
        Ok((verdict, quota))
    }

    /// Looks after the rule sets until `stop`, and then saves the counts that this server owns.
    pub async fn run(self: Arc<Self>, stop: CancellationToken) {
        while !stop.is_cancelled() {
            // A namespace that has had an owner needs the next one at once, not at its next check.
            for namespace in self.context.saved.namespaces() {
                self.current_set(&namespace);
            }
            self.context.metrics.update(&self.all_sets());
            if let Some(ended) = self.tasks.lock().try_join_next() {
                return tracing::error!(?ended, "a rule set has stopped");
            }
            stop.run_until_cancelled(sleep(TICK)).await;
        }
        self.stop.cancel();
        let tasks = std::mem::take(&mut *self.tasks.lock());
        tasks.join_all().await;
    }

    fn set(&self, namespace: &Namespace) -> Option<Arc<RuleSet>> {
        self.sets.read().get(namespace).cloned()
    }

    fn all_sets(&self) -> Vec<Arc<RuleSet>> {
        self.sets.read().values().cloned().collect()
    }

    /// The namespace's set, with the rules as they are now.
    fn current_set(&self, namespace: &Namespace) -> Option<Arc<RuleSet>> {
        let set = self.set(namespace).or_else(|| self.add_set(namespace))?;
        set.follow_rules();
        Some(set)
    }

    fn add_set(&self, namespace: &Namespace) -> Option<Arc<RuleSet>> {
        let has_rules = self.context.around.documents.rules_revision(namespace) > Revision::ZERO;
        let mut sets = self.sets.write();
        (has_rules || sets.len() < MOST_NAMESPACES).then(|| {
            let start = || {
                let set = Arc::new(RuleSet::new(self.context.clone(), namespace.clone()));
                self.tasks.lock().spawn(set.clone().run(self.stop.clone()));
                set
            };
            sets.entry(namespace.clone()).or_insert_with(start).clone()
        })
    }
}
