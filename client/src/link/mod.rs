//! What every feature of the SDK reaches the servers through: calls that fail over, streams that reopen,
//! and background tasks that end with the client.

mod attendance;
mod connection;
mod failure;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use floodwall_model::{ClientInfo, Namespace, Revision};
use floodwall_proto::headers;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub(crate) use self::connection::Connection;
pub(crate) use self::failure::error_of;
use crate::cache::Cache;
use crate::{Error, ErrorKind};

/// What the application chose.
pub(crate) struct Settings {
    pub(crate) namespace: Namespace,
    pub(crate) client: ClientInfo,
    pub(crate) cache: Cache,
    pub(crate) snapshot: Option<PathBuf>,
    pub(crate) overrides: Option<PathBuf>,
    pub(crate) timeout: Duration,
}

impl Settings {
    pub(crate) fn zone(&self) -> Option<&str> {
        self.client.labels.get("zone").map(|zone| zone.as_str())
    }
}

/// Whether a client is connected.
#[derive(Clone, Debug, PartialEq)]
pub enum Status {
    /// A server is pushing changes to it.
    Connected {
        /// That server's URL.
        url: String,
        /// True if that server has lost its store, and no other is better off.
        stale: bool,
    },
    /// It works from its last state, and keeps trying.
    Disconnected {
        /// For how long.
        duration: Duration,
        /// Why the last try failed, once one has.
        cause: Option<Error>,
    },
}

#[derive(Clone)]
enum Standing {
    Seated { server: usize, stale: bool },
    Lost { since: Instant, cause: Option<Error> },
}

impl Standing {
    fn server(&self) -> Option<usize> {
        if let Self::Seated { server, .. } = self { Some(*server) } else { None }
    }
}

/// When a failed call may go to another server.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Repeat {
    /// Doing it twice does no harm.
    Freely,
    /// Only if it never left this process.
    IfNotSent,
}

/// The servers, as one. Clones share it, and do not keep the client open.
#[derive(Clone)]
pub(crate) struct Link(Arc<Shared>);

struct Shared {
    settings: Settings,
    connections: Vec<Connection>,
    standing: watch::Sender<Standing>,
    written: AtomicU64,
    closing: CancellationToken,
    tasks: TaskTracker,
}

impl Link {
    pub(crate) fn open(urls: &[&str], token: &str, ca: Option<&[u8]>, settings: Settings) -> Result<Self, Error> {
        if urls.is_empty() {
            return Err(Error::invalid("servers", "none is given; set FLOODWALL_URL"));
        }
        let connections =
            urls.iter().map(|url| Connection::new(url, token, ca, settings.cache.clone())).collect::<Result<_, _>>()?;
        let standing = watch::Sender::new(Standing::Lost { since: Instant::now(), cause: None });
        let (written, closing, tasks) = Default::default();
        let link = Self(Arc::new(Shared { settings, connections, standing, written, closing, tasks }));
        let attending = link.clone();
        link.spawn(async move { match attendance::keep_attending(&attending).await {} });
        Ok(link)
    }

    pub(crate) fn settings(&self) -> &Settings {
        &self.0.settings
    }

    pub(crate) fn status(&self) -> Status {
        match self.0.standing.borrow().clone() {
            Standing::Seated { server, stale } => {
                Status::Connected { url: self.0.connections[server].url.to_string(), stale }
            }
            Standing::Lost { since, cause } => Status::Disconnected { duration: since.elapsed(), cause },
        }
    }

    /// Waits for a server to take this client, or to refuse it for good.
    pub(crate) async fn first_contact(&self, patience: Duration) -> Result<(), Error> {
        let is_settled = |standing: &Standing| match standing {
            Standing::Seated { .. } => true,
            Standing::Lost { cause, .. } => cause.as_ref().is_some_and(|cause| cause.kind != ErrorKind::Unavailable),
        };
        let mut standing = self.0.standing.subscribe();
        drop(timeout(patience, async { drop(standing.wait_for(is_settled).await) }).await);
        match self.status() {
            Status::Connected { .. } => Ok(()),
            Status::Disconnected { cause, .. } => Err(cause.unwrap_or_else(|| no_answer(patience))),
        }
    }

    /// Notes a revision that this client has written, which its later reads must show.
    pub(crate) fn wrote(&self, revision: Revision) {
        self.0.written.fetch_max(revision.0, Ordering::Relaxed);
    }

    /// The newest revision that this client has written. Reads pass it to [`Connection::at_least`].
    pub(crate) fn written(&self) -> Revision {
        Revision(self.0.written.load(Ordering::Relaxed))
    }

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
        Err(attendance::summarise(failures))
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

    /// Runs `task` until it ends or the client closes.
    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.spawn_to_the_end(self.0.closing.child_token().run_until_cancelled_owned(task));
    }

    /// Runs a task that watches [`Self::closing`] itself, to tidy up. Closing waits for it, and calls still work.
    pub(crate) fn spawn_to_the_end(&self, task: impl Future<Output: Send> + Send + 'static) {
        self.0.tasks.spawn(task);
    }

    pub(crate) fn closing(&self) -> &CancellationToken {
        &self.0.closing
    }

    /// Refuses work that needs a background task, once those have been told to end.
    pub(crate) fn ensure_open(&self) -> Result<(), Error> {
        if self.0.closing.is_cancelled() { Err(closed()) } else { Ok(()) }
    }

    pub(crate) async fn close(&self) {
        self.0.closing.cancel();
        self.0.tasks.close();
        self.0.tasks.wait().await;
        self.0.standing.send_replace(Standing::Lost { since: Instant::now(), cause: Some(closed()) });
    }
}

fn closed() -> Error {
    Error::new(ErrorKind::Unavailable, "the client is closed")
}

fn no_answer(patience: Duration) -> Error {
    Error::new(ErrorKind::Unavailable, format!("no answer within {patience:.1?}"))
}

/// Growing, jittered waits between tries, so that a fleet does not come back in step.
pub(crate) struct Backoff(ExponentialBackoff);

impl Default for Backoff {
    fn default() -> Self {
        let waits =
            ExponentialBuilder::new().with_min_delay(Duration::from_millis(25)).with_max_delay(Duration::from_secs(1));
        Self(waits.with_jitter().without_max_times().build())
    }
}

impl Backoff {
    /// Waits after a try that began at `started`. One that lasted a while starts the waits over.
    pub(crate) async fn wait(&mut self, started: Instant) {
        if started.elapsed() > Duration::from_secs(5) {
            *self = Self::default();
        }
        sleep(self.0.next().unwrap_or_default()).await;
    }
}
