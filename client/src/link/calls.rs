//! Calls that fail over, and streams that reopen.

use std::time::Duration;

use floodwall_proto::headers;
use tokio::time::{Instant, timeout};

use super::failure::{self, no_answer, summarise};
use super::{Backoff, Connection, Link, error_of};
use crate::{Error, ErrorKind};

/// When a failed call may go to another server.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Repeat {
    /// Doing it twice does no harm.
    Freely,
    /// Only if it never left this process.
    IfNotSent,
}

impl Link {
    /// Makes a unary call on the current server, and on each of the others while they are unavailable.
    pub(crate) async fn call<T, F>(&self, repeat: Repeat, call: impl Fn(Connection) -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<tonic::Response<T>, tonic::Status>>,
    {
        self.call_within(self.0.settings.timeout, repeat, call).await
    }

    /// As [`Self::call`], with its own limit on the time over all servers.
    pub(crate) async fn call_within<T, F>(
        &self,
        limit: Duration,
        repeat: Repeat,
        call: impl Fn(Connection) -> F,
    ) -> Result<T, Error>
    where
        F: Future<Output = Result<tonic::Response<T>, tonic::Status>>,
    {
        let (connections, started) = (&self.0.connections, Instant::now());
        let first = self.0.standing.borrow().server().unwrap_or_else(|| fastrand::usize(..connections.len()));
        let mut failures = Vec::new();
        for turn in 0..connections.len() {
            let connection = &connections[(first + turn) % connections.len()];
            // A silent server must leave time for the next.
            let leave_time = repeat == Repeat::Freely && turn + 1 < connections.len();
            let patience = limit.saturating_sub(started.elapsed()) / if leave_time { 2 } else { 1 };
            let (error, never_sent) = match timeout(patience, call(connection.clone())).await {
                Ok(Ok(reply)) => return Ok(reply.into_inner()),
                Ok(Err(status)) => (error_of(&status), failure::never_sent(&status)),
                Err(_) => (no_answer(patience), false),
            };
            let other_store = error.field.as_deref() == Some(headers::STORE);
            if error.kind != ErrorKind::Unavailable && !other_store {
                return Err(error);
            }
            // To its caller, a server on another store is as good as absent.
            failures.push(connection.blame(Error { kind: ErrorKind::Unavailable, ..error }));
            if repeat == Repeat::IfNotSent && !never_sent && !other_store {
                break;
            }
        }
        Err(summarise(failures))
    }

    /// Runs a streaming `session` on the current server, and again whenever it ends or the client moves.
    /// It never returns, so run it with [`Self::spawn`]. A session may be dropped at any `await`.
    pub(crate) async fn keep_open<F>(&self, what: &'static str, mut session: impl FnMut(Connection) -> F)
    where
        F: Future<Output = Result<(), tonic::Status>>,
    {
        let mut standing = self.0.standing.subscribe();
        let mut backoff = Backoff::default();
        loop {
            let seated =
                standing.wait_for(|standing| standing.server().is_some()).await.map(|standing| standing.server());
            let Ok(Some(server)) = seated else { return };
            let started = Instant::now();
            let run_then_rest = async {
                match session(self.0.connections[server].clone()).await.map_err(|status| error_of(&status)) {
                    Err(cause) if cause.kind != ErrorKind::Unavailable => {
                        tracing::warn!(%cause, "the {what} stream was refused")
                    }
                    ended => tracing::debug!(?ended, "the {what} stream ended"),
                }
                backoff.wait(started).await;
            };
            tokio::select! {
                () = run_then_rest => {}
                () = async { drop(standing.wait_for(|standing| standing.server() != Some(server)).await) } => {}
            }
        }
    }
}
