//! A pocket of permits: sized to recent demand, refilled before it is empty, and given back when it lapses.

use std::collections::VecDeque;
use std::mem::take;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use compact_str::CompactString;
use tokio::sync::oneshot;

use super::due::Due;
use super::forecast::Forecast;
use super::places::Places;
use super::{Decision, MOST_WAITERS, Member};
use crate::Priority;
use crate::clock::{MILLISECOND, SECOND};
use crate::fleet::{PermitAnswer, PermitAsk, ROUND};
use crate::rate::{Demand, Denied, Grant, Limiter};
use crate::rule::Kind;

/// Receipts that say where a call's permits came from. Any other is the pool's own.
pub(super) const FROM_POCKET: u64 = u64::MAX;
pub(super) const ON_CREDIT: u64 = u64::MAX - 1;

/// From this many calls in a horizon, scarce permits are fetched in rounds, and no call waits for them.
const BUSY: u64 = 100;
/// The longest that a refusal is repeated without asking.
const LONGEST_REST: u64 = 250 * MILLISECOND;
const KEPT_IDLE: u64 = 2 * SECOND;
/// Timers cannot time a shorter wait.
const SLACK: u64 = MILLISECOND;

/// What a pocket needs to know of its rule.
pub(super) struct Terms<'a> {
    pub member: &'a Member,
    pub kind: &'a Kind,
    pub mirror: Option<&'a Limiter>,
    pub share: f64,
    /// Whether the pool cannot be asked.
    pub alone: bool,
    /// This process's calls in flight to a concurrency rule's related resource.
    pub related: u64,
}

#[derive(Default)]
pub(super) struct Permits {
    permits: u64,
    lapse_at: u64,
    receipt: u64,
    refill_below: u64,
    next_turn: u64,
    spacing: u64,
    pub owed: u64,
    /// The share by which the last call on credit was charged to the mirror.
    pub credit_share: f64,
    unused: u64,

    /// Each with its cost. The first `asked_for` are in the request that is under way.
    waiters: VecDeque<(u64, oneshot::Sender<Decision>)>,
    asked_for: usize,
    /// The cost of a call that found no permit and did not wait.
    missed: u64,
    forecast: Forecast,
    asked_at: u64,
    last_call: Option<u64>,
    is_busy: bool,
    /// It is busy, and the last answer said that permits are scarce.
    in_rounds: bool,

    /// Until then, a call of at least `refused_cost` that finds no permit is refused without asking.
    rest_until: u64,
    refused_cost: u64,
    retry_at: u64,
    no_credit_until: u64,
    due: Due,
}

impl Permits {
    pub fn became_due(&mut self) -> bool {
        self.due.list()
    }

    pub fn take(&mut self, terms: &Terms, demand: Demand, now: u64) -> Decision {
        // One call alone says nothing of a rate.
        if self.last_call.replace(now).is_some() {
            self.forecast.count(demand.cost);
        } else {
            self.forecast = Forecast::starting(now);
        }
        self.drop_lapsed(now);
        if self.permits >= demand.cost.max(1) && (self.waiters.is_empty() || terms.alone) {
            let decision = self.hand_out(demand.cost, demand.may_wait, now);
            if self.permits < self.refill_below && now >= self.rest_until {
                self.due.raise();
            }
            return decision;
        }
        self.take_without_permits(terms, demand, now)
    }

    fn take_without_permits(&mut self, terms: &Terms, demand: Demand, now: u64) -> Decision {
        let in_round = self.in_rounds && now < self.rest_until + LONGEST_REST;
        if terms.alone || self.waiters.len() >= MOST_WAITERS {
            terms.member.0.judged_alone.fetch_add(1, Relaxed);
            return self.take_on_credit(terms, demand, terms.share, now);
        }
        if demand.cost >= self.refused_cost && now < self.rest_until {
            return self.refusal(now);
        }
        self.due.raise();
        if demand.may_wait && !in_round {
            let (sender, later) = terms.member.ask_later();
            self.waiters.push_back((demand.cost, sender));
            return later;
        }
        // A call that cannot wait may go ahead of the answer, within the share, unless the count is known to be short.
        let capacity = terms.mirror.map_or(f64::MAX, |it| it.with(demand.key, now, |meter| meter.size(now).capacity));
        let within_share = self.owed == 0 || self.owed.saturating_add(demand.cost) as f64 <= capacity * terms.share;
        let decision = if within_share && !in_round && now >= self.no_credit_until {
            self.take_on_credit(terms, demand, 1.0, now)
        } else {
            self.refusal(now)
        };
        if matches!(decision, Decision::Denied(_)) {
            self.missed = demand.cost;
        }
        decision
    }

