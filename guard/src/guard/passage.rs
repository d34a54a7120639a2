//! One call's way through its resource's gates. It never waits itself: it says what to wait for.

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use compact_str::format_compact;

use super::gate::{Check, Holds, RETRY_SOON, Verdict};
use super::lane::Lane;
use crate::breaker::Ticket;
use crate::fleet::{Decision, Pending};
use crate::rate::Grant;
use crate::{Call, Reason, Refusal};

/// What a call has been given so far. Dropping it gives that up, as for a call that never ran.
pub(super) struct Passage {
    pub lane: Arc<Lane>,
    pub holds: Holds,
    next_step: u32,
    /// Permits that a call has waited its turn with are spent. The tokens from here on can still go back.
    spent: u32,
}

pub(super) enum Progress {
    /// Let in, at this instant.
    Admitted(u64),
    /// Advance again after this long.
    Paced(Duration),
    /// Advance again once [`Passage::poll_place`] is ready, or [`Passage::give_up`] after this long.
    Queued(Duration),
    /// [`Passage::resume`] with what comes of this.
    Asking(Pending),
}

impl Passage {
    #[inline]
    pub fn new(lane: Arc<Lane>) -> Self {
        Self { lane, holds: Holds::default(), next_step: 0, spent: 0 }
    }

    /// Takes steps until the call is in, is refused, or has to wait.
    #[inline]
    pub fn advance(&mut self, call: &Call, may_wait: bool) -> Result<Progress, Refusal> {
        let now = self.lane.clock.now();
        if let Some(switch) = call.degraded_by {
            return Err(self.refuse_for_switch(switch, call, now));
        }
        while let Some(step) = self.lane.steps.get(self.next_step as usize) {
            let index = self.next_step as usize;
            self.next_step += 1;
            if step.inbound_only && !call.inbound {
                continue;
            }
            let verdict = step.gate.judge(index, step.role, call, may_wait, now, &mut self.holds);
            if !matches!(verdict, Verdict::Pass)
                && let Some(wait) = self.obey(verdict, call, now)?
            {
                return Ok(wait);
            }
        }
        self.lane.ledger.write(now, |stats| stats.count_pass(call.caller));
        Ok(Progress::Admitted(now))
    }

    /// Goes on with the owner's answer, or with this process's share if there was none.
    pub fn resume(&mut self, call: &Call, answer: Option<Decision>) -> Result<Progress, Refusal> {
        let (index, now) = (self.next_step as usize - 1, self.lane.clock.now());
        let gate = &self.lane.steps[index].gate;
        let (Check::Fleet(allowance), Some(demand)) = (&gate.check, gate.demand(call, true)) else {
            unreachable!("only a fleet-wide rule that is about the call asks")
        };
        let decision = answer.unwrap_or_else(|| allowance.decide_alone(demand, now));
        let verdict = gate.accept(index, decision, &mut self.holds);
        self.obey(verdict, call, now)?.map_or_else(|| self.advance(call, true), Ok)
    }

    /// Acts on the verdict of the step last taken, and returns what the call must wait for.
    fn obey(&mut self, verdict: Verdict, call: &Call, now: u64) -> Result<Option<Progress>, Refusal> {
        let gate = &self.lane.steps[self.next_step as usize - 1].gate;
        let turn = match verdict {
            Verdict::Pass => return Ok(None),
            Verdict::Asking(pending) => return Ok(Some(Progress::Asking(pending))),
            Verdict::Paced(wait) => Progress::Paced(wait),
            Verdict::Queued(patience) => Progress::Queued(patience),
            Verdict::Refuse(..) if gate.rule.is_shadow() => {
                self.lane.ledger.write(now, |stats| stats.count_shadowed(&gate.name));
                return Ok(None);
            }
            Verdict::Refuse(reason, retry_after) => {
                self.give_back(call);
                return Err(self.refuse(reason, retry_after, call, now));
            }
        };
        self.spent = self.holds.tokens.len() as u32;
        Ok(Some(turn))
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
        let gate = &self.lane.steps[self.next_step as usize - 1].gate;
        self.lane.ledger.write(now, |stats| stats.count_refusal(&gate.name, call.caller));
        gate.refusal(reason, retry_after)
    }

    fn refuse_for_switch(&self, switch: &str, call: &Call, now: u64) -> Refusal {
        self.lane.ledger.write(now, |stats| stats.count_refusal(&format_compact!("switch:{switch}"), call.caller));
        Refusal { reason: Reason::Switch, rule: switch.into(), retry_after: Some(RETRY_SOON) }
    }

    fn give_back(&self, call: &Call) {
        for &(index, receipt) in &self.holds.tokens[self.spent as usize..] {
            let gate = &self.lane.steps[index].gate;
            match (&gate.check, gate.demand(call, false)) {
                (Check::Rate(limiter), Some(demand)) => limiter.give_back(demand, Grant { wait: 0, receipt }),
                (Check::Fleet(allowance), Some(demand)) => allowance.give_back(demand, receipt),
                _ => {}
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
