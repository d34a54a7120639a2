//! One call's way through its resource's gates. It never waits itself: it says what to wait for.

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use compact_str::format_compact;
use smallvec::SmallVec;

use super::gate::{Check, Hold, RETRY_SOON, Verdict};
use super::stripe::Lane;
use crate::rate::Grant;
use crate::{Call, Reason, Refusal};

/// What a call has been given so far. Dropping it gives that up, as for a call that never ran.
pub(super) struct Passage {
    pub lane: Arc<Lane>,
    /// Each with the index of its step.
    pub holds: SmallVec<[(usize, Hold); 2]>,
    next_step: usize,
}

pub(super) enum Progress {
    /// Let in, at this instant.
    Admitted(u64),
    /// Advance again after this long.
    Paced(Duration),
    /// Advance again once [`Passage::poll_place`] is ready, or [`Passage::give_up`] after this long.
    Queued(Duration),
}

impl Passage {
    #[inline]
    pub fn new(lane: Arc<Lane>) -> Self {
        Self { lane, holds: SmallVec::new(), next_step: 0 }
    }

    /// Takes steps until the call is in, is refused, or has to wait.
    #[inline]
    pub fn advance(&mut self, call: &Call, may_wait: bool) -> Result<Progress, Refusal> {
        let lane = &*self.lane;
        let now = lane.clock.now();
        if let Some(switch) = call.degraded_by {
            return Err(self.refuse_for_switch(switch, call, now));
        }
        // Permits that a call has waited for are spent, so only those of this stretch can go back.
        let mut grants = SmallVec::<[(usize, Grant); 2]>::new();
        while let Some(step) = lane.steps.get(self.next_step) {
            let (index, gate) = (self.next_step, &*step.gate);
            self.next_step += 1;
            if step.inbound_only && !call.inbound {
                continue;
            }
            match gate.judge(step.role, call, may_wait, now) {
                Verdict::Pass => {}
                Verdict::Granted(grant) if grant.waits() && !gate.rule.is_shadow() => {
                    return Ok(Progress::Paced(grant.wait()));
                }
                Verdict::Granted(grant) => grants.push((index, grant)),
                Verdict::Hold(hold) => {
                    let queued = matches!(&hold, Hold::Place(place) if place.is_queued());
                    self.holds.push((index, hold));
                    if queued && let Check::Concurrency(limit) = &gate.check {
                        return Ok(Progress::Queued(limit.0.max_wait()));
                    }
                }
                Verdict::Refuse(..) if gate.rule.is_shadow() => {
                    lane.ledger.write(now, |stats| stats.count_shadowed(&gate.name))
                }
                Verdict::Refuse(reason, retry_after) => {
                    self.give_back(grants, call);
                    return Err(self.refuse(reason, retry_after, call, now));
                }
            }
        }
        lane.ledger.write(now, |stats| stats.count_pass(call.caller));
        Ok(Progress::Admitted(now))
    }

    /// Ready once the bulkhead that queued the call has let it in.
    pub fn poll_place(&self, context: &mut Context) -> Poll<()> {
        match self.holds.last() {
            Some((_, Hold::Place(place))) => place.poll_inside(context),
            _ => Poll::Ready(()),
        }
    }

    /// Refuses a call whose wait in a queue has run out.
    pub fn give_up(self, call: &Call) -> Refusal {
        self.refuse(Reason::Bulkhead, Some(RETRY_SOON), call, self.lane.clock.now())
    }

    /// Refuses the call in the name of the step last taken.
    fn refuse(&self, reason: Reason, retry_after: Option<Duration>, call: &Call, now: u64) -> Refusal {
        let gate = &self.lane.steps[self.next_step - 1].gate;
        self.lane.ledger.write(now, |stats| stats.count_refusal(&gate.name, call.caller));
        gate.refusal(reason, retry_after)
    }

    fn refuse_for_switch(&self, switch: &str, call: &Call, now: u64) -> Refusal {
        self.lane.ledger.write(now, |stats| stats.count_refusal(&format_compact!("switch:{switch}"), call.caller));
        Refusal { reason: Reason::Switch, rule: switch.into(), retry_after: Some(RETRY_SOON) }
    }

    fn give_back(&self, grants: impl IntoIterator<Item = (usize, Grant)>, call: &Call) {
        for (index, grant) in grants {
            let gate = &self.lane.steps[index].gate;
            if let (Check::Rate(limiter), Some(demand)) = (&gate.check, gate.demand(call, false)) {
                limiter.give_back(demand, grant);
            }
        }
    }
}

impl Drop for Passage {
    #[inline]
    fn drop(&mut self) {
        while let Some((index, hold)) = self.holds.pop() {
            match (&self.lane.steps[index].gate.check, hold) {
                (Check::Breaker(breaker), Hold::Breaker(ticket)) => breaker.abandon(ticket),
                (Check::Overload(shedder), _) => shedder.leave(),
                _ => {}
            }
        }
    }
}
