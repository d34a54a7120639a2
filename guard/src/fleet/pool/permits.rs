//! A rate rule's count, given out in batches.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::mem::take;
use std::sync::Arc;

use compact_str::CompactString;

use crate::clock::{MILLISECOND, SECOND, nanos};
use crate::counters::short_key;
use crate::fleet::{PermitAnswer, PermitAsk, ROUND};
use crate::rate::{Demand, Denied, Grant, Limiter, Meter};
use crate::rule::Rate;

/// A batch may reach this far ahead even where the burst is smaller, or it could hold next to nothing.
const AHEAD: u64 = 2 * ROUND;
const GOOD_FOR: u64 = SECOND;
/// How long the answer to "is there room?" holds.
pub(super) const LOOK_GOOD_FOR: u64 = 250 * MILLISECOND;
/// Past this many, used keys are not listed, and every key counts as used.
const MOST_USED_KEYS: usize = 100_000;

pub(super) struct PermitCount {
    pub limiter: Arc<Limiter>,
    pub is_quota: bool,
    /// Under a rule with a related resource, the rule's own calls use nothing up.
    only_looks: bool,
    /// The keys used since the last [`Self::take_used`]. `None` stands for all.
    used: Option<HashSet<CompactString>>,
    contest: Contest,
}

/// How many permits were wanted ahead under each key, in this round and the last.
#[derive(Default)]
struct Contest {
    this: HashMap<u64, u64>,
    last: HashMap<u64, u64>,
    ends: u64,
    hasher: RandomState,
}

impl Contest {
    /// Enters `ask`, and returns its part of all that is wanted.
    fn part_of(&mut self, ask: &PermitAsk, now: u64) -> f64 {
        if now >= self.ends {
            self.last = if now < self.ends + ROUND { take(&mut self.this) } else { HashMap::new() };
            self.this.clear();
            self.ends = now + ROUND;
        }
        let key = self.hasher.hash_one(&ask.key);
        let wanted = self.this.entry(key).or_default();
        *wanted = wanted.saturating_add(ask.extra);
        ask.extra as f64 / self.last.get(&key).map_or(ask.extra, |all| ask.extra.max(*all)) as f64
    }
}

impl PermitCount {
    pub fn new(rate: &Rate, limiter: Limiter) -> Self {
        let (is_quota, only_looks) = (rate.is_quota(), rate.counting.related.is_some());
        Self { limiter: limiter.into(), is_quota, only_looks, used: None, contest: Contest::default() }
    }

    pub fn change_to(&mut self, rate: &Rate) {
        *self = Self::new(rate, self.limiter.changed_to(rate));
    }

    pub fn in_use(&self, now: u64) -> f64 {
        self.limiter.most_used(now)
    }

    pub fn take_used(&mut self) -> Option<HashSet<CompactString>> {
        self.used.replace(HashSet::new())
    }

    pub fn give_back(&mut self, demand: Demand, receipt: u64) {
        self.limiter.give_back(demand, Grant { wait: 0, receipt });
        self.note_use(demand.key);
    }

    fn note_use(&mut self, key: Option<&str>) {
        self.used.take_if(|used| used.len() >= MOST_USED_KEYS);
        if let Some(used) = &mut self.used {
            used.extend(key.map(short_key));
        }
    }

    /// Where only `open` of the limit may be used, each permit costs that much more.
    pub fn take(&mut self, demand: Demand, open: f64, now: u64) -> Result<Grant, Denied> {
        if self.only_looks || demand.cost == 0 {
            return self.limiter.peek(Demand { cost: 1, ..demand }, now).map(|()| Grant { wait: 0, receipt: 0 });
        }
        let grant = self.limiter.with(demand.key, now, |meter| {
            meter.peek(&demand, now).map(|()| meter.spend(demand.cost as f64 / open, now))
        })?;
        self.note_use(demand.key);
        Ok(grant)
    }

    pub fn answer(&mut self, ask: &PermitAsk, is_own_term: bool, open: f64, members: u32, now: u64) -> PermitAnswer {
        let part = if ask.extra > 0 { self.contest.part_of(ask, now) } else { 0.0 };
        self.note_use(ask.key.as_deref());
        self.limiter.with(ask.key.as_deref(), now, |meter| {
            if is_own_term && !self.only_looks {
                meter.refund(ask.unused as f64, ask.receipt);
            }
            self.collect_debt(meter, ask.owed, members, now);
            let least = Demand { key: None, cost: ask.least.max(1), priority: ask.priority, may_wait: true };
            let mut answer = match meter.peek(&least, now).is_ok() {
                true if self.only_looks => open_for_a_look(ask),
                false if self.only_looks => PermitAnswer::default(),
                fits => self.batch(meter, ask, fits, open, part / self.caution(members), now),
            };
            answer.in_use = meter.used(now);
            if let Err(Denied::RetryAfter(wait)) = meter.peek(&least, now) {
                answer.retry_after = nanos(wait);
            }
            answer
        })
    }

    /// Permits of a quota that lie unused in one member are not earned again soon, so it gets few ahead.
    fn caution(&self, members: u32) -> f64 {
        if self.is_quota { 4.0 * f64::from(members.max(1)) } else { 1.0 }
    }

    /// The debt has a ceiling, so that no report can stop the fleet for long.
    fn collect_debt(&self, meter: &Meter, owed: u64, members: u32, now: u64) {
        if owed > 0 {
            let size = meter.size(now);
            let depth = if self.is_quota { 2.0 } else { 1.25 };
            let ceiling = size.capacity * depth + f64::from(members) + 2.0 * AHEAD as f64 / size.interval;
            meter.spend((owed as f64).min(ceiling - meter.used(now)).max(0.0), now);
        }
    }

    /// What calls are waiting for comes first. Of the rest, the member gets up to its `part`.
    fn batch(&self, meter: &Meter, ask: &PermitAsk, fits: bool, open: f64, part: f64, now: u64) -> PermitAnswer {
        let size = meter.size(now);
        let available =
            (meter.available(ask.priority, if ask.extra > 0 { AHEAD } else { 0 }, now) as f64 * open) as u64;
        let needed = if fits || available >= ask.least { ask.need.min(available.max(ask.least)) } else { 0 };
        let spare = if needed < ask.need { 0 } else { available.saturating_sub(needed) };
        let granted = needed.saturating_add(ask.extra.min((spare as f64 * part) as u64));
        let left = available.saturating_sub(granted);
        let scarce = granted < ask.need.saturating_add(ask.extra) && left as f64 <= AHEAD as f64 / size.interval;
        if granted == 0 {
            return PermitAnswer { scarce, ..PermitAnswer::default() };
        }
        let Grant { wait, receipt } = meter.spend(granted as f64 / open, now);
        let last_turn = wait.saturating_add(size.spacing.saturating_mul(granted - 1));
        let good_for = size.ends.map_or(u64::MAX, |end| end - now).min(last_turn.saturating_add(GOOD_FOR));
        PermitAnswer { granted, wait, spacing: size.spacing, good_for, receipt, scarce, ..PermitAnswer::default() }
    }
}

pub(super) fn open_for_a_look(ask: &PermitAsk) -> PermitAnswer {
    PermitAnswer { granted: ask.need.saturating_add(ask.extra), good_for: LOOK_GOOD_FOR, ..PermitAnswer::default() }
}
