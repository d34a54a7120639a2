//! The counts of a set of rules, in the one process that owns them.

mod permits;
mod places;
mod roll;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};

use self::permits::PermitCount;
use self::places::PlaceCount;
use self::roll::Roll;
use super::{Decision, GONE_AFTER, KeyAccount, LONE_HEARTBEAT, Reply, Request, RuleReply, RuleRequest, SILENT_AFTER};
use crate::clock::{SECOND, nanos};
use crate::rate::{Demand, Limiter, Usage};
use crate::rule::{Kind, Scope};
use crate::{Clock, Rule};

/// Further members of one pool are served, and not counted.
const MOST_MEMBERS: usize = 100_000;

/// What came before a pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Succession {
    /// Nothing: its rules start full.
    First,
    /// An owner that stopped in good order, and left all its counts.
    Handover,
    /// An owner that died or was cut off.
    Takeover,
}

/// One rule's count and members.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct RuleStanding {
    /// The rule's name.
    pub rule: String,
    /// The permits or places in use. Where keys or callers are counted apart, those of the busiest.
    pub in_use: f64,
    /// The clients and servers that have used it in the last minute.
    pub members: u32,
    /// Those of them that have gone silent, and are taken to be enforcing their shares.
    pub silent: u32,
    /// The part of the limit that is left to those shares, from 0 to 0.9.
    pub held_back: f64,
}

/// What may have changed of a rate rule's counts.
#[derive(Debug, Default)]
pub struct Changes {
    /// What each such key has in use now.
    pub usage: Vec<Usage>,
    /// Whether the keys that are not listed have nothing in use.
    pub is_complete: bool,
}

/// Counts rate and concurrency rules for its members.
pub struct Pool {
    clock: Clock,
    term: u64,
    keys: Option<Arc<KeyAccount>>,
    open_until: AtomicU64,
    counts: RwLock<HashMap<String, Arc<Mutex<Count>>>>,
    /// When each member is to be taken for gone.
    present_until: Mutex<HashMap<String, u64>>,
}

struct Count {
    rule: Rule,
    roll: Roll,
    tally: Tally,
}

enum Tally {
    Permits(Box<PermitCount>),
    Places(Box<PlaceCount>),
}

impl Pool {
    /// A pool of `rules`, which is shut until [`Pool::stay_open`]. `term` is not 0, and is no other pool's.
    ///
    /// After a takeover, short-period rules start empty. Other counts should be given to [`Pool::restore`].
    pub fn new(clock: Clock, term: u64, succession: Succession, rules: &BTreeMap<String, Rule>) -> Self {
        Self::charged_to(None, clock, term, succession, rules)
    }

    /// As [`Pool::new`], with the keys of its rate rules counting against an account.
    pub fn charged_to(
        keys: Option<Arc<KeyAccount>>,
        clock: Clock,
        term: u64,
        succession: Succession,
        rules: &BTreeMap<String, Rule>,
    ) -> Self {
        let (open_until, counts, present_until) = Default::default();
        let pool = Self { clock, term, keys, open_until, counts, present_until };
        pool.load_after(succession, rules);
        pool
    }

    /// Replaces the rules. One that keeps its name, kind and resource keeps its count, and a new one starts full.
    pub fn load(&self, rules: &BTreeMap<String, Rule>) {
        self.load_after(Succession::First, rules);
    }

    /// Lets it grant for `time` from now, and no longer.
    pub fn stay_open(&self, time: Duration) {
        self.open_until.store(self.clock.now().saturating_add(nanos(time)), Relaxed);
    }

    /// Answers a member, unless the pool is shut.
    pub fn answer(&self, request: &Request) -> Option<Reply> {
        let now = self.clock.now();
        self.is_open(now).then(|| {
            let mut present = self.present_until.lock();
            let until = now + GONE_AFTER + if request.servers > 0 { LONE_HEARTBEAT } else { 0 };
            if let Some(at) = present.get_mut(&request.member) {
                *at = until;
            } else if present.len() < MOST_MEMBERS {
                present.insert(request.member.clone(), until);
            }
            let members = present.len() as u32;
            drop(present);
            let answer =
                |asked: &RuleRequest| Some(self.count(&asked.rule)?.lock().answer(request, asked, self.term, now));
            let rules = request.rules.iter().map(|asked| answer(asked).unwrap_or_default()).collect();
            Reply { term: self.term, members, rules }
        })
    }

