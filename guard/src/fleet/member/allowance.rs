//! What a member has of one rule: a pocket of permits or of places for each key and priority.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use compact_str::CompactString;
use parking_lot::Mutex;

use super::permits::{FROM_POCKET, ON_CREDIT, Permits, Terms};
use super::places::Places;
use super::{Decision, Member};
use crate::bulkhead::Place;
use crate::clock::SECOND;
use crate::counters::short_key;
use crate::fleet::{RuleReply, RuleRequest};
use crate::rate::{Demand, Denied, Limiter, Usage};
use crate::rule::Kind;
use crate::{Priority, Rule};

/// A member that has had no call for this long stops counting among those that share the rule.
const IN_USE_FOR: u64 = 60 * SECOND;
/// Pockets only last a few seconds past their last call. Beyond this many, new keys share one.
const MOST_POCKETS: usize = 200_000;

type Slot = (Priority, Option<CompactString>);

pub(crate) struct Allowance {
    name: Arc<str>,
    member: Member,
    state: Mutex<State>,
}

struct State {
    rule: Rule,
    /// The fleet's count as last heard, which goes on from there while the pool is out of reach.
    mirror: Option<Limiter>,
    /// What the pool last named: None before it has, and 0 if it lacks the rule.
    share: Option<f64>,
    last_call: Option<u64>,
    permits: HashMap<Slot, Permits>,
    places: HashMap<Slot, Places>,
    due_permits: Vec<Slot>,
    due_places: Vec<Slot>,
    /// Whether the member's next request covers this rule.
    is_listed: bool,
}

impl Allowance {
    /// Carries on with `old`, the allowance for the rule of this name and resource, if that was of the same kind.
    pub fn new(member: &Member, name: &Arc<str>, rule: &Rule, old: Option<&Arc<Self>>) -> Arc<Self> {
        let rate = if let Kind::Rate(rate) = rule.kind() { Some(rate) } else { None };
        if let Some(old) = old {
            let state = &mut *old.state.lock();
            if state.mirror.is_some() == rate.is_some() {
                state.mirror = state.mirror.as_ref().zip(rate).map(|(mirror, rate)| mirror.changed_to(rate));
                state.rule = rule.clone();
                state.permits.values_mut().for_each(Permits::start_over);
                return old.clone();
            }
        }
        let mirror = rate.map(|rate| Limiter::new(rate, member.clock().clone()));
        let (share, last_call, permits, places, due_permits, due_places, is_listed) = Default::default();
        let state =
            State { rule: rule.clone(), mirror, share, last_call, permits, places, due_permits, due_places, is_listed };
        let new = Arc::new(Self { name: name.clone(), member: member.clone(), state: state.into() });
        member.0.allowances.lock().insert(name.clone(), Arc::downgrade(&new));
        member.0.wake.notify_one();
        new
    }

    pub fn decide(self: &Arc<Self>, demand: Demand, now: u64) -> Decision {
        self.decide_with(self.member.is_cut_off(), demand, now)
    }

    pub fn decide_alone(self: &Arc<Self>, demand: Demand, now: u64) -> Decision {
        self.decide_with(true, demand, now)
    }

