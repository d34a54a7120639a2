//! A process's side of the fleet: its standing, and what its rules share.

mod allowance;
mod due;
mod exchange;
mod forecast;
mod permits;
mod places;

use std::collections::HashMap;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};
use std::task::{Context, Poll};
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use tokio::sync::{Notify, oneshot};

pub(crate) use self::allowance::Allowance;
use super::{KeyAccount, Pool, SILENT_AFTER};
use crate::bulkhead::Place;
use crate::rate::{Denied, Grant, Usage};
use crate::rule::Scope;
use crate::{Clock, Rule};

/// How many members a client assumes until a pool has told it, so that it never takes a whole limit for its own.
const ASSUMED_MEMBERS: u32 = 10;
/// A server's first answer may have to wait for an owner to be chosen.
const FIRST_PATIENCE: Duration = Duration::from_secs(1);
const IN_TOUCH: u64 = u64::MAX;
/// The most calls that wait for one answer. Further ones are judged by the share.
const MOST_WAITERS: usize = 10_000;

/// One process among those that share limits. Clones are the same member.
#[derive(Clone)]
pub struct Member(Arc<Shared>);

/// The atomics are independent facts, so relaxed ordering is enough.
struct Shared {
    id: String,
    clock: Clock,
    patience: Duration,
    /// 0 in a client.
    servers: AtomicU32,
    members: AtomicU32,
    term: AtomicU64,
    /// The instant since which no answer has come, or [`IN_TOUCH`].
    cut_off_at: AtomicU64,
    judged_alone: AtomicU64,
    /// Whether any rule is in use, so that the exchanges must keep time.
    is_active: AtomicBool,
    pool: RwLock<Option<Arc<Pool>>>,
    keys: OnceLock<Arc<KeyAccount>>,
    allowances: Mutex<HashMap<Arc<str>, Weak<Allowance>>>,
    /// Those with something to ask. It is locked inside an allowance's lock, never around one.
    due: Mutex<Vec<Arc<Allowance>>>,
    wake: Notify,
}

/// How a member is getting on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Standing {
    /// For how long it has been enforcing its shares, if it is.
    pub cut_off_for: Option<Duration>,
    /// The calls that it has ever judged by a share.
    pub judged_alone: u64,
    /// How many members it takes the fleet to have.
    pub members: u32,
}

/// What a fleet-wide rule says to a call.
pub(crate) enum Decision {
    Permit(Grant),
    Place(Place),
    Denied(Denied),
    Later(Pending),
}

/// A decision that the pool is being asked for.
pub(crate) struct Pending {
    answer: oneshot::Receiver<Decision>,
    member: Member,
}

impl Member {
    /// A client, which takes permits ahead of its calls. A call waits at most `patience` for the pool.
    pub fn client(id: &str, clock: Clock, patience: Duration) -> Self {
        Self::new(id, clock, patience, 0, ASSUMED_MEMBERS)
    }

    /// A server, which answers for calls made elsewhere. It shares every count whatever its scope, takes no
    /// permit ahead, and holds no place.
    pub fn server(id: &str, clock: Clock, patience: Duration) -> Self {
        Self::new(id, clock, patience, 1, 1)
    }

    fn new(id: &str, clock: Clock, patience: Duration, servers: u32, members: u32) -> Self {
        let (term, judged_alone, is_active, pool, keys, allowances, due, wake) = Default::default();
        let (id, servers, members, cut_off_at) = (id.into(), servers.into(), members.into(), IN_TOUCH.into());
        Self(Arc::new(Shared {
            id,
            clock,
            patience,
            servers,
            members,
            term,
            cut_off_at,
            judged_alone,
            is_active,
            pool,
            keys,
            allowances,
            due,
            wake,
        }))
    }

    /// How it is getting on.
    pub fn standing(&self) -> Standing {
        let cut_off_for = self.0.clock.now().checked_sub(self.0.cut_off_at.load(Relaxed)).map(Duration::from_nanos);
        Standing { cut_off_for, judged_alone: self.0.judged_alone.load(Relaxed), members: self.0.members.load(Relaxed) }
    }

    /// Says how many members there were when last heard, for a client that starts while no pool is in reach.
    pub fn assume_members(&self, members: u32) {
        self.0.members.store(members.max(1), Relaxed);
    }

    /// Makes the keys of the rules that it loads from now on count against `account`.
    pub fn charge_keys_to(&self, account: Arc<KeyAccount>) {
        self.0.keys.get_or_init(|| account);
    }

    /// Frees the memory of the keys that have nothing in use.
    pub fn drop_idle_keys(&self) {
        let allowances = Vec::from_iter(self.0.allowances.lock().values().filter_map(Weak::upgrade));
        allowances.iter().for_each(|allowance| allowance.drop_idle_keys());
    }

    /// Tells a server how many servers there are.
    pub fn set_servers(&self, servers: u32) {
        self.0.servers.store(servers.max(1), Relaxed);
    }

    /// Lets a server that keeps the pool itself use it directly, for as long as that is open.
    pub fn set_pool(&self, pool: Option<Arc<Pool>>) {
        *self.0.pool.write() = pool;
    }

    /// Notes what the fleet has used of a rule, so that a share is one of what is left.
    pub fn learn(&self, rule: &str, usage: &[Usage]) {
        let allowance = self.0.allowances.lock().get(rule).and_then(Weak::upgrade);
        allowance.iter().for_each(|allowance| allowance.learn(usage));
    }

    pub(crate) fn clock(&self) -> &Clock {
        &self.0.clock
    }

    pub(crate) fn shares_count_of(&self, rule: &Rule) -> bool {
        rule.kind().counting().is_some() && (self.is_server() || rule.scope() == Scope::Fleet)
    }

    fn is_server(&self) -> bool {
        self.0.servers.load(Relaxed) > 0
    }

    fn is_cut_off(&self) -> bool {
        self.0.cut_off_at.load(Relaxed) != IN_TOUCH
    }

    /// Whether it has been cut off for so long that the pool is leaving room for its shares.
    fn is_silent(&self, now: u64) -> bool {
        now.saturating_sub(self.0.cut_off_at.load(Relaxed)) >= SILENT_AFTER
    }

    fn cut_off(&self) {
        self.0.cut_off_at.fetch_min(self.0.clock.now(), Relaxed);
    }

    /// The share of a rule for which the pool has named none.
    fn assumed_share(&self, rule: &Rule) -> f64 {
        let (servers, members) = (self.0.servers.load(Relaxed), self.0.members.load(Relaxed));
        1.0 / f64::from(if rule.scope() == Scope::Fleet { members.max(servers) } else { servers }.max(1))
    }

    fn ask_later(&self) -> (oneshot::Sender<Decision>, Decision) {
        let (sender, answer) = oneshot::channel();
        (sender, Decision::Later(Pending { answer, member: self.clone() }))
    }
}

impl Pending {
    pub fn patience(&self) -> Duration {
        let Member(shared) = &self.member;
        let is_first = self.member.is_server() && shared.term.load(Relaxed) == 0;
        if is_first { shared.patience.max(FIRST_PATIENCE) } else { shared.patience }
    }

    /// None if no answer will come.
    pub fn poll(&mut self, context: &mut Context) -> Poll<Option<Decision>> {
        Pin::new(&mut self.answer).poll(context).map(Result::ok)
    }

    /// Stops waiting, and spares later calls the wait.
    pub fn give_up(&mut self) -> Option<Decision> {
        self.answer.close();
        self.answer.try_recv().inspect_err(|_| self.member.cut_off()).ok()
    }
}
