//! The ways to make a call. They differ only in how they wait.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use super::lane::Lane;
use super::passage::{Passage, Progress};
use super::{Guard, Permit};
use crate::{Call, Failure, Outcome, Refusal};

impl Guard {
    /// Enters a resource without ever waiting: a call that would be paced or queued is refused.
    ///
    /// ```
    /// let guard = floodwall_guard::Guard::new();
    /// guard.load([("pool", r#"{"kind": "concurrency", "resource": "db", "limit": 1}"#.parse()?)]);
    ///
    /// let first = guard.try_enter("db")?;
    /// assert!(guard.try_enter("db").is_err());
    /// drop(first);
    /// assert!(guard.try_enter("db").is_ok());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[inline]
    pub fn try_enter<'a>(&self, call: impl Into<Call<'a>>) -> Result<Permit, Refusal> {
        self.admit(&call.into(), false)
    }

    /// Enters a resource, waiting as long as a leaky bucket or a bulkhead's queue allows. Safe to cancel.
    ///
    /// Waiting needs a Tokio runtime with its timer on.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let guard = floodwall_guard::Guard::new();
    /// guard.load([("pace", r#"{"kind": "rate", "resource": "mail", "limit": 100, "algorithm": "leaky_bucket"}"#.parse()?)]);
    ///
    /// for _ in 0..3 {
    ///     let _permit = guard.enter("mail").await?; // 10 ms apart
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn enter<'a>(&self, call: impl Into<Call<'a>>) -> Result<Permit, Refusal> {
        let call = call.into();
        let mut passage = self.passage(&call);
        let mut progress = passage.advance(&call, true)?;
        loop {
            match progress {
                Progress::Admitted(now) => return Ok(Permit::new(passage, now)),
                Progress::Paced(wait) => tokio::time::sleep(wait).await,
                Progress::Queued(patience) => {
                    if tokio::time::timeout(patience, poll_fn(|context| passage.poll_place(context))).await.is_err() {
                        return Err(passage.give_up(&call));
                    }
                }
                Progress::Asking(mut pending) => {
                    let answer =
                        tokio::time::timeout(pending.patience(), poll_fn(|context| pending.poll(context))).await;
                    progress = passage.resume(&call, answer.unwrap_or_else(|_| pending.give_up()))?;
                    continue;
                }
            }
            progress = passage.advance(&call, true)?;
        }
    }

    /// [`Guard::enter`] for code that is not async: it blocks the thread to wait.
    ///
    /// ```
    /// let guard = floodwall_guard::Guard::new();
    /// let _permit = guard.enter_blocking("report")?;
    /// # Ok::<(), floodwall_guard::Refusal>(())
    /// ```
    #[inline]
    pub fn enter_blocking<'a>(&self, call: impl Into<Call<'a>>) -> Result<Permit, Refusal> {
        self.admit(&call.into(), true)
    }

    /// Runs `work` under the resource's rules, and `fallback` if it is refused, times out or fails.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() {
    /// use floodwall_guard::{Call, Failure, Guard};
    ///
    /// let guard = Guard::new();
    /// let call = Call::to("recommend").switch("recommendations", true);
    /// let work = async { Ok::<_, std::io::Error>("picked for you") };
    /// let shown = guard.run(call, work, |why| match why {
    ///     Failure::Refused(_) => "best sellers",
    ///     Failure::Error(_) => "nothing",
    /// });
    /// assert_eq!(shown.await, "best sellers");
    /// # }
    /// ```
    pub async fn run<'a, T, E>(
        &self,
        call: impl Into<Call<'a>>,
        work: impl IntoFuture<Output = Result<T, E>>,
        fallback: impl FnOnce(Failure<E>) -> T,
    ) -> T {
        self.attempt(call, work, |_| true).await.unwrap_or_else(fallback)
    }

    /// Runs `work` under the resource's rules. Only errors for which `counts` is true count against the resource.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), floodwall_guard::InvalidRule> {
    /// use floodwall_guard::{Failure, Guard};
    ///
    /// let guard = Guard::new();
    /// guard.load([("users", r#"{"kind": "breaker", "resource": "users", "error_count": 1}"#.parse()?)]);
    /// for _ in 0..3 {
    ///     let reply = guard.attempt("users", async { Err::<(), u16>(404) }, |status| *status >= 500).await;
    ///     assert_eq!(reply, Err(Failure::Error(404)));
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn attempt<'a, T, E>(
        &self,
        call: impl Into<Call<'a>>,
        work: impl IntoFuture<Output = Result<T, E>>,
        counts: impl FnOnce(&E) -> bool,
    ) -> Result<T, Failure<E>> {
        let mut permit = self.enter(call).await?;
        let result = permit.within_timeout(work).await?;
        conclude(permit, result, counts)
    }

    /// [`Guard::run`] for a closure. That cannot be interrupted, so a late result is returned, and counted as a timeout.
    ///
    /// ```
    /// let guard = floodwall_guard::Guard::new();
    /// assert_eq!(guard.run_blocking("parse", || "x".parse::<u8>(), |_| 0), 0);
    /// ```
    pub fn run_blocking<'a, T, E>(
        &self,
        call: impl Into<Call<'a>>,
        work: impl FnOnce() -> Result<T, E>,
        fallback: impl FnOnce(Failure<E>) -> T,
    ) -> T {
        self.attempt_blocking(call, work, |_| true).unwrap_or_else(fallback)
    }

    /// [`Guard::attempt`] for a closure.
    ///
    /// ```
    /// let guard = floodwall_guard::Guard::new();
    /// assert_eq!(guard.attempt_blocking("parse", || "7".parse::<u8>(), |_| false), Ok(7));
    /// ```
    pub fn attempt_blocking<'a, T, E>(
        &self,
        call: impl Into<Call<'a>>,
        work: impl FnOnce() -> Result<T, E>,
        counts: impl FnOnce(&E) -> bool,
    ) -> Result<T, Failure<E>> {
        let permit = self.enter_blocking(call)?;
        conclude(permit, work(), counts)
    }

    fn admit(&self, call: &Call, may_wait: bool) -> Result<Permit, Refusal> {
        let mut passage = self.passage(call);
        let mut progress = passage.advance(call, may_wait)?;
        loop {
            match progress {
                Progress::Admitted(now) => return Ok(Permit::new(passage, now)),
                Progress::Paced(wait) => thread::sleep(wait),
                Progress::Queued(patience) if park(patience, |context| passage.poll_place(context)).is_some() => {}
                Progress::Queued(_) => return Err(passage.give_up(call)),
                Progress::Asking(mut pending) => {
                    let answer = park(pending.patience(), |context| pending.poll(context));
                    progress = passage.resume(call, answer.unwrap_or_else(|| pending.give_up()))?;
                    continue;
                }
            }
            progress = passage.advance(call, may_wait)?;
        }
    }

    #[inline]
    fn passage(&self, call: &Call) -> Passage {
        Passage::new(Lane::recall(&self.0.backlog, call.resource, || self.0.stripes.lane(call.resource)))
    }
}

fn conclude<T, E>(permit: Permit, result: Result<T, E>, counts: impl FnOnce(&E) -> bool) -> Result<T, Failure<E>> {
    permit.finish(if result.as_ref().is_err_and(counts) { Outcome::Failure } else { Outcome::Success });
    result.map_err(Failure::Error)
}

/// Blocks the thread until `poll` is ready, or `patience` is over.
fn park<T>(patience: Duration, mut poll: impl FnMut(&mut Context) -> Poll<T>) -> Option<T> {
    struct Unpark(Thread);

    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }

    let waker = Waker::from(Arc::new(Unpark(thread::current())));
    let started = Instant::now();
    loop {
        if let Poll::Ready(result) = poll(&mut Context::from_waker(&waker)) {
            return Some(result);
        }
        thread::park_timeout(patience.checked_sub(started.elapsed())?);
    }
}
