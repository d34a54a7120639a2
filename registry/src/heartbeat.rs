//! Heartbeats. One that finds its instance up costs a lease renewal and no write.

use std::time::Duration;

use floodwall_access::{Caller, Role};
use floodwall_model::{Problem, ProblemKind, Revision};
use floodwall_store::{Durability, Error, Guard, Op, Outcome, Txn};

use crate::room::{MOST_TRIES, contended};
use crate::sessions::superseded;
use crate::state::Alive;
use crate::stored::Record;
use crate::{CheckStatus, InstancePath, Registry};

/// What came of a heartbeat.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Beat {
    /// The instance has a whole TTL again.
    Renewed,
    /// It is not registered.
    Unknown,
    /// It has registered anew since the session given.
    Superseded,
}

impl Beat {
    /// Anything but a renewal as a problem.
    pub fn or_problem(self, path: &InstancePath) -> Result<(), Problem> {
        match self {
            Self::Renewed => Ok(()),
            Self::Unknown => Err(not_registered(path)),
            Self::Superseded => Err(superseded(path)),
        }
    }
}

pub(crate) fn not_registered(path: &InstancePath) -> Problem {
    let detail = format!("service \"{}\" has no registered instance \"{}\"", path.service.name, path.id);
    Problem::new(ProblemKind::NotFound, detail)
}

/// What a heartbeat needs to know of its instance.
struct Known {
    written: Revision,
    ttl: Option<Duration>,
    alive: Option<Alive>,
    durable: bool,
    in_session: bool,
}

impl Known {
    fn new(record: &Record, written: Revision, alive: Option<Alive>, session: Option<&str>) -> Self {
        let in_session = session.is_none_or(|session| record.session == session);
        Self { written, ttl: record.ttl(), alive, durable: record.durable.is_some(), in_session }
    }
}

impl Registry {
    /// Gives an instance a whole TTL again, and revives it if it had gone silent.
    pub async fn heartbeat(
        &self,
        caller: &Caller,
        path: &InstancePath,
        session: Option<&str>,
    ) -> Result<Beat, Problem> {
        self.beat(caller, path, session, CheckStatus::Passing).await
    }

    /// A heartbeat that also says how the instance is. That stands until the next, or for one TTL.
    pub async fn report(&self, caller: &Caller, path: &InstancePath, status: CheckStatus) -> Result<Beat, Problem> {
        self.beat(caller, path, None, status).await
    }

    async fn beat(
        &self,
        caller: &Caller,
        path: &InstancePath,
        session: Option<&str>,
        status: CheckStatus,
    ) -> Result<Beat, Problem> {
        caller.require(Role::Service, &path.service.namespace)?;
        self.metrics.heartbeats.inc();
        let known = self.known(path, session).filter(|known| known.in_session);
        if let Some(alive) = known.and_then(|known| known.alive).filter(|alive| alive.status == status) {
            match self.mirror.store().renew(alive.lease).await {
                Err(Error::LeaseGone) => {}
                renewed => return Ok(renewed.map(|()| Beat::Renewed)?),
            }
        }
        // Boxed, so that the usual heartbeat does not carry its size.
        Box::pin(self.revive(path, session, status)).await
    }

    fn known(&self, path: &InstancePath, session: Option<&str>) -> Option<Known> {
        self.catalog.state.read().slot(path).map(|slot| Known::new(&slot.record, slot.written, slot.alive, session))
    }

    /// What the store itself holds. A shared one may be ahead of this server's mirror.
    async fn known_for_sure(&self, path: &InstancePath, session: Option<&str>) -> Result<Option<Known>, Error> {
        let mirrored = self.known(path, session);
        if !self.mirror.store().is_shared() {
            return Ok(mirrored);
        }
        let Some(entry) = self.mirror.store().get(&path.record_key()).await? else { return Ok(None) };
        Ok(Some(Known::new(&entry.json()?, entry.modified, mirrored.and_then(|known| known.alive), session)))
    }

    async fn revive(&self, path: &InstancePath, session: Option<&str>, status: CheckStatus) -> Result<Beat, Problem> {
        for _ in 0..MOST_TRIES {
            let Some(known) = self.known_for_sure(path, session).await? else { return Ok(Beat::Unknown) };
            if !known.in_session {
                return Ok(Beat::Superseded);
            }
            let Some(ttl) = known.ttl else {
                let detail = format!("instance \"{}\" was registered with no TTL, so it takes no heartbeat", path.id);
                return Err(Problem::new(ProblemKind::Conflict, detail));
            };
            let lease = self.mirror.store().grant(ttl).await?.id;
            // The guard keeps a heartbeat in flight from outliving a deregistration.
            let guard = Guard::Modified(path.record_key(), known.written);
            let durability = if known.durable { Durability::BeforeReply } else { Durability::Soon };
            let txn = Txn { durability, ..Txn::new([guard], [Op::put_json(path.alive_key(), &status, Some(lease))]) };
            if let Outcome::Written(_) = self.mirror.commit(txn).await? {
                self.end_lease(known.alive.map(|alive| alive.lease)).await;
                return Ok(Beat::Renewed);
            }
            self.end_lease(Some(lease)).await;
            self.mirror.catch_up().await?;
        }
        Err(contended())
    }
}
