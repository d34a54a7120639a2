//! Finds out who is calling.

use std::sync::Arc;
use std::time::Duration;

use floodwall_model::{Problem, ProblemKind, clock};
use floodwall_store::{Mirror, View};
use tokio::time::{Instant, sleep, timeout_at};
use tokio_util::sync::CancellationToken;

use crate::caller::Grant;
use crate::credentials::{Credentials, Hash, Known};
use crate::{Audit, Caller, Memory, RequestId};

/// How long an unknown secret is held, in case another server has only just made it. This also slows guessing.
const UNKNOWN_HELD_FOR: Duration = Duration::from_millis(250);
const END_EXPIRED_EVERY: Duration = Duration::from_millis(500);

/// Tokens and dashboard sign-ins.
pub struct Access {
    pub(crate) mirror: Mirror,
    pub(crate) credentials: Arc<Credentials>,
    pub(crate) audit: Audit,
}

impl Access {
    /// Knows no token until its [`Self::view`] is loaded. Tokens' calls are charged to `memory`.
    pub fn new(mirror: Mirror, audit: Audit, memory: Memory) -> Arc<Self> {
        let credentials = Credentials { known: Known { memory, ..Known::default() }.into(), ..Credentials::default() };
        Arc::new(Self { mirror, credentials: credentials.into(), audit })
    }

    /// What calls are charged to.
    pub fn memory(&self) -> Memory {
        self.credentials.known.read().memory.clone()
    }

    /// What the mirror keeps up to date.
    pub fn view(&self) -> Arc<dyn View> {
        self.credentials.clone()
    }

    /// Finds out whose token `secret` is.
    pub async fn authenticate(&self, secret: &str, request_id: RequestId) -> Result<Caller, Problem> {
        let hash = Hash::of(secret);
        let look = |known: &Known| {
            known.grants.get(&hash).filter(|held| !held.has_expired(clock::now)).map(|held| held.grant.clone())
        };
        let unknown =
            || Problem::new(ProblemKind::Unauthenticated, "the token is unknown, has expired or has been revoked");
        Ok(Caller { grant: self.find(look).await.ok_or_else(unknown)?, request_id })
    }

    pub(crate) async fn find(&self, look: impl Fn(&Known) -> Option<Arc<Grant>>) -> Option<Arc<Grant>> {
        let look = || look(&self.credentials.known.read());
        if let Some(grant) = look() {
            return Some(grant);
        }
        // Boxed, so that calls with a known token do not carry its size.
        Box::pin(async {
            let deadline = Instant::now() + UNKNOWN_HELD_FOR;
            loop {
                let changed = self.credentials.changed.notified();
                if let Some(grant) = look() {
                    return Some(grant);
                }
                timeout_at(deadline, changed).await.ok()?;
            }
        })
        .await
    }

    /// Ends the streams and sign-ins of tokens as they expire, until `stop`.
    pub async fn run(self: Arc<Self>, stop: CancellationToken) {
        while stop.run_until_cancelled(sleep(END_EXPIRED_EVERY)).await.is_some() {
            self.credentials.follow_expiry(clock::now());
        }
    }
}
