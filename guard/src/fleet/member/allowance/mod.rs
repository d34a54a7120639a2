//! What a member has of one rule: a pocket of permits or of places for each key and priority.

mod upkeep;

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
use crate::counters::short_key;
use crate::rate::{Demand, Denied, Limiter};
use crate::rule::Kind;
use crate::{Priority, Rule};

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
        let mirror = rate.map(|rate| Limiter::new(rate, member.clock().clone()).charged_to(member.0.keys.get()));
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

    pub fn drop_idle_keys(&self) {
        self.state.lock().mirror.iter().for_each(Limiter::drop_idle_keys);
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