    fn decide_with(self: &Arc<Self>, cut_off: bool, mut demand: Demand, now: u64) -> Decision {
        let state = &mut *self.state.lock();
        self.note_call(state, now);
        if state.only_looks() {
            demand.cost = 1;
        }
        if self.member.is_server()
            && let Some(decision) =
                self.member.0.pool.read().as_ref().and_then(|pool| pool.take(&self.name, demand, now))
        {
            return decision;
        }
        let (slot, share) = (state.slot(&demand), self.share(state));
        let alone = cut_off || state.share == Some(0.0);
        if let Some(denied) = state.refuses_outright(&slot, demand, now) {
            return Decision::Denied(denied);
        }
        let State { rule, mirror, permits, places, due_permits, due_places, .. } = state;
        let decision = match rule.kind() {
            Kind::Concurrency(rule) if rule.counting.related.is_none() && !self.member.is_server() => {
                let own = Places::share_of(rule, &demand, share);
                let in_flight = |priority| places.get(&(priority, slot.1.clone())).map_or(0, Places::in_flight);
                let others = [Priority::Low, Priority::Normal, Priority::High].into_iter().filter(|it| *it != slot.0);
                let own = if alone { own.saturating_sub(others.map(in_flight).sum()) } else { own };
                let queue = if demand.may_wait { rule.queue() } else { 0 };
                let pocket = places.entry(slot.clone()).or_default();
                let decision = pocket.take(&self.member, demand.may_wait, queue, own, alone, now);
                due_places.extend(pocket.became_due().then(|| slot.clone()));
                decision
            }
            kind => {
                let related = places.get(&(Priority::Normal, None)).map_or(0, Places::in_flight);
                let terms = Terms { member: &self.member, kind, mirror: mirror.as_ref(), share, alone, related };
                let pocket = permits.entry(slot.clone()).or_default();
                let decision = pocket.take(&terms, demand, now);
                due_permits.extend(pocket.became_due().then(|| slot.clone()));
                decision
            }
        };
        self.list_if_due(state);
        decision
    }

    /// Counts a call to the rule's related resource.
    pub fn count_related(self: &Arc<Self>, cost: u64, now: u64) -> Option<Place> {
        let state = &mut *self.state.lock();
        self.note_call(state, now);
        let (slot, mut place) = ((Priority::Normal, None), None);
        let share = self.share(state);
        if let Some(mirror) = &state.mirror {
            mirror.charge(None, cost as f64 / share);
            let pocket = state.permits.entry(slot.clone()).or_default();
            pocket.owe(cost, self.member.is_server(), now);
            state.due_permits.extend(pocket.became_due().then_some(slot));
        } else if !self.member.is_server() {
            let pocket = state.places.entry(slot.clone()).or_default();
            place = Some(pocket.force(now));
            state.due_places.extend(pocket.became_due().then_some(slot));
        }
        self.list_if_due(state);
        place
    }

    /// Takes back the permits of a call that a later rule has refused.
    pub fn give_back(self: &Arc<Self>, demand: Demand, receipt: u64) {
        let state = &mut *self.state.lock();
        let slot = state.slot(&demand);
        if state.only_looks() {
        } else if receipt != FROM_POCKET && receipt != ON_CREDIT {
            self.member.0.pool.read().iter().for_each(|pool| pool.give_back(&self.name, demand, receipt));
        } else if let Some(pocket) = state.permits.get_mut(&slot) {
            if let (ON_CREDIT, Some(mirror)) = (receipt, &state.mirror) {
                let (weight, now) = (demand.cost as f64 / pocket.credit_share, self.member.clock().now());
                mirror.with(demand.key, now, |meter| meter.refund_latest(weight, now));
            }
            pocket.give_back(demand.cost, receipt, self.member.is_server());
            state.due_permits.extend(pocket.became_due().then_some(slot));
            self.list_if_due(state);
        }
    }

    /// What is left of a rate rule, as far as this member knows.
    pub fn left(&self, demand: Demand, now: u64) -> Option<(u64, Duration)> {
        let counted_here = self.member.0.pool.read().as_ref().and_then(|pool| pool.left(&self.name, demand, now));
        counted_here.or_else(|| Some(self.state.lock().mirror.as_ref()?.left(demand, now)))
    }

    pub(super) fn learn(&self, usage: &[Usage]) {
        let state = self.state.lock();
        // While cut off, the mirror knows more than any checkpoint.
        if let Some(mirror) = state.mirror.as_ref().filter(|_| !self.member.is_cut_off()) {
            usage.iter().for_each(|usage| mirror.restore(usage));
        }
    }

