//! One call's way through its resource's gates. It never waits itself: it says what to wait for.

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use compact_str::format_compact;

use super::gate::{Check, Holds, RETRY_SOON, Verdict};
use super::lane::Lane;
use crate::breaker::Ticket;
use crate::rate::Grant;
use crate::{Call, Reason, Refusal};

/// What a call has been given so far. Dropping it gives that up, as for a call that never ran.
pub(super) struct Passage {
    pub lane: Arc<Lane>,
    pub holds: Holds,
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
        Self { lane, holds: Holds::default(), next_step: 0 }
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
        let spent = self.holds.tokens.len();
        while let Some(step) = lane.steps.get(self.next_step) {
            let (index, gate) = (self.next_step, &*step.gate);
            self.next_step += 1;
            if step.inbound_only && !call.inbound {
                continue;
            }
            match gate.judge(index, step.role, call, may_wait, now, &mut self.holds) {
                Verdict::Pass => {}
                Verdict::Paced(wait) => return Ok(Progress::Paced(wait)),
                Verdict::Queued(patience) => return Ok(Progress::Queued(patience)),
                Verdict::Refuse(..) if gate.rule.is_shadow() => {
                    lane.ledger.write(now, |stats| stats.count_shadowed(&gate.name))
                }
                Verdict::Refuse(reason, retry_after) => {
                    self.give_back(&self.holds.tokens[spent..], call);
                    return Err(self.refuse(reason, retry_after, call, now));
                }
            }
        }
        lane.ledger.write(now, |stats| stats.count_pass(call.caller));
        Ok(Progress::Admitted(now))
    }

    /// Ready once the bulkhead that queued the call has let it in.
    pub fn poll_place(&self, context: &mut Context) -> Poll<()> {
        self.holds.places.last().map_or(Poll::Ready(()), |place| place.poll_inside(context))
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

    fn give_back(&self, tokens: &[(usize, u64)], call: &Call) {
        for &(index, receipt) in tokens {
            let gate = &self.lane.steps[index].gate;
            if let (Check::Rate(limiter), Some(demand)) = (&gate.check, gate.demand(call, false)) {
                limiter.give_back(demand, Grant { wait: 0, receipt });
            }
        }
    }
}

impl Drop for Passage {
    #[inline]
    fn drop(&mut self) {
        for &(index, token) in &self.holds.tokens {
            match &self.lane.steps[index].gate.check {
                Check::Breaker(breaker) => breaker.abandon(Ticket(token)),
                Check::Overload(shedder) => shedder.leave(),
                _ => {}
            }
        }
    }
}
