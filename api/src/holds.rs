//! Calls that stay open: long polls and streams. All end when the server stops or their token is revoked.

use std::time::Duration;

use floodwall_access::{Caller, Pool};
use floodwall_model::{Problem, ProblemKind, Revision};
use floodwall_store::{Health, Mirror};
use futures_util::{Stream, StreamExt, stream};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

/// What an open call takes: its task, its buffers and its state in the protocols.
const HELD_BYTES: usize = 10 * 1024;
const USUAL_WAIT: Duration = Duration::from_secs(30);
const LONGEST_WAIT: Duration = Duration::from_secs(600);

/// Keeps calls open for as long as they may be.
#[derive(Clone)]
pub struct Holds {
    mirror: Mirror,
    stopping: CancellationToken,
}

impl Holds {
    /// Ends all holds on `stopping`.
    pub fn new(mirror: Mirror, stopping: CancellationToken) -> Self {
        Self { mirror, stopping }
    }

    pub(crate) fn stopping(&self) -> CancellationToken {
        self.stopping.clone()
    }

    /// Completes, saying why, when nothing may stay open for `caller` any longer. If its token holds all
    /// the memory that it may, that is at once.
    pub fn cut_off(&self, caller: &Caller) -> impl Future<Output = Problem> + use<> {
        // A child token, so that thousands of streams do not all take one lock each time that they are polled.
        let (revoked, stopping) = (caller.revoked(), self.stopping.child_token().cancelled_owned());
        let charge = caller.memory().reserve(Pool::Calls, HELD_BYTES).map_err(Box::new);
        async {
            let _charge = match charge {
                Ok(charge) => charge,
                Err(refusal) => return *refusal,
            };
            tokio::select! {
                () = revoked => Problem::new(ProblemKind::Unauthenticated, "the token has expired or been revoked"),
                () = stopping => Problem::new(ProblemKind::Unavailable, "this server is stopping"),
            }
        }
    }

    /// Serves `?after=REVISION&wait=30s`: returns once `changed(after)` completes or the wait is over, after
    /// which the handler reads as it would anyway. Check the caller's permission first.
    pub async fn long_poll<F: Future<Output = ()>>(
        &self,
        caller: &Caller,
        after: Option<Revision>,
        wait: Option<Duration>,
        changed: impl FnOnce(Revision) -> F,
    ) -> Result<(), Problem> {
        let Some(after) = after else {
            return wait.map_or(Ok(()), |_| {
                Err(Problem::invalid("after", "is needed with `wait`; pass the last revision seen"))
            });
        };
        // Boxed, so that plain reads do not carry its size.
        Box::pin(async {
            let wait = checked_wait(wait.unwrap_or(USUAL_WAIT))?;
            self.mirror.reach(after).await?;
            tokio::select! {
                _ = timeout(wait, changed(after)) => Ok(()),
                why = self.cut_off(caller) => if why.kind == ProblemKind::Unavailable { Ok(()) } else { Err(why) },
            }
        })
        .await
    }

    /// `revision`, or the latest if this store never gave it out, as when a client comes over from another system.
    pub async fn known_revision(&self, revision: Revision) -> Result<Revision, Problem> {
        // A server that is merely behind, and knows it, must not serve what is older than the client has.
        if let Err(behind) = self.mirror.reach(revision).await
            && self.mirror.health() == Health::Stale
        {
            return Err(behind.into());
        }
        Ok(revision.min(self.mirror.revision()))
    }

    /// `items`, until they end or the caller is cut off, which gives a last error.
    pub fn stream<T, S: Stream<Item = Result<T, Problem>>>(
        &self,
        caller: &Caller,
        items: S,
    ) -> impl Stream<Item = Result<T, Problem>> + use<T, S> {
        let mut open = Box::pin(items).take_until(Box::pin(self.cut_off(caller)));
        stream::poll_fn(move |context| {
            open.poll_next_unpin(context).map(|item| item.or_else(|| open.take_result().map(Err)))
        })
    }
}

/// Holds a caller's `wait` to the limit.
pub(crate) fn checked_wait(wait: Duration) -> Result<Duration, Problem> {
    if wait > LONGEST_WAIT {
        return Err(Problem::invalid("wait", format!("may be at most {}", humantime::format_duration(LONGEST_WAIT))));
    }
    Ok(wait)
}