    /// Forgets the members that are gone, with their places. Call it every second or so.
    pub fn tidy(&self) {
        let now = self.clock.now();
        self.present_until.lock().retain(|_, until| now < *until);
        for count in self.counts.read().values() {
            if let Tally::Places(places) = &mut count.lock().tally {
                places.forget_the_gone(now);
            }
        }
    }

    /// Frees the memory of the keys that have nothing in use.
    pub fn drop_idle_keys(&self) {
        let rules = Vec::from_iter(self.counts.read().keys().cloned());
        rules.iter().filter_map(|rule| self.limiter(rule)).for_each(|limiter| limiter.drop_idle_keys());
    }

    /// Each rule's count and members, by name.
    pub fn standings(&self) -> Vec<RuleStanding> {
        let now = self.clock.now();
        let standing = |(rule, count): (&String, &Arc<Mutex<Count>>)| {
            let count = &mut *count.lock();
            let held_back = 1.0 - count.open_share(now);
            let in_use = match &count.tally {
                Tally::Permits(permits) => permits.in_use(now),
                Tally::Places(places) => places.in_use() as f64,
            };
            let (in_use, held_back) = ((in_use * 100.0).round() / 100.0, (held_back * 100.0).round() / 100.0);
            RuleStanding {
                rule: rule.clone(),
                in_use,
                members: count.roll.members(),
                silent: count.roll.silent(now),
                held_back,
            }
        };
        let mut standings: Vec<_> = self.counts.read().iter().map(standing).collect();
        standings.sort_by(|a, b| a.rule.cmp(&b.rule));
        standings
    }

    /// The silent members, summed over the rules.
    pub fn silent(&self) -> u32 {
        let now = self.clock.now();
        self.counts.read().values().map(|count| count.lock().roll.silent(now)).sum()
    }

    /// Whether any member shares a rule. If none is, time changes nothing but the counts.
    pub fn is_in_use(&self) -> bool {
        let now = self.clock.now();
        self.counts.read().values().any(|count| count.lock().roll.has_seats(now))
    }

    /// The counts of a rate rule that have been used since the last call, or `all` of them.
    pub fn take_changes(&self, rule: &str, all: bool) -> Changes {
        let take = |count: Arc<Mutex<Count>>| count.lock().permits().map(|it| (it.limiter.clone(), it.take_used()));
        match self.count(rule).and_then(take) {
            Some((limiter, Some(keys))) if !all => {
                Changes { usage: limiter.usage_of(keys.iter().map(|key| key.as_str())), is_complete: false }
            }
            Some((limiter, _)) => Changes { usage: limiter.usage(), is_complete: true },
            None => Changes::default(),
        }
    }

    /// Sets counts to what an earlier pool's [`Pool::take_changes`] gave.
    pub fn restore(&self, rule: &str, usage: &[Usage]) {
        self.limiter(rule).iter().for_each(|limiter| usage.iter().for_each(|usage| limiter.restore(usage)));
    }

    /// Judges one call of the owner's own, unless the pool is shut or lacks the rule.
    pub(super) fn take(&self, rule: &str, demand: Demand, now: u64) -> Option<Decision> {
        let counts = self.counts.read();
        let count = &mut *counts.get(rule).filter(|_| self.is_open(now))?.lock();
        let open = count.open_share(now);
        let taken = match &mut count.tally {
            Tally::Permits(permits) => permits.take(demand, open, now),
            Tally::Places(places) => places.look(demand, open, now),
        };
        Some(taken.map_or_else(Decision::Denied, Decision::Permit))
    }

    pub(super) fn give_back(&self, rule: &str, demand: Demand, receipt: u64) {
        self.count(rule).and_then(|count| count.lock().permits().map(|permits| permits.give_back(demand, receipt)));
    }

    pub(super) fn left(&self, rule: &str, demand: Demand, now: u64) -> Option<(u64, Duration)> {
        Some(self.limiter(rule).filter(|_| self.is_open(now))?.left(demand, now))
    }

