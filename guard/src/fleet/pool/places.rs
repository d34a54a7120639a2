//! A concurrency rule's count: the places that each member holds.
//!
//! Members state what they hold rather than what has changed, so a lost message or a new owner costs nothing
//! that the next statement does not mend.

use std::collections::HashMap;
use std::time::Duration;

use super::permits::open_for_a_look;
use crate::Priority;
use crate::bulkhead::places;
use crate::fleet::{GONE_AFTER, PermitAnswer, PermitAsk, PlaceAnswer, PlaceAsk, ROUND, SILENT_AFTER};
use crate::rate::{Demand, Denied, Grant};
use crate::rule::Concurrency;

/// No member is believed to need more, so that sums cannot overflow.
const MOST_PLACES: u64 = 1 << 32;
const ODD_PLACE_MOVES: f64 = 0.2;

pub(super) struct PlaceCount {
    rule: Concurrency,
    holdings: HashMap<Option<String>, Vec<Holding>>,
    /// Until then, members may hold places from the last pool that they have not stated yet.
    settles_at: u64,
}

struct Holding {
    member: String,
    priority: Priority,
    held: u64,
    need: u64,
    heard: u64,
}

impl PlaceCount {
    pub fn new(rule: &Concurrency, settles_at: u64) -> Self {
        Self { rule: rule.clone(), holdings: HashMap::new(), settles_at }
    }

    pub fn change_to(&mut self, rule: &Concurrency) {
        self.rule = rule.clone();
    }

    pub fn in_use(&self) -> u64 {
        let by_key = self.holdings.values().map(|holdings| holdings.iter().map(|holding| holding.held).sum());
        by_key.max().unwrap_or_default()
    }

    pub fn forget(&mut self, member: &str) {
        self.keep(|holding| holding.member != member);
    }

    pub fn forget_the_gone(&mut self, now: u64) {
        self.keep(|holding| now < holding.heard + GONE_AFTER);
    }

    fn keep(&mut self, keep: impl Fn(&Holding) -> bool) {
        self.holdings.retain(|_, holdings| {
            holdings.retain(&keep);
            !holdings.is_empty()
        });
    }

    /// Whether a call would find a place. It takes none.
    pub fn look(&self, demand: Demand, open: f64, now: u64) -> Result<Grant, Denied> {
        let (_, free) = self.room(&demand.key.map(str::to_owned), demand.priority, open, now);
        if free > 0 { Ok(Grant { wait: 0, receipt: 0 }) } else { Err(Denied::RetryAfter(Duration::from_nanos(ROUND))) }
    }

    pub fn answer_look(&self, ask: &PermitAsk, open: f64, now: u64) -> PermitAnswer {
        let (_, free) = self.room(&ask.key, ask.priority, open, now);
        if free > 0 { open_for_a_look(ask) } else { PermitAnswer { retry_after: ROUND, ..PermitAnswer::default() } }
    }

    pub fn answer(&mut self, member: &str, ask: &PlaceAsk, share: f64, open: f64, now: u64) -> PlaceAnswer {
        let (held, need, priority) = (ask.held.min(MOST_PLACES), ask.need.min(MOST_PLACES), ask.priority);
        let counting = &self.rule.counting;
        let is_full = self.holdings.len() >= counting.max_keys() + usize::from(self.holdings.contains_key(&None));
        let has_own_limit = |key| counting.key_limits.as_ref().is_some_and(|limits| limits.contains_key(key));
        let is_own = |holding: &Holding| holding.member == member && holding.priority == priority;
        let gives_back = self.holdings.get(&ask.key).into_iter().flatten().any(|it| is_own(it) && it.held > held);
        match self.holdings.get_mut(&ask.key) {
            Some(holdings) => holdings.retain(|holding| !is_own(holding)),
            None if is_full && ask.key.as_ref().is_some_and(|key| !has_own_limit(key)) => {
                return PlaceAnswer { allowed: 0 };
            }
            None => {}
        }
        let (room, mut free) = self.room(&ask.key, priority, open, now);
        if now < self.settles_at {
            free = free.min(held.max((room as f64 * share) as u64).max(1));
        }
        let holdings = self.holdings.entry(ask.key.clone()).or_default();
        let rivals = holdings.iter().filter(|other| other.priority >= priority && now < other.heard + SILENT_AFTER);
        let all_need = need + rivals.map(|other| other.need).sum::<u64>();
        let fair = match all_need {
            // A related resource's calls are never refused, so they are only counted.
            _ if self.rule.counting.related.is_some() => 0,
            all_need if all_need > room => {
                let part = room as f64 * need as f64 / all_need as f64;
                // An odd place is given up now and then, so that even the one of a limit of 1 goes round.
                let moves = gives_back || (held as f64 > part && fastrand::f64() < ODD_PLACE_MOVES);
                if moves { part as u64 } else { part.ceil() as u64 }
            }
            all_need if 2 * all_need <= room => need + need / 2,
            _ => need,
        };
        let allowed = fair.min(free);
        if need > 0 || held > 0 {
            holdings.push(Holding { member: member.into(), priority, held: held.max(allowed), need, heard: now });
        } else if holdings.is_empty() {
            self.holdings.remove(&ask.key);
        }
        PlaceAnswer { allowed }
    }

    /// The places open to `priority`, and how many of them nobody holds.
    fn room(&self, key: &Option<String>, priority: Priority, open: f64, now: u64) -> (u64, u64) {
        let limit = self.rule.counting.limit_for(key.as_deref(), self.rule.limit);
        let room = places(limit, self.rule.counting.shares())[priority as usize];
        let (mut by_heard, mut by_silent) = (0, 0);
        for holding in self.holdings.get(key).into_iter().flatten() {
            *(if now < holding.heard + SILENT_AFTER { &mut by_heard } else { &mut by_silent }) += holding.held;
        }
        (room, room.saturating_sub(by_heard + by_silent.max((limit * (1.0 - open) + 1e-9) as u64)))
    }
}
