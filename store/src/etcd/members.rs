//! Failing over between etcd's members.
//!
//! `etcd-client` would keep sending a share of all calls to a dead member, so it is given one at a time.
//! A member that fails is dropped with its connection, which may be dead in silence, and its watch ends.

use std::error::Error as _;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use etcd_client::{Client, KvClient, LeaseClient, MaintenanceClient, WatchClient};
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;
use tonic::Code;

use super::EtcdConfig;
use super::renewals::Renewals;
use crate::Error;

const ANSWER_WITHIN: Duration = Duration::from_secs(4);
/// No further member is tried after this long.
const RETRY_FOR: Duration = Duration::from_secs(5);

/// When a failed call may be sent again.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Repeat {
    Freely,
    /// Only if etcd cannot have acted on it.
    IfNotSent,
}

/// A connection to one member.
pub(super) struct Member {
    client: Client,
    /// When its token was last renewed. Signing in is slow on purpose, so one call does it for all.
    signed_in: tokio::sync::Mutex<Instant>,
    pub(super) renewals: Renewals,
    pub(super) dropped: CancellationToken,
}

impl Member {
    // A batch of reads or a catch-up is bounded in keys, not bytes, so the default limit of 4 MiB could refuse it for ever.
    pub(super) fn kv(&self) -> KvClient {
        self.client.kv_client().max_decoding_message_size(usize::MAX)
    }

    pub(super) fn watch(&self) -> WatchClient {
        self.client.watch_client().max_decoding_message_size(usize::MAX)
    }

    pub(super) fn lease(&self) -> LeaseClient {
        self.client.lease_client()
    }

    pub(super) fn maintenance(&self) -> MaintenanceClient {
        self.client.maintenance_client()
    }

    /// Gets a new token, unless that has been done since a call was `sent`.
    async fn sign_in_again(&self, sent: Instant) -> Result<(), etcd_client::Error> {
        let mut signed_in = self.signed_in.lock().await;
        if *signed_in <= sent {
            self.client.refresh_token().await?;
            *signed_in = Instant::now();
        }
        Ok(())
    }
}

/// One turn of one endpoint.
struct Turn {
    endpoint: usize,
    member: OnceCell<Arc<Member>>,
    over: CancellationToken,
}

pub(super) struct Members {
    config: Arc<EtcdConfig>,
    turn: Mutex<Arc<Turn>>,
    closed: CancellationToken,
    /// Whether etcd is past its quota, and takes no writes.
    has_alarm: AtomicBool,
}

/// What an error from etcd calls for.
enum Failure {
    /// etcd has answered, and any member would answer the same.
    Final(Error),
    Full(String),
    SignInAgain(String),
    NotSent(String),
    MaybeSent(String),
}

impl Members {
    pub(super) fn new(config: Arc<EtcdConfig>) -> Result<Self, Error> {
        if config.endpoints.is_empty() {
            return Err(Error::CannotOpen("no etcd endpoint is given".into()));
        }
        let closed = CancellationToken::new();
        let turn = Turn { endpoint: 0, member: OnceCell::new(), over: closed.child_token() };
        Ok(Self { config, turn: Mutex::new(Arc::new(turn)), closed, has_alarm: false.into() })
    }

    pub(super) fn has_alarm(&self) -> bool {
        self.has_alarm.load(Ordering::Relaxed)
    }

    pub(super) fn set_alarm(&self, has_alarm: bool) {
        self.has_alarm.store(has_alarm, Ordering::Relaxed);
    }

    pub(super) fn close(&self) {
        self.closed.cancel();
    }