    /// Judges a call by the mirror, as if it stood for the calls of `1 / share` members.
    fn take_on_credit(&mut self, terms: &Terms, demand: Demand, share: f64, now: u64) -> Decision {
        self.credit_share = share;
        let grant = |wait| Decision::Permit(Grant { wait, receipt: ON_CREDIT });
        let (Some(mirror), Kind::Rate(rate)) = (terms.mirror, terms.kind) else {
            let has_room =
                matches!(terms.kind, Kind::Concurrency(rule) if terms.related < Places::share_of(rule, &demand, share));
            return if has_room { grant(0) } else { self.refusal(now) };
        };
        if rate.counting.related.is_some() || demand.cost == 0 {
            return mirror.peek(Demand { cost: 1, ..demand }, now).map_or_else(Decision::Denied, |()| grant(0));
        }
        let taken = mirror.with(demand.key, now, |meter| {
            let weight = demand.cost as f64 / share;
            meter.peek(&Demand { cost: (weight.round() as u64).min(meter.size(now).largest), ..demand }, now)?;
            Ok(meter.spend(weight, now).wait)
        });
        if taken.is_ok() {
            self.owed = self.owed.saturating_add(demand.cost);
        }
        taken.map_or_else(Decision::Denied, grant)
    }

    fn hand_out(&mut self, cost: u64, may_wait: bool, now: u64) -> Decision {
        let turn = self.next_turn.max(now.saturating_sub(SLACK));
        let wait = Some(turn.saturating_sub(now)).filter(|wait| *wait > SLACK).unwrap_or(0);
        if cost == 0 {
            return Decision::Permit(Grant { wait: 0, receipt: FROM_POCKET });
        } else if wait > 0 && !may_wait {
            return Decision::Denied(Denied::RetryAfter(Duration::from_nanos(wait)));
        }
        self.permits -= cost;
        self.next_turn = turn.saturating_add(self.spacing.saturating_mul(cost));
        Decision::Permit(Grant { wait, receipt: FROM_POCKET })
    }

    fn refusal(&self, now: u64) -> Decision {
        let wait = self.retry_at.max(self.rest_until).saturating_sub(now).max(MILLISECOND);
        Decision::Denied(Denied::RetryAfter(Duration::from_nanos(wait)))
    }

    fn drop_lapsed(&mut self, now: u64) {
        if now >= self.lapse_at {
            self.unused += take(&mut self.permits);
        }
    }

    /// Counts permits that were used without asking. They are reported `at_once`, or else each round.
    pub fn owe(&mut self, cost: u64, at_once: bool, now: u64) {
        (self.owed, self.last_call) = (self.owed.saturating_add(cost), Some(now));
        if at_once || now >= self.asked_at + ROUND {
            self.due.raise();
        }
    }

    pub fn give_back(&mut self, cost: u64, receipt: u64, at_once: bool) {
        if receipt == ON_CREDIT && self.owed >= cost {
            self.owed -= cost;
        } else if at_once {
            self.unused += cost;
            self.due.raise();
        } else {
            self.permits += cost;
            self.next_turn = self.next_turn.saturating_sub(self.spacing.saturating_mul(cost));
        }
    }

    /// Gives up what was granted or refused under an earlier form of the rule.
    pub fn start_over(&mut self) {
        self.unused += take(&mut self.permits);
        (self.rest_until, self.retry_at, self.no_credit_until, self.next_turn, self.in_rounds) = (0, 0, 0, 0, false);
    }

