//! What callers take IDs from. It waits out what passes in a moment, and refuses the rest with the cause.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use floodwall_model::{Name, Problem, ProblemKind};
use tokio::sync::{Mutex, Notify, watch};
use tokio::time::{sleep, timeout};

use crate::sequencer::{Sequencer, Stall};
use crate::time::{between, moment};
use crate::{Clock, ClockSteps, Layout, Tag};

/// The most IDs in one call, and the most seconds' worth at the layout's peak rate.
const MOST_IDS: u64 = 100_000;
const MOST_SECONDS_WORTH: u64 = 4;
/// How long a call may wait for the clock, behind other calls.
const LONGEST_WAIT: Duration = Duration::from_secs(10);
/// How long a call waits for a reservation that is being made.
const RESERVED_WITHIN: Duration = Duration::from_secs(3);

/// One generator's issuer in one process. It has IDs to give while [`Self::keep_reserved`] runs.
pub struct Issuer {
    pub(crate) generator: Name,
    layout: Layout,
    pub(crate) clock: Arc<Clock>,
    pub(crate) sequencer: Sequencer,
    /// Why the last try to reserve failed, if it did. Sent after every try.
    pub(crate) trouble: watch::Sender<Option<Problem>>,
    /// Asks for a try now.
    pub(crate) reserve_now: Notify,
    /// Serves calls that have to wait in the order in which they came.
    queue: Mutex<()>,
    waits: AtomicU64,
    refusals: AtomicU64,
}

/// An issuer's figures, for metrics. The counts are since its start.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Figures {
    /// IDs issued.
    pub issued: u64,
    /// Calls that waited for the clock or a claim.
    pub waits: u64,
    /// Calls that got no IDs.
    pub refusals: u64,
    /// How long it could go on without the store.
    pub reserved_for: Duration,
    /// What the process's wall clock has done.
    pub clock: ClockSteps,
}

impl Issuer {
    /// An issuer with no machine ID yet.
    pub fn new(generator: Name, layout: Layout, clock: Arc<Clock>) -> Arc<Self> {
        let (trouble, reserve_now, queue, waits, refusals) = Default::default();
        let sequencer = Sequencer::new(layout);
        Arc::new(Self { generator, layout, clock, sequencer, trouble, reserve_now, queue, waits, refusals })
    }

    /// The layout of its IDs.
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// Its figures now.
    pub fn figures(&self) -> Figures {
        Figures {
            issued: self.sequencer.issued(),
            waits: self.waits.load(Ordering::Relaxed),
            refusals: self.refusals.load(Ordering::Relaxed),
            reserved_for: self
                .sequencer
                .reserved_until()
                .map_or(Duration::ZERO, |until| between(self.clock.millis(), until)),
            clock: self.clock.observe(),
        }
    }

    /// An ID, unless that would take waiting. Its time may lag by one tick of the kernel's.
    #[inline]
    pub fn try_next(&self, tag: Tag) -> Option<i64> {
        let moment = moment();
        self.sequencer.take_open(moment, tag).or_else(|| self.open_tick(moment, tag))
    }

    #[cold]
    fn open_tick(&self, moment: u64, tag: Tag) -> Option<i64> {
        self.sequencer.take_and_open(self.clock.millis(), moment, tag).ok()
    }

    /// `count` IDs in rising order.
    pub async fn batch(&self, count: u32, tag: Tag) -> Result<Vec<i64>, Problem> {
        let most = MOST_IDS.min(self.layout.peak_rate() * MOST_SECONDS_WORTH);
        if !(1..=most).contains(&count.into()) {
            return Err(Problem::invalid("count", format!("is {count}, and must be from 1 to {most}")));
        }
        let (mut ids, count) = (Vec::with_capacity(count as usize), count as usize);
        if self.sequencer.fill(self.clock.millis(), tag, &mut ids, count).is_err() {
            // Boxed, so that the usual call does not carry its size.
            let filled = Box::pin(timeout(LONGEST_WAIT, self.fill_slowly(tag, &mut ids, count))).await;
            let filled = filled.unwrap_or_else(|_| Err(self.overrun()));
            let counter = if filled.is_ok() { &self.waits } else { &self.refusals };
            counter.fetch_add(1, Ordering::Relaxed);
            filled?;
        }
        Ok(ids)
    }

    /// Waits until there is a reservation, or says why there is none.
    pub async fn reserved(&self) -> Result<(), Problem> {
        let trouble = self.trouble.subscribe();
        if self.is_reserved() { Ok(()) } else { self.next_reservation(trouble).await }
    }

    /// Waits for the first reservation, for as long as what stands in its way is `worth_waiting_out`.
    pub async fn first_reservation(&self, worth_waiting_out: impl Fn(&Problem) -> bool) -> Result<(), Problem> {
        let mut trouble = self.trouble.subscribe();
        while self.sequencer.reserved_until().is_none() {
            if let Some(cause) = trouble.borrow_and_update().clone().filter(|cause| !worth_waiting_out(cause)) {
                return Err(cause);
            }
            trouble.changed().await.expect("the issuer keeps the sender");
        }
        Ok(())
    }

    pub(crate) fn is_reserved(&self) -> bool {
        let tick_start = self.layout.start_of(self.layout.tick_at(self.clock.millis()));
        self.sequencer.reserved_until().is_some_and(|until| until >= tick_start)
    }

    async fn fill_slowly(&self, tag: Tag, ids: &mut Vec<i64>, count: usize) -> Result<(), Problem> {
        let mut turn = None;
        loop {
            // Subscribed first, so that a grant that comes after the stall is not missed.
            let trouble = self.trouble.subscribe();
            match self.sequencer.fill(self.clock.millis(), tag, ids, count) {
                Ok(()) => return Ok(()),
                Err(Stall::Ended) => return Err(self.layout.ended()),
                Err(Stall::Unreserved) => {
                    turn = None;
                    self.next_reservation(trouble).await?;
                }
                Err(Stall::Ahead(_)) if turn.is_none() => turn = Some(self.queue.lock().await),
                Err(Stall::Ahead(wait)) => sleep(wait).await,
            }
        }
    }

    async fn next_reservation(&self, mut trouble: watch::Receiver<Option<Problem>>) -> Result<(), Problem> {
        if trouble.borrow().is_none() {
            self.reserve_now.notify_one();
            if timeout(RESERVED_WITHIN, trouble.changed()).await.is_err() {
                let detail = format!("no IDs are reserved, and the store has not answered within {RESERVED_WITHIN:?}");
                return Err(Problem::new(ProblemKind::Unavailable, detail));
            }
        }
        trouble.borrow().clone().map_or(Ok(()), Err)
    }

    fn overrun(&self) -> Problem {
        let (generator, rate) = (&self.generator, self.layout.peak_rate());
        let detail = format!("demand on generator \"{generator}\" is above its {rate} IDs a second for each issuer");
        Problem::new(ProblemKind::Exhausted, detail).retry_after(Duration::from_secs(1))
    }
}
