//! A call in flight, which reports to its gates and statistics when it is dropped.

use std::fmt;
use std::time::Duration;

use super::gate::{Check, Gate};
use super::passage::Passage;
use crate::breaker::Ticket;
use crate::{Outcome, Reason, Refusal};

/// Leave to make one call. Dropping it ends the call: as a success, unless told otherwise or panicking.
///
/// ```
/// use floodwall_guard::{Guard, Outcome, Reason};
///
/// let guard = Guard::new();
/// guard.load([("db", r#"{"kind": "breaker", "resource": "db", "consecutive_failures": 1}"#.parse()?)]);
///
/// guard.try_enter("db")?.finish(Outcome::Failure);
/// assert_eq!(guard.try_enter("db").unwrap_err().reason(), Reason::Breaker);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use = "dropping a permit ends the call"]
pub struct Permit {
    passage: Passage,
    started: u64,
    outcome: Outcome,
}

impl Permit {
    #[inline]
    pub(super) fn new(passage: Passage, started: u64) -> Self {
        Self { passage, started, outcome: Outcome::Success }
    }

    /// Ends the call.
    #[inline]
    pub fn finish(mut self, outcome: Outcome) {
        self.outcome = outcome;
    }

    /// Says how the call ends if the permit is dropped from now on, as by `?` or by cancellation.
    pub fn set_outcome(&mut self, outcome: Outcome) {
        self.outcome = outcome;
    }

    /// What is left of the shortest timeout, to hand to code that can enforce it, such as a socket.
    pub fn time_left(&self) -> Option<Duration> {
        self.deadline().map(|(left, _)| left)
    }

    /// Runs `work` until it is done or the time is up. Should `work` be cancelled, the call is [`Outcome::Ignored`].
    ///
    /// ```
    /// # tokio::runtime::Builder::new_current_thread().enable_time().build()?.block_on(async {
    /// use floodwall_guard::{Guard, Reason};
    ///
    /// let guard = Guard::new();
    /// guard.load([("slow", r#"{"kind": "timeout", "resource": "db", "after": "1ms"}"#.parse()?)]);
    ///
    /// let mut permit = guard.enter("db").await?;
    /// let hung = permit.within_timeout(std::future::pending::<()>()).await;
    /// assert_eq!(hung.unwrap_err().reason(), Reason::Timeout);
    /// # Ok::<(), Box<dyn std::error::Error>>(()) })?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub async fn within_timeout<T>(&mut self, work: impl IntoFuture<Output = T>) -> Result<T, Refusal> {
        let before = std::mem::replace(&mut self.outcome, Outcome::Ignored);
        let result = match self.deadline() {
            None => Ok(work.await),
            Some((left, gate)) => {
                let timed_out = |_| gate.refusal(Reason::Timeout, Some(Duration::ZERO));
                tokio::time::timeout(left, work).await.map_err(timed_out)
            }
        };
        self.outcome = if result.is_ok() { before } else { Outcome::Timeout };
        result
    }

    fn deadline(&self) -> Option<(Duration, &Gate)> {
        let enforced = self.timeouts().filter(|(_, gate)| !gate.rule.is_shadow());
        let (after, gate) = enforced.min_by_key(|(after, _)| *after)?;
        Some((Duration::from_nanos((self.started + after).saturating_sub(self.passage.lane.clock.now())), gate))
    }

    #[inline]
    fn timeouts(&self) -> impl Iterator<Item = (u64, &Gate)> {
        self.passage.holds.tokens.iter().filter_map(|(index, _)| {
            let gate = &*self.passage.lane.steps[*index].gate;
            if let Check::Timeout(after) = gate.check { Some((after, gate)) } else { None }
        })
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let lane = &*self.passage.lane;
        let now = lane.clock.now();
        let took = now.saturating_sub(self.started);
        let mut outcome = if std::thread::panicking() { Outcome::Failure } else { self.outcome };
        for (_, gate) in self.timeouts().filter(|(after, _)| took > *after) {
            if gate.rule.is_shadow() {
                lane.ledger.write(now, |stats| stats.count_shadowed(&gate.name));
            } else {
                outcome = Outcome::Timeout;
            }
        }
        while let Some((index, token)) = self.passage.holds.tokens.pop() {
            match &lane.steps[index].gate.check {
                Check::Breaker(breaker) => breaker.settle(Ticket(token), outcome, took, now),
                Check::Overload(shedder) => {
                    shedder.leave();
                    // Calls that fail fast would make the process look quicker than it is.
                    if outcome == Outcome::Success {
                        shedder.completed(took, now);
                    }
                }
                _ => {}
            }
        }
        lane.ledger.write(now, |stats| {
            stats.in_flight -= 1;
            stats.errors += u64::from(outcome == Outcome::Failure);
            stats.timeouts += u64::from(outcome == Outcome::Timeout);
            stats.latency.record_nanos(took);
        });
    }
}

impl fmt::Debug for Permit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Permit").field("outcome", &self.outcome).finish_non_exhaustive()
    }
}