    pub fn is_unsettled(&self) -> bool {
        self.unused > 0 || self.owed > 0
    }

    /// Whether the pocket is worth keeping.
    pub fn tick(&mut self, now: u64) -> bool {
        self.drop_lapsed(now);
        if self.is_unsettled() {
            self.due.raise();
        }
        self.is_recent(now) || self.permits > 0 || self.due != Due::No
    }

    pub fn is_recent(&self, now: u64) -> bool {
        self.last_call.is_some_and(|call| now < call + KEPT_IDLE)
    }

    pub fn ask(&mut self, priority: Priority, key: Option<CompactString>, prefetch: bool, now: u64) -> PermitAsk {
        self.drop_lapsed(now);
        self.waiters.retain(|(_, waiter)| !waiter.is_closed());
        (self.asked_for, self.due) = (self.waiters.len(), Due::Asking);
        let missed = Some(take(&mut self.missed)).filter(|cost| *cost > 0);
        let costs = self.waiters.iter().map(|(cost, _)| *cost).chain(missed);
        let need = costs.clone().fold(0, u64::saturating_add).saturating_sub(self.permits);
        let least = costs.min().unwrap_or(0).saturating_sub(self.permits).max(1).min(need);

        let (calls, expected) = if prefetch { self.forecast.of_next_horizon(now) } else { (0, 0) };
        (self.is_busy, self.asked_at) = (calls >= BUSY, now);
        self.refill_below = expected / 2;
        let (owed, unused, extra) =
            (take(&mut self.owed), take(&mut self.unused), expected.saturating_sub(self.permits));
        PermitAsk { key: key.map(Into::into), priority, least, need, extra, owed, unused, receipt: self.receipt }
    }

    pub fn settle(&mut self, ask: &PermitAsk, answer: &PermitAnswer, overdrawn: bool, now: u64) {
        self.drop_lapsed(now);
        if answer.granted > 0 {
            let first_turn =
                now.saturating_add(answer.wait).saturating_sub(self.permits.saturating_mul(answer.spacing));
            (self.next_turn, self.spacing) = (self.next_turn.max(first_turn), answer.spacing);
            (self.lapse_at, self.receipt) = (now.saturating_add(answer.good_for), answer.receipt);
            self.permits = self.permits.saturating_add(answer.granted);
        }
        let is_refused = answer.granted < ask.need || (answer.granted == 0 && ask.extra > 0 && answer.retry_after > 0);
        self.in_rounds = self.is_busy && answer.scarce;
        self.retry_at = now.saturating_add(answer.retry_after);
        let between_rounds = if self.in_rounds || (is_refused && ask.extra > 0) { ROUND } else { 0 };
        self.rest_until = now + between_rounds.max(if is_refused { answer.retry_after.min(LONGEST_REST) } else { 0 });
        self.refused_cost = if self.in_rounds {
            1
        } else {
            ask.least.max(1).saturating_add(self.permits.saturating_sub(answer.granted))
        };
        if is_refused || overdrawn {
            self.no_credit_until = self.retry_at.saturating_add(KEPT_IDLE);
        }

        // Those who came after the ask was sent get their own, unless this answer says that it would be in vain.
        for (position, (cost, waiter)) in take(&mut self.waiters).into_iter().enumerate() {
            if waiter.is_closed() {
            } else if self.permits >= cost.max(1) || (cost == 0 && answer.retry_after == 0) {
                drop(waiter.send(self.hand_out(cost, true, now)));
            } else if position < self.asked_for || (now < self.rest_until && cost >= self.refused_cost) {
                drop(waiter.send(self.refusal(now)));
            } else {
                self.waiters.push_back((cost, waiter));
            }
        }
        if ask.extra == 0 && self.missed == 0 && self.asked_for > 0 {
            // Nothing was taken ahead, so what is left was meant for a call that has gone.
            self.unused += take(&mut self.permits);
        }
        self.refill_below = self.refill_below.min(self.permits / 2);
        (self.asked_for, self.due) = (0, Due::No);
        if !self.waiters.is_empty() || self.unused > 0 || (self.owed > 0 && ask.extra == 0) {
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
