//! Whether the client has a server.

use std::time::Duration;

use tokio::time::{Instant, timeout};

use super::Link;
use super::failure::no_answer;
use crate::{Error, ErrorKind};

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
pub(super) enum Standing {
    Seated { server: usize, stale: bool },
    Lost { since: Instant, cause: Option<Error> },
}

impl Standing {
    pub(super) fn server(&self) -> Option<usize> {
        if let Self::Seated { server, .. } = self { Some(*server) } else { None }
    }
}

impl Link {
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

    /// Gives `answer` a moment, for one who can do without it. With no server, it gets none.
    pub(crate) async fn wait_briefly(&self, answer: impl Future) {
        if self.0.standing.borrow().server().is_some() {
            self.0.patience.spend_on(answer).await;
        }
    }
}
