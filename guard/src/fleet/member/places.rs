//! A pocket of places: a bulkhead whose size the pool sets. Calls reuse its places without asking.

use std::mem::take;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use compact_str::CompactString;
use tokio::sync::oneshot;

use super::due::Due;
use super::{Decision, MOST_WAITERS, Member};
use crate::Priority;
use crate::bulkhead::{Bulkhead, Place, places};
use crate::clock::{MILLISECOND, SECOND};
use crate::fleet::{PlaceAnswer, PlaceAsk, ROUND};
use crate::rate::{Demand, Denied};
use crate::rule::Concurrency;

/// Held places are stated this often, which is also how a pocket learns that others need some.
const RESTATE_EVERY: u64 = 250 * MILLISECOND;
const NO_CREDIT_FOR: u64 = 2 * SECOND;

#[derive(Default)]
pub(super) struct Places {
    bulkhead: Bulkhead,
    allowed: u64,
    /// What the pool has on its books.
    booked: u64,
    /// The most calls in flight since the last tick, and how many more found no place.
    peak: u64,
    missed: u64,
    /// The need as of the last tick, and as last asked for.
    need: u64,
    asked_need: u64,
    asked_at: u64,
    /// Each with the length of the queue that it may join.
    waiters: Vec<(usize, oneshot::Sender<Decision>)>,
    asked_for: usize,
    refused_at: Option<u64>,
    due: Due,
}

impl Places {
    /// The places of a member that is cut off: at least one, unless the limit is 0.
    pub fn share_of(rule: &Concurrency, demand: &Demand, share: f64) -> u64 {
        let limit = rule.counting.limit_for(demand.key, rule.limit);
        places((limit * share).max(limit.min(1.0)), rule.counting.shares())[demand.priority as usize]
    }

    pub fn in_flight(&self) -> u64 {
        self.bulkhead.occupancy().0
    }

    pub fn became_due(&mut self) -> bool {
        self.due.list()
    }

    /// `share` is the places that it may take without the pool, which is out of reach if `alone`.
    pub fn take(
        &mut self,
        member: &Member,
        may_wait: bool,
        queue: usize,
        share: u64,
        alone: bool,
        now: u64,
    ) -> Decision {
        if alone || self.waiters.len() >= MOST_WAITERS {
            member.0.judged_alone.fetch_add(1, Relaxed);
            self.bulkhead.resize(share);
            return self.enter(queue);
        }
        if let Some(place) = self.bulkhead.enter(Priority::Normal, 0) {
            return self.entered(place);
        }
        let refused_within = |time| self.refused_at.is_some_and(|at| now < at + time);
        if refused_within(ROUND) {
            return self.enter(queue);
        }
        let has_credit = !refused_within(NO_CREDIT_FOR) && self.in_flight() < share;
        self.due.raise();
        if may_wait {
            let (sender, later) = member.ask_later();
            self.waiters.push((queue, sender));
            later
        } else if has_credit {
            self.entered(self.bulkhead.force())
        } else {
            self.enter(0)
        }
    }

    /// A place for a related resource's call, which is counted and never refused.
    pub fn force(&mut self, now: u64) -> Place {
        let place = self.bulkhead.force();
        self.peak = self.peak.max(self.in_flight());
        if self.peak > self.booked && (self.booked == 0 || now >= self.asked_at + ROUND) {
            self.due.raise();
        }
        place
    }

    fn enter(&mut self, queue: usize) -> Decision {
        if let Some(place) = self.bulkhead.enter(Priority::Normal, queue) {
            return self.entered(place);
        }
        self.missed += 1;
        Decision::Denied(Denied::RetryAfter(Duration::ZERO))
    }

    fn entered(&mut self, place: Place) -> Decision {
        self.peak = self.peak.max(self.in_flight());
        Decision::Place(place)
    }

    /// Refusals are not calls in flight, so they can at most double the need.
    fn need_now(&self) -> u64 {
        let (in_flight, queued) = self.bulkhead.occupancy();
        let peak = self.peak.max(in_flight);
        peak + queued + self.waiters.len() as u64 + self.missed.min(peak + 1)
    }

    /// Whether the pocket is worth keeping.
    pub fn tick(&mut self, now: u64) -> bool {
        self.need = self.need_now();
        (self.peak, self.missed) = (self.in_flight(), 0);
        let is_in_use = self.need > 0 || self.booked > 0;
        let is_settled = self.need == self.asked_need && self.need <= self.allowed && self.booked == self.allowed;
        if is_in_use && (!is_settled || now >= self.asked_at + RESTATE_EVERY) {
            self.due.raise();
        }
        is_in_use || self.due != Due::No || self.refused_at.is_some_and(|at| now < at + NO_CREDIT_FOR)
    }

    pub fn ask(&mut self, priority: Priority, key: Option<CompactString>, now: u64) -> PlaceAsk {
        self.waiters.retain(|(_, waiter)| !waiter.is_closed());
        (self.asked_for, self.asked_at, self.due) = (self.waiters.len(), now, Due::Asking);
        self.asked_need = self.need.max(self.need_now());
        if self.asked_need + self.asked_need / 2 < self.allowed {
            self.allowed = self.asked_need;
        }
        // Shrinking first lets the pool give those places to others at once.
        self.bulkhead.resize(self.allowed);
        PlaceAsk { key: key.map(Into::into), priority, held: self.allowed.max(self.in_flight()), need: self.asked_need }
    }

    pub fn settle(&mut self, ask: &PlaceAsk, answer: &PlaceAnswer, now: u64) {
        (self.allowed, self.booked) = (answer.allowed, answer.allowed.max(ask.held));
        self.bulkhead.resize(self.allowed);
        self.refused_at = (answer.allowed < ask.need).then_some(now);
        for (position, (queue, waiter)) in take(&mut self.waiters).into_iter().enumerate() {
            if waiter.is_closed() {
            } else if position < self.asked_for || self.refused_at.is_some() || self.bulkhead.has_room(Priority::Normal)
            {
                drop(waiter.send(self.enter(queue)));
            } else {
                self.waiters.push((queue, waiter));
            }
        }
        (self.asked_for, self.due) = (0, Due::No);
        if !self.waiters.is_empty() {
            self.due.raise();
        }
    }

    pub fn release_waiters(&mut self) {
        self.waiters.clear();
        if self.due == Due::Asking {
            self.due = Due::No;
        }
    }
}