    fn limiter(&self, rule: &str) -> Option<Arc<Limiter>> {
        Some(self.count(rule)?.lock().permits()?.limiter.clone())
    }

    fn is_open(&self, now: u64) -> bool {
        now < self.open_until.load(Relaxed)
    }

    fn count(&self, rule: &str) -> Option<Arc<Mutex<Count>>> {
        self.counts.read().get(rule).cloned()
    }

    fn load_after(&self, succession: Succession, rules: &BTreeMap<String, Rule>) {
        let kept_or_new = |(name, rule): (&String, &Rule)| {
            let kept = self.count(name).filter(|count| count.lock().change_to(rule));
            let new =
                || Count::new(rule, succession, &self.clock, self.keys.as_ref()).map(|count| Arc::new(count.into()));
            Some((name.clone(), kept.or_else(new)?))
        };
        let counts = rules.iter().filter_map(kept_or_new).collect();
        *self.counts.write() = counts;
    }
}

impl Count {
    fn new(rule: &Rule, succession: Succession, clock: &Clock, keys: Option<&Arc<KeyAccount>>) -> Option<Self> {
        let (now, is_first) = (clock.now(), succession == Succession::First);
        let tally = match rule.kind() {
            Kind::Rate(rate) => {
                let start =
                    if succession != Succession::Takeover || rate.is_quota() { Limiter::new } else { Limiter::empty };
                Tally::Permits(PermitCount::new(rate, start(rate, clock.clone()).charged_to(keys)).into())
            }
            Kind::Concurrency(rule) => {
                Tally::Places(PlaceCount::new(rule, if is_first { 0 } else { now + SECOND }).into())
            }
            _ => return None,
        };
        let awaited_for = match succession {
            Succession::First => 0,
            Succession::Handover => SILENT_AFTER,
            // The members have been silent since the old owner's lease began to run out.
            Succession::Takeover => GONE_AFTER * 2 / 3,
        };
        Some(Self { rule: rule.clone(), roll: Roll::new(now + awaited_for), tally })
    }

    /// Whether `rule` can carry on with this count, which it then does.
    fn change_to(&mut self, rule: &Rule) -> bool {
        match (&mut self.tally, rule.kind()) {
            _ if self.rule == *rule => return true,
            _ if self.rule.resource() != rule.resource() => return false,
            (Tally::Permits(permits), Kind::Rate(rate)) => permits.change_to(rate),
            (Tally::Places(places), Kind::Concurrency(rule)) => places.change_to(rule),
            _ => return false,
        }
        if self.rule.scope() != rule.scope() {
            self.roll = Roll::new(0);
        }
        self.rule = rule.clone();
        true
    }

    fn permits(&mut self) -> Option<&mut PermitCount> {
        if let Tally::Permits(permits) = &mut self.tally { Some(permits) } else { None }
    }

    /// The part of the limit that is not left to the silent. Their use of a quota is counted when they return.
    fn open_share(&mut self, now: u64) -> f64 {
        let held_back = self.roll.held_back(now);
        if matches!(&self.tally, Tally::Permits(permits) if permits.is_quota) { 1.0 } else { 1.0 - held_back }
    }

    fn answer(&mut self, request: &Request, asked: &RuleRequest, term: u64, now: u64) -> RuleReply {
        // A client on a staged or overridden rule may take one for fleet-wide that is not.
        if request.servers == 0 && self.rule.scope() != Scope::Fleet {
            return RuleReply::default();
        }
        let is_own_term = request.term == term;
        let share = self.roll.hear(request, asked, is_own_term, now);
        let (open, members) = (self.open_share(now), self.roll.members());
        let mut reply = RuleReply { share, ..RuleReply::default() };
        match &mut self.tally {
            Tally::Permits(permits) => {
                let answer = |ask| permits.answer(ask, is_own_term, open, members, now);
                reply.permits = asked.permits.iter().map(answer).collect();
            }
            Tally::Places(places) => {
                reply.permits = asked.permits.iter().map(|ask| places.answer_look(ask, open, now)).collect();
                reply.places =
                    asked.places.iter().map(|ask| places.answer(&request.member, ask, share, open, now)).collect();
                if asked.done {
                    places.forget(&request.member);
                }
            }
        }
        reply
    }
}
