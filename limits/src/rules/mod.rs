//! Rules that the servers count: every rule for checks, and fleet-wide ones for clients too.
//!
//! Each namespace has one owning server, which keeps its [`Pool`](floodwall_guard::fleet::Pool). Every server is
//! a member of that pool for the checks that it gets, and relays its clients' requests to it.

mod activity;
mod checkpoints;
mod log;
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
use floodwall_guard::fleet::KeyBudget;
use floodwall_guard::{Clock, Quota};
use floodwall_model::{Namespace, Problem, Revision, clock};
use floodwall_quotas::{Category, Quotas};
use floodwall_store::{Mirror, View};
use floodwall_switches::Documents;
use parking_lot::{Mutex, RwLock};
use prometheus_client::registry::Registry;
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use self::activity::Wake;
use self::metrics::Metrics;
use self::saved::Saved;
use self::set::RuleSet;
pub use self::standing::{CutOffServer, LimitStandings};
use crate::{Check, Verdict};

/// Past this, checks in further namespaces that have no rules pass without showing in the statistics.
const MOST_NAMESPACES: usize = 1_000;
const TICK: Duration = Duration::from_millis(200);
/// The keys of rate rules may take one part in this many of the server's memory.
const KEYS_ONE_IN: usize = 4;
const SWEEP_KEYS_EVERY: Duration = Duration::from_secs(2);

/// What [`Limits`] builds on.
pub struct Surroundings {
    /// Where quotas are saved.
    pub mirror: Mirror,
    /// How much each namespace may save.
    pub storage_quotas: Arc<Quotas>,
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
    /// The bytes of memory that this server may use.
    pub memory: usize,
}

/// What all rule sets share.
struct Context {
    around: Surroundings,
    saved: Arc<Saved>,
    /// For the keys of the counts that this server owns.
    counted_keys: Arc<KeyBudget>,
    /// For those of its shares. They are mostly the same keys, and must not take the owner's room.
    mirrored_keys: Arc<KeyBudget>,
    /// Made at its first use, by when the servers have agreed on the time.
    clock: LazyLock<Clock>,
    metrics: Metrics,
    sets: RwLock<HashMap<Namespace, Arc<RuleSet>>>,
}

impl Context {
    /// The time that saved counts go by.
    fn unix_millis(&self) -> u64 {
        self.clock.unix_time().as_millis() as u64
    }
}

/// Applies the published rules to checks, and counts fleet-wide ones.
pub struct Limits {
    context: Arc<Context>,
    /// Each set's background work, which ends on `stop` or when the set is forgotten.
    tasks: Mutex<JoinSet<()>>,
    stop: CancellationToken,
}

impl Limits {
    /// Follows the rules, and answers the other servers.
    pub fn new(around: Surroundings, metrics: &mut Registry) -> Arc<Self> {
        let context = Context {
            counted_keys: KeyBudget::new(around.memory / KEYS_ONE_IN),
            mirrored_keys: KeyBudget::new(around.memory / KEYS_ONE_IN),
            around,
            saved: Arc::default(),
            clock: LazyLock::new(|| Clock::dated_by(clock::unix_time)),
            metrics: Metrics::new(metrics),
            sets: RwLock::default(),
        };
        context.around.storage_quotas.count(Category::Counters, context.saved.clone());
        let (tasks, stop) = Default::default();
        let limits = Arc::new(Self { context: context.into(), tasks, stop });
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
        let Some(set) = self.awake_set(namespace, Wake::Check, true) else { return Ok(Verdict::Allowed) };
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
        let (mut roster, mut swept) = (None, Instant::now());
        while !stop.is_cancelled() {
            // A namespace that has had an owner needs the next one at once, not at its next check.
            for namespace in self.context.saved.take_new_namespaces() {
                self.current_set(&namespace);
            }
            let version = self.context.around.servers.roster_version();
            if roster.replace(version) != Some(version) {
                self.all_sets().iter().for_each(|set| set.wake(Wake::Event));
            }
            self.context.metrics.saved_bytes.set(self.context.saved.bytes() as i64);
            let Context { counted_keys, mirrored_keys, metrics, .. } = &*self.context;
            metrics.key_bytes.set(counted_keys.used() as i64);
            if swept.elapsed() >= SWEEP_KEYS_EVERY && (counted_keys.take_shortage() | mirrored_keys.take_shortage()) {
                let sets = self.all_sets();
                let sweeping = spawn_blocking(move || sets.iter().for_each(|set| set.drop_idle_keys()));
                sweeping.await.expect("dropping keys does not panic");
                swept = Instant::now();
            }
            if let Some(cause) = std::iter::from_fn(|| self.tasks.lock().try_join_next()).find_map(Result::err) {
                return tracing::error!(%cause, "a rule set has stopped");
            }
            stop.run_until_cancelled(sleep(TICK)).await;
        }
        self.stop.cancel();
        let tasks = std::mem::take(&mut *self.tasks.lock());
        tasks.join_all().await;
    }

    fn set(&self, namespace: &Namespace) -> Option<Arc<RuleSet>> {
        self.context.sets.read().get(namespace).cloned()
    }

    fn all_sets(&self) -> Vec<Arc<RuleSet>> {
        self.context.sets.read().values().cloned().collect()
    }

    /// The namespace's set, with the rules as they are now. One that has nothing to count gets none.
    fn current_set(&self, namespace: &Namespace) -> Option<Arc<RuleSet>> {
        self.awake_set(namespace, Wake::Event, false)
    }

    fn awake_set(&self, namespace: &Namespace, cause: Wake, even_without_rules: bool) -> Option<Arc<RuleSet>> {
        let keep_awake = |set: &Arc<RuleSet>| (set.clone(), set.keep_awake(cause));
        let Context { around, saved, sets, metrics, .. } = &*self.context;
        let found = sets.read().get(namespace).map(keep_awake);
        let (set, was_asleep) = found.or_else(|| {
            let is_needed = around.documents.rules_revision(namespace) > Revision::ZERO || saved.has(namespace);
            let start = || {
                let set = Arc::new(RuleSet::new(self.context.clone(), namespace.clone()));
                self.tasks.lock().spawn(set.clone().run(self.stop.clone()));
                metrics.namespaces.inc();
                set
            };
            let may_start = is_needed || (even_without_rules && sets.read().len() < MOST_NAMESPACES);
            may_start.then(|| keep_awake(sets.write().entry(namespace.clone()).or_insert_with(start)))
        })?;
        set.follow_rules();
        if was_asleep {
            set.resume();
        }
        Some(set)
    }
}
