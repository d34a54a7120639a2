//! Keeps an allowance's pockets in step with the pool: what to ask it, and what follows from an answer or from none.

use std::sync::Arc;

use super::{Allowance, Permits, Places, Slot, State};
use crate::Priority;
use crate::clock::SECOND;
use crate::fleet::{RuleReply, RuleRequest};
use crate::rate::Usage;
use crate::rule::Kind;

/// A member that has had no call for this long stops counting among those that share the rule.
const IN_USE_FOR: u64 = 60 * SECOND;

impl Allowance {
    pub(in crate::fleet::member) fn learn(&self, usage: &[Usage]) {
        let state = self.state.lock();
        // While cut off, the mirror knows more than any checkpoint.
        if let Some(mirror) = state.mirror.as_ref().filter(|_| !self.member.is_cut_off()) {
            usage.iter().for_each(|usage| mirror.restore(usage));
        }
    }

    /// Does what is a matter of time, and says whether the rule is in use.
    pub(in crate::fleet::member) fn tick(self: &Arc<Self>, is_heartbeat: bool, now: u64) -> bool {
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
    pub(in crate::fleet::member) fn request(&self, room: &mut usize, now: u64) -> RuleRequest {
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

    pub(in crate::fleet::member) fn settle(self: &Arc<Self>, sent: &RuleRequest, reply: &RuleReply, now: u64) {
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
    pub(in crate::fleet::member) fn unsend(&self, sent: &RuleRequest) {
        let state = &mut *self.state.lock();
        for ask in &sent.permits {
            state.permits.entry(slot_of(ask.priority, &ask.key)).or_default().owed += ask.owed;
        }
    }

    /// Leaves the calls that are waiting to the share.
    pub(in crate::fleet::member) fn release_waiters(&self) {
        let state = &mut *self.state.lock();
        state.permits.values_mut().for_each(Permits::release_waiters);
        state.places.values_mut().for_each(Places::release_waiters);
    }

    /// After an outage. If the pool has left room for this member's share, only a quota's use is still owed.
    pub(in crate::fleet::member) fn reconnect(self: &Arc<Self>, room_was_left: bool) {
        let state = &mut *self.state.lock();
        if room_was_left && !state.is_quota() {
            state.permits.values_mut().for_each(|pocket| pocket.owed = 0);
        }
        self.list_if_due(state);
    }

    pub(in crate::fleet::member) fn farewell(&self, room: &mut usize, now: u64) -> Option<RuleRequest> {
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
}

impl State {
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
}

fn slot_of(priority: Priority, key: &Option<String>) -> Slot {
    (priority, key.as_deref().map(Into::into))
}