    /// Runs `call` on the current member, and on the next ones while that is safe and there is time.
    pub(super) async fn call<T, F>(&self, repeat: Repeat, call: impl Fn(Arc<Member>) -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, etcd_client::Error>>,
    {
        let started = Instant::now();
        let mut cause = "it is closed".to_owned();
        // One more than there are members, since the first may only have had an old connection or token.
        for _ in 0..=self.config.endpoints.len() {
            if self.closed.is_cancelled() || started.elapsed() > RETRY_FOR {
                break;
            }
            let turn = self.turn.lock().clone();
            let member = match turn.member.get_or_try_init(|| self.connect(&turn)).await {
                Ok(member) => member,
                Err(why) => {
                    cause = why;
                    self.end(&turn);
                    continue;
                }
            };
            let sent = Instant::now();
            let failure = match timeout(ANSWER_WITHIN, call(member.clone())).await {
                Ok(Ok(answer)) => return Ok(answer),
                Ok(Err(error)) => classify(&error),
                Err(_) => Failure::MaybeSent(format!("no answer within {ANSWER_WITHIN:?}")),
            };
            let may_repeat = repeat == Repeat::Freely || !matches!(failure, Failure::MaybeSent(_));
            match failure {
                Failure::Final(error) => return Err(error),
                Failure::Full(why) => {
                    self.set_alarm(true);
                    return Err(Error::Unavailable(why));
                }
                Failure::SignInAgain(why) => {
                    cause = why;
                    if !matches!(timeout(ANSWER_WITHIN, member.sign_in_again(sent)).await, Ok(Ok(()))) {
                        self.end(&turn);
                    }
                }
                Failure::NotSent(why) | Failure::MaybeSent(why) => {
                    cause = why;
                    self.end(&turn);
                }
            }
            if !may_repeat {
                break;
            }
        }
        Err(Error::Unavailable(cause))
    }

    async fn connect(&self, turn: &Turn) -> Result<Arc<Member>, String> {
        let endpoint = &self.config.endpoints[turn.endpoint];
        let options = self.config.options_for(endpoint).await?;
        let connecting = async {
            if let Some((name, password)) = &self.config.user {
                match Client::connect([endpoint], Some(options.clone().with_user(name, password))).await {
                    // Once it is enabled, etcd asks for a name, and the next connection gives it.
                    Err(error) if describe(&error).contains("authentication is not enabled") => {}
                    signed_in => return signed_in,
                }
            }
            Client::connect([endpoint], Some(options)).await
        };
        let connecting = turn.over.run_until_cancelled(timeout(ANSWER_WITHIN, connecting));
        let Some(Ok(client)) = connecting.await else { return Err("signing in got no answer".into()) };
        let client = client.map_err(|error| describe(&error))?;
        Ok(Arc::new(Member {
            client,
            signed_in: Instant::now().into(),
            renewals: Renewals::default(),
            dropped: turn.over.clone(),
        }))
    }

    /// Moves on to the next endpoint, unless another call already has.
    fn end(&self, failed: &Arc<Turn>) {
        let mut turn = self.turn.lock();
        if Arc::ptr_eq(&turn, failed) {
            failed.over.cancel();
            let endpoint = (failed.endpoint + 1) % self.config.endpoints.len();
            *turn = Arc::new(Turn { endpoint, member: OnceCell::new(), over: self.closed.child_token() });
        }
    }
}

/// The innermost cause, which is the one that a person can act on.
pub(super) fn describe(error: &etcd_client::Error) -> String {
    let etcd_client::Error::GRpcStatus(status) = error else { return error.to_string() };
    let innermost = std::iter::successors(status.source(), |cause| (*cause).source()).last();
    innermost.map_or_else(|| status.message().to_owned(), ToString::to_string)
}

fn classify(error: &etcd_client::Error) -> Failure {
    let why = describe(error);
    let etcd_client::Error::GRpcStatus(status) = error else { return Failure::MaybeSent(why) };
    let never_connected = std::iter::successors(status.source(), |cause| (*cause).source())
        .any(|cause| cause.is::<tonic::ConnectError>());
    match status.code() {
        Code::NotFound if why.contains("lease not found") => Failure::Final(Error::LeaseGone),
        // A future revision is one that a restore has undone.
        Code::OutOfRange if why.contains("required revision") => Failure::Final(Error::Compacted),
        Code::OutOfRange if why.contains("message length too large") => Failure::Final(Error::TooLarge(why)),
        Code::ResourceExhausted if why.contains("space exceeded") => Failure::Full(why),
        _ if why.contains("not supported for learner") || why.contains("user name is empty") => Failure::NotSent(why),
        Code::Unauthenticated => Failure::SignInAgain(why),
        Code::InvalidArgument if why.contains("auth store is old") => Failure::SignInAgain(why),
        Code::InvalidArgument | Code::PermissionDenied | Code::ResourceExhausted | Code::FailedPrecondition => {
            Failure::Final(Error::Unavailable(why))
        }
        _ if never_connected || why == "etcdserver: no leader" => Failure::NotSent(why),
        _ => Failure::MaybeSent(why),
    }
}