    /// Does what is a matter of time, and says whether the rule is in use.
    pub(super) fn tick(self: &Arc<Self>, is_heartbeat: bool, now: u64) -> bool {
        let state = &mut *self.state.lock();
        if is_heartbeat && self.member.is_silent(now) {
            state.forget_idle_pockets(now);
        }
        let State { permits, places, due_permits, due_places, last_call: Some(last_call), .. } = state else {
            return false;
        };
        places.retain(|slot, pocket| {
            let keep = pocket.tick(now);
            due_places.extend(pocket.became_due().then(|| slot.clone()));
            keep
        });
        if !places.is_empty() {
            *last_call = now;
        }
        if is_heartbeat {
            permits.retain(|slot, pocket| {
                let keep = pocket.tick(now);
                due_permits.extend(pocket.became_due().then(|| slot.clone()));
                keep
            });
            self.list(state);
        }
        self.list_if_due(state);
        true
    }

    /// Makes up to `room` asks.
    pub(super) fn request(&self, room: &mut usize, now: u64) -> RuleRequest {
        let state = &mut *self.state.lock();
        state.is_listed = false;
        let done = state.permits.is_empty() && state.last_call.take_if(|call| *call + IN_USE_FOR < now).is_some();
        let mut request = RuleRequest {
            rule: self.name.to_string(),
            share: state.share.unwrap_or(0.0),
            done,
            ..RuleRequest::default()
        };
        let mut first_of = |due: &mut Vec<Slot>| {
            let slots: Vec<_> = due.drain(..due.len().min(*room)).collect();
            *room -= slots.len();
            slots.into_iter()
        };
        let prefetch = !self.member.is_server();
        let ask_permits = |slot: Slot| Some(state.permits.get_mut(&slot)?.ask(slot.0, slot.1, prefetch, now));
        request.permits = first_of(&mut state.due_permits).filter_map(ask_permits).collect();
        let ask_places = |slot: Slot| Some(state.places.get_mut(&slot)?.ask(slot.0, slot.1, now));
        request.places = first_of(&mut state.due_places).filter_map(ask_places).collect();
        request
    }

    pub(super) fn settle(self: &Arc<Self>, sent: &RuleRequest, reply: &RuleReply, now: u64) {
        let is_whole = (sent.permits.len(), sent.places.len()) == (reply.permits.len(), reply.places.len());
        if !(is_whole && reply.share > 0.0 && reply.share <= 1.0) {
            self.state.lock().share = Some(0.0);
            self.unsend(&RuleRequest { permits: Vec::new(), ..sent.clone() });
            return self.release_waiters();
        }
        let state = &mut *self.state.lock();
        state.share = (!sent.done).then_some(reply.share);
        let mirror = state.mirror.as_ref();
        for (ask, answer) in sent.permits.iter().zip(&reply.permits) {
            let slot = slot_of(ask.priority, &ask.key);
            let Some(pocket) = state.permits.get_mut(&slot) else { continue };
            let capacity = mirror.map(|mirror| {
                mirror.with(ask.key.as_deref(), now, |meter| {
                    meter.set_used(answer.in_use, now);
                    meter.size(now).capacity
                })
            });
            pocket.settle(ask, answer, capacity.is_some_and(|capacity| answer.in_use > capacity.ceil()), now);
            state.due_permits.extend(pocket.became_due().then_some(slot));
        }
        for (ask, answer) in sent.places.iter().zip(&reply.places) {
            let slot = slot_of(ask.priority, &ask.key);
            let Some(pocket) = state.places.get_mut(&slot) else { continue };
            pocket.settle(ask, answer, now);
            state.due_places.extend(pocket.became_due().then_some(slot));
        }
        self.list_if_due(state);
    }

    /// After a request that got no answer. It may have arrived, so debts are stated again and returns are not.
    pub(super) fn unsend(&self, sent: &RuleRequest) {
        let state = &mut *self.state.lock();
        for ask in &sent.permits {
            state.permits.entry(slot_of(ask.priority, &ask.key)).or_default().owed += ask.owed;
        }
    }

    /// Leaves the calls that are waiting to the share.
    pub(super) fn release_waiters(&self) {
        let state = &mut *self.state.lock();
        state.permits.values_mut().for_each(Permits::release_waiters);
        state.places.values_mut().for_each(Places::release_waiters);
    }

