//! A circuit breaker: closed, open, or half-open with one probe at a time.
//!
//! While it is closed and all is well, a call costs a load on the way in and an add on the way out.
//! Everything else takes the breaker's lock. Each change of state starts a new epoch, and a call
//! reports only to the epoch that let it in, so a straggler cannot reopen a breaker that has healed.

mod history;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use history::{Counts, History};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::Outcome;
use crate::clock::nanos;
use crate::rule::{self, Force};
use crate::striped::Sum;

/// How soon a call that found a probe under way should come back, at most.
const PROBE_RETRY: Duration = Duration::from_secs(1);
const NOT_CLOSED: u64 = u64::MAX;

/// Where a breaker stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BreakerState {
    /// Calls pass.
    Closed,
    /// Calls are refused.
    Open,
    /// One call at a time passes, as a probe.
    HalfOpen,
}

/// A rule's thresholds, over a circuit that outlives edits to them.
pub(crate) struct Breaker {
    rule: rule::Breaker,
    slow_after: u64,
    circuit: Arc<Circuit>,
}

/// Lets one call report how it went: its probe number and epoch, in one word.
#[derive(Clone, Copy)]
pub(crate) struct Ticket(pub u64);

impl Ticket {
    fn new(epoch: u32, probe: u32) -> Self {
        Self(u64::from(probe) << 32 | u64::from(epoch))
    }

    fn epoch(self) -> u32 {
        self.0 as u32
    }

    /// Which probe it is, from 1; 0 for a call through a closed breaker.
    fn probe(self) -> u32 {
        (self.0 >> 32) as u32
    }
}

/// The atomics mirror what the lock guards. A stale read lets one more call through, or counts one late.
#[derive(Default)]
struct Circuit {
    /// The epoch while closed, otherwise `NOT_CLOSED`.
    closed_epoch: AtomicU64,
    /// Until then a good call cannot change the verdict, and is only added to `unfiled`.
    calm_until: AtomicU64,
    unfiled: Sum,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    epoch: u32,
    history: History,
    outage: Option<Outage>,
}

#[derive(Default)]
struct Outage {
    since: u64,
    probes_sent: u32,
    good_probes: u64,
    /// When the latest probe left, unless it has reported.
    probing_since: Option<u64>,
}

impl Breaker {
    pub fn new(rule: &rule::Breaker, old: Option<&Self>) -> Self {
        // Forcing it closed also forgets the outage, so that lifting the force does not bring that back.
        let kept = old.filter(|_| rule.force != Some(Force::Closed));
        let circuit = kept.map(|old| old.circuit.clone()).unwrap_or_default();
        circuit.calm_until.store(0, Relaxed);
        let slow_after = rule.slow_after.as_ref().map_or(u64::MAX, |after| nanos(after.get()));
        Self { rule: rule.clone(), slow_after, circuit }
    }

    /// Lets a call in, or says when to retry.
    #[inline]
    pub fn admit(&self, now: u64) -> Result<Ticket, Duration> {
        match (self.rule.force, self.circuit.closed_epoch.load(Relaxed)) {
            (Some(Force::Open), _) => Err(self.rule.open_for()),
            (_, NOT_CLOSED) => self.admit_probe(now),
            (_, epoch) => Ok(Ticket::new(epoch as u32, 0)),
        }
    }

    #[inline]
    pub fn settle(&self, ticket: Ticket, outcome: Outcome, took: u64, now: u64) {
        let failed = matches!(outcome, Outcome::Failure | Outcome::Timeout);
        let slow = took > self.slow_after;
        if outcome == Outcome::Ignored && !slow {
            self.abandon(ticket);
        } else if !failed && !slow && ticket.probe() == 0 && now < self.circuit.calm_until.load(Relaxed) {
            if u64::from(ticket.epoch()) == self.circuit.closed_epoch.load(Relaxed) {
                self.circuit.unfiled.add(1);
            }
        } else if self.rule.force.is_none() {
            self.judge(ticket, Counts { calls: 1, failed: failed.into(), slow: slow.into() }, now);
        }
    }

    /// Frees the way for another probe, if this one will never report.
    pub fn abandon(&self, ticket: Ticket) {
        if ticket.probe() > 0
            && let State { epoch, outage: Some(outage), .. } = &mut *self.circuit.state.lock()
            && (*epoch, outage.probes_sent) == (ticket.epoch(), ticket.probe())
        {
            outage.probing_since = None;
        }
    }

    pub fn state(&self, now: u64) -> BreakerState {
        match &self.circuit.state.lock().outage {
            _ if self.rule.force == Some(Force::Open) => BreakerState::Open,
            None => BreakerState::Closed,
            Some(outage) if now < outage.since + nanos(self.rule.open_for()) => BreakerState::Open,
            Some(_) => BreakerState::HalfOpen,
        }
    }

    fn admit_probe(&self, now: u64) -> Result<Ticket, Duration> {
        let State { epoch, outage, .. } = &mut *self.circuit.state.lock();
        let Some(outage) = outage else { return Ok(Ticket::new(*epoch, 0)) };
        let left = |since: u64| self.rule.open_for().saturating_sub(Duration::from_nanos(now.saturating_sub(since)));
        // A probe that hangs holds the way for one `open_for`, and no longer.
        let wait = left(outage.since).max(outage.probing_since.map(left).unwrap_or_default().min(PROBE_RETRY));
        if !wait.is_zero() {
            return Err(wait);
        }
        outage.probes_sent = outage.probes_sent.saturating_add(1);
        outage.probing_since = Some(now);
        Ok(Ticket::new(*epoch, outage.probes_sent))
    }

    fn judge(&self, ticket: Ticket, call: Counts, now: u64) {
        let state = &mut *self.circuit.state.lock();
        if state.epoch != ticket.epoch() {
            return;
        }
        let opened = Some(Outage { since: now, ..Outage::default() });
        let Some(outage) = &mut state.outage else {
            state.history.record(self.circuit.unfiled.take(), call, nanos(self.rule.window()), now);
            return match state.history.trips(&self.rule) {
                true => self.change(state, opened),
                false => self.circuit.calm_until.store(state.history.calm_until(&self.rule), Relaxed),
            };
        };
        if call.slow > 0 || (call.failed > 0 && self.rule.counts_errors()) {
            return self.change(state, opened);
        }
        outage.good_probes += 1;
        outage.probing_since.take_if(|_| outage.probes_sent == ticket.probe());
        if outage.good_probes >= self.rule.probes() {
            self.change(state, None);
        }
    }

    fn change(&self, state: &mut State, outage: Option<Outage>) {
        *state = State { epoch: state.epoch.wrapping_add(1), history: History::default(), outage };
        self.circuit.calm_until.store(0, Relaxed);
        self.circuit.unfiled.take();
        self.circuit.closed_epoch.store(if state.outage.is_some() { NOT_CLOSED } else { state.epoch.into() }, Relaxed);
    }
}
