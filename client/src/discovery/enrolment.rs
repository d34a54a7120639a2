//! One instance's dealings with the servers.
//!
//! Its writes take turns, so that none can overtake its deregistration and bring it back.

use std::sync::Arc;
use std::time::Duration;

use floodwall_model::{Revision, random_hex};
use floodwall_proto::v1::registry_client::RegistryClient;
use floodwall_proto::v1::{BeatOutcome, DeregisterRequest, InstanceBeat, RegisterResponse};
use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;
use tokio::time::Instant;

use super::Announcement;
use crate::link::{Link, Repeat};
use crate::{Error, ErrorKind};

const RETRY_WITHIN: Duration = Duration::from_secs(1);
/// One to learn who has the ID, one to take it over, and two to spare.
const MOST_CLAIMS: usize = 4;

/// How a registration stands, as far as this process knows.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Standing {
    /// The registry has it, as last announced.
    Registered,
    /// The registry lacks it or its latest change, and the client keeps trying. Holds why the last try failed.
    Pending(Option<Error>),
    /// Another process has registered this ID since. This one comes back only when that one has gone.
    Superseded,
}

/// The right to write.
pub(super) struct Turn(OwnedMutexGuard<bool>);

pub(super) struct Enrolment {
    /// Whether it has been deregistered.
    turn: Arc<tokio::sync::Mutex<bool>>,
    pub(super) book: Mutex<Book>,
}

pub(super) struct Book {
    pub(super) announcement: Announcement,
    pub(super) standing: Standing,
    session: String,
    /// Until it has been, it takes its ID over from any other process. From then on it gives way.
    was_granted: bool,
    ttl: Duration,
    pub(super) due: Instant,
}

impl Book {
    pub(super) fn period(&self) -> Duration {
        self.ttl / 3
    }

    /// Jittered, so that a fleet does not come back in step.
    pub(super) fn retry_soon(&mut self) {
        self.due = Instant::now() + self.period().min(RETRY_WITHIN).mul_f64(0.5 + fastrand::f64() / 2.0);
    }

    pub(super) fn beat(&self) -> Option<InstanceBeat> {
        self.was_granted.then(|| self.identity())
    }

    fn identity(&self) -> InstanceBeat {
        InstanceBeat {
            service: self.announcement.service().to_owned(),
            id: self.announcement.instance_id().to_owned(),
            session: self.session.clone(),
        }
    }

    pub(super) fn hear(&mut self, outcome: BeatOutcome) {
        match (outcome, &self.standing) {
            (BeatOutcome::Unknown, Standing::Registered | Standing::Superseded) => {
                self.standing = Standing::Pending(None);
                self.due = Instant::now();
            }
            (BeatOutcome::Superseded, _) => self.stand(Standing::Superseded),
            _ => {}
        }
    }

    fn stand(&mut self, standing: Standing) {
        let (service, id) = (self.announcement.service(), self.announcement.instance_id());
        match (&self.standing, &standing) {
            (Standing::Pending(Some(before)), Standing::Pending(Some(cause))) if before.kind == cause.kind => {}
            (_, Standing::Pending(Some(cause))) => tracing::warn!(service, id, %cause, "cannot register yet"),
            (Standing::Superseded, Standing::Superseded) | (Standing::Registered, Standing::Registered) => {}
            (_, Standing::Superseded) => tracing::warn!(service, id, "another process has registered this ID"),
            (_, Standing::Registered) => tracing::info!(service, id, "registered"),
            (_, Standing::Pending(None)) => {}
        }
        self.standing = standing;
    }
}

impl Enrolment {
    pub(super) fn new(announcement: Announcement) -> Self {
        let (ttl, standing) = (announcement.asked_ttl(), Standing::Pending(None));
        let mut book =
            Book { announcement, standing, session: random_hex::<8>(), was_granted: false, ttl, due: Instant::now() };
        book.retry_soon();
        Self { turn: Arc::default(), book: Mutex::new(book) }
    }

    pub(super) async fn turn(&self) -> Turn {
        Turn(self.turn.clone().lock_owned().await)
    }

    pub(super) fn free_turn(&self) -> Option<Turn> {
        self.turn.clone().try_lock_owned().ok().map(Turn)
    }

    /// Registers `announcement`. If no server can take it now it is kept for later, which is no error.
    pub(super) async fn announce(&self, link: &Link, turn: &Turn, announcement: Announcement) -> Result<(), Error> {
        if *turn.0 {
            return Err(Error::new(ErrorKind::Conflict, "the instance has been deregistered"));
        }
        let granted = self.register(link, &announcement).await;
        let mut book = self.book.lock();
        match granted {
            Ok(granted) => {
                (book.was_granted, book.ttl) = (true, Duration::from_millis(granted.ttl_ms));
                book.due = Instant::now() + book.period();
                book.stand(Standing::Registered);
            }
            Err(cause) if cause.kind == ErrorKind::Unavailable => {
                book.retry_soon();
                book.stand(Standing::Pending(Some(cause)));
            }
            Err(refusal) => return Err(refusal),
        }
        book.announcement = announcement;
        Ok(())
    }

    /// Each call names the sessions that it may replace, so a copy that arrives late cannot displace a later process.
    async fn register(&self, link: &Link, announcement: &Announcement) -> Result<RegisterResponse, Error> {
        let mut request = announcement.to_request(link.settings(), self.book.lock().session.clone());
        request.takes_over = (!self.book.lock().was_granted).then(String::new);
        for _ in 0..MOST_CLAIMS {
            let sent = &request;
            let register = async |connection| RegistryClient::new(connection).register(sent.clone()).await;
            let reply = link.call(Repeat::Freely, register).await?;
            if reply.holder.is_empty() {
                return Ok(reply);
            }
            request.takes_over = Some(reply.holder);
        }
        Err(Error::new(ErrorKind::Unavailable, "other processes keep registering this ID"))
    }

    /// Registers the latest announcement, with nobody to hand a refusal to.
    pub(super) async fn restore(&self, link: &Link, turn: Turn) {
        let latest = self.book.lock().announcement.clone();
        match self.announce(link, &turn, latest).await {
            Err(_) if *turn.0 => {}
            Err(refusal) if refusal.kind == ErrorKind::Conflict => self.book.lock().stand(Standing::Superseded),
            Err(refusal) => self.book.lock().stand(Standing::Pending(Some(refusal))),
            Ok(()) => {}
        }
    }

    /// Deregisters, and returns the revision that shows it, unless another process has the ID.
    pub(super) async fn withdraw(&self, link: &Link) -> Result<Option<Revision>, Error> {
        let mut turn = self.turn().await;
        *turn.0 = true;
        // Also if it was never granted: only the reply may have been lost.
        let InstanceBeat { service, id, session } = self.book.lock().identity();
        let request = &DeregisterRequest { namespace: link.settings().namespace.to_string(), service, id, session };
        let deregister = async |connection| RegistryClient::new(connection).deregister(request.clone()).await;
        match link.call(Repeat::Freely, deregister).await {
            Ok(gone) => Ok(Some(Revision(gone.revision))),
            Err(refusal) if refusal.kind == ErrorKind::Conflict => Ok(None),
            Err(cause) => Err(cause),
        }
    }
}