    /// After an outage. If the pool has left room for this member's share, only a quota's use is still owed.
    pub(super) fn reconnect(self: &Arc<Self>, room_was_left: bool) {
        let state = &mut *self.state.lock();
        if room_was_left && !state.is_quota() {
            state.permits.values_mut().for_each(|pocket| pocket.owed = 0);
        }
        self.list_if_due(state);
    }

    pub(super) fn farewell(&self, room: &mut usize, now: u64) -> Option<RuleRequest> {
        {
            let state = &mut *self.state.lock();
            state.last_call?;
            state.permits.values_mut().for_each(Permits::start_over);
            let unsettled = state.permits.iter().filter(|(_, pocket)| pocket.is_unsettled());
            state.due_permits = unsettled.map(|(slot, _)| slot.clone()).collect();
            state.due_places.clear();
        }
        let mut request = self.request(room, now);
        request.permits.iter_mut().for_each(|ask| (ask.least, ask.need, ask.extra) = (0, 0, 0));
        Some(RuleRequest { done: true, ..request })
    }

    fn share(&self, state: &State) -> f64 {
        state.share.filter(|share| *share > 0.0).unwrap_or_else(|| self.member.assumed_share(&state.rule))
    }

    fn note_call(self: &Arc<Self>, state: &mut State, now: u64) {
        if state.last_call.replace(now).is_none() {
            self.member.0.is_active.store(true, Relaxed);
            self.list(state);
            self.member.0.wake.notify_one();
        }
    }

    fn list_if_due(self: &Arc<Self>, state: &mut State) {
        let is_due = !state.due_permits.is_empty() || !state.due_places.is_empty();
        if is_due && !self.member.is_cut_off() && self.list(state) {
            self.member.0.wake.notify_one();
        }
    }

    /// Whether it was not listed before.
    fn list(self: &Arc<Self>, state: &mut State) -> bool {
        let is_new = !std::mem::replace(&mut state.is_listed, true);
        if is_new {
            self.member.0.due.lock().push(self.clone());
        }
        is_new
    }
}

impl State {
    /// Whether its own calls use nothing up, and only need the count to have room.
    fn only_looks(&self) -> bool {
        !matches!(self.rule.kind(), Kind::Rate(rate) if rate.counting.related.is_none())
    }

    fn is_quota(&self) -> bool {
        matches!(self.rule.kind(), Kind::Rate(rate) if rate.is_quota())
    }

    /// In a long outage no pocket is ever settled, so passing keys would fill the table.
    fn forget_idle_pockets(&mut self, now: u64) {
        let is_quota = self.is_quota();
        self.permits.retain(|_, pocket| pocket.is_recent(now) || (is_quota && pocket.owed > 0));
        self.places.retain(|_, pocket| pocket.in_flight() > 0);
        self.due_permits.retain(|slot| self.permits.contains_key(slot));
        self.due_places.retain(|slot| self.places.contains_key(slot));
    }

    /// What must not reach a pocket: a cost that never fits would swell its forecast, and the pocket that keys share
    /// would free one that is over its limit.
    fn refuses_outright(&self, slot: &Slot, demand: Demand, now: u64) -> Option<Denied> {
        let is_crowded_out = demand.key.is_some() && slot.1.is_none();
        let mirror = self.mirror.as_ref().filter(|_| is_crowded_out || demand.cost > 1)?;
        let denied = mirror.peek(Demand { may_wait: true, ..demand }, now).err()?;
        (is_crowded_out || denied == Denied::NeverFits).then_some(denied)
    }

    fn slot(&self, demand: &Demand) -> Slot {
        let slot = (demand.priority, demand.key.map(short_key));
        let has_room = self.permits.len() + self.places.len() < MOST_POCKETS;
        if has_room || self.permits.contains_key(&slot) || self.places.contains_key(&slot) {
            slot
        } else {
            (slot.0, None)
        }
    }
}

fn slot_of(priority: Priority, key: &Option<String>) -> Slot {
    (priority, key.as_deref().map(Into::into))
}
