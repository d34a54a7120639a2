//! Registering and deregistering.
//!
//! A lease is revoked only after a write has taken the liveness key off it, and is kept by a new registration only
//! if that key is unchanged. So no revocation can end the liveness of a later registration.

use std::time::Duration;

use compact_str::CompactString;
use floodwall_access::{Caller, Role};
use floodwall_model::{Name, Problem, ProblemKind, Revision, share_of};
use floodwall_quotas::Write;
use floodwall_store::{Error, Guard, LeaseId, Op, Txn};

use crate::room::contended;
use crate::sessions::new_session;
use crate::state::{Alive, State};
use crate::stored::Record;
use crate::{CheckStatus, Claim, InstancePath, Registered, Registration, Registry, Verdict};

const MOST_INSTANCES: usize = 1_000_000;
const MOST_PER_SERVICE: usize = 200_000;
/// A namespace that is alone gets 50,000 of them.
const MOST_PROBED: usize = 62_500;
/// A deregistration spares itself the revoking of a lease this short.
const LEFT_TO_RUN_OUT: Duration = Duration::from_secs(60);

/// What a registration finds in its place.
#[derive(Default)]
struct Earlier {
    bytes: u64,
    alive: Option<Alive>,
    same_ttl: bool,
    session: CompactString,
    has_verdict: bool,
    /// Whether that verdict is about the same address and probe.
    same_probe: bool,
}

impl Earlier {
    fn of(state: &State, path: &InstancePath, record: &Record) -> Result<Self, Problem> {
        let service = state.service(&path.service);
        let slot = service.and_then(|service| service.slots.get(&path.id));
        let adds_probe = record.probe.is_some() && slot.is_none_or(|slot| slot.record.probe.is_none());
        let in_service = service.map_or(0, |service| service.slots.len());
        let probed = state.indexes.probed_in.of(&path.service.namespace) as usize;
        let most_probed = share_of(MOST_PROBED, probed, state.indexes.probed_in.total() as usize);
        for (adds, count, most, what) in [
            (slot.is_none(), state.indexes.instances, MOST_INSTANCES, "instances"),
            (slot.is_none(), in_service, MOST_PER_SERVICE, "instances of one service"),
            (adds_probe, probed, most_probed, "instances of this namespace with a health check"),
        ] {
            if adds && count >= most {
                return Err(Problem::new(ProblemKind::Exhausted, format!("the registry holds at most {most} {what}")));
            }
        }
        Ok(slot.map_or_else(Self::default, |slot| Self {
            bytes: slot.record.bytes(path),
            alive: slot.alive,
            same_ttl: slot.record.ttl_ms == record.ttl_ms,
            session: slot.record.session.clone(),
            has_verdict: slot.verdict.is_some(),
            same_probe: (&slot.record.address, &slot.record.probe) == (&record.address, &record.probe),
        }))
    }

    /// What registering `record` does to the verdict of the instance's probe.
    fn verdict(&self, path: &InstancePath, record: &Record, status: Option<CheckStatus>) -> Option<Op> {
        match status.filter(|_| record.probe.is_some()) {
            Some(status) => Some(Op::put_json(path.verdict_key(), &Verdict { status, note: None }, None)),
            // A verdict on the earlier address may be on its way to the mirror.
            None if !self.same_probe && (self.has_verdict || record.probe.is_some()) => {
                Some(Op::Delete(path.verdict_key()))
            }
            None => None,
        }
    }
}

/// The writes that remove an instance. Its settings stay.
pub(crate) fn removal(path: &InstancePath) -> [Op; 3] {
    [path.record_key(), path.alive_key(), path.verdict_key()].map(Op::Delete)
}

impl Registry {
    /// Adds an instance that stays up by heartbeats, or replaces the one of its ID. With a `session`, this
    /// updates or restores that registration, and is a conflict if another has taken the ID since.
    pub async fn register(
        &self,
        caller: &Caller,
        path: &InstancePath,
        registration: Registration,
        session: Option<&str>,
    ) -> Result<Registered, Problem> {
        caller.require(Role::Service, &path.service.namespace)?;
        session.map(|session| Name::in_field("session", session)).transpose()?;
        let record = registration.into_record(session.map_or_else(new_session, CompactString::from), None)?;
        self.store(path, record, None, session.as_ref().map(std::slice::from_ref)).await?.or_problem(path)
    }

    /// Registers under a `session` that the client has chosen, in place of no other but `replaced`. So a copy of the
    /// call that arrives late cannot displace a later process.
    pub async fn claim(
        &self,
        caller: &Caller,
        path: &InstancePath,
        registration: Registration,
        session: &str,
        replaced: Option<&str>,
    ) -> Result<Claim<Registered>, Problem> {
        caller.require(Role::Service, &path.service.namespace)?;
        Name::in_field("session", session)?;
        let record = registration.into_record(session.into(), None)?;
        // A first try needs no trip to the store to be turned down. If the mirror lags, the second try finds out.
        if replaced.is_none()
            && let Some(slot) = self.catalog.state.read().slot(path).filter(|slot| slot.record.session != session)
        {
            return Ok(Claim::HeldBy(slot.record.session.clone()));
        }
        self.store(path, record, None, Some(&[session, replaced.unwrap_or(session)])).await
    }

    /// With `sessions`, it replaces a registration of those only.
    pub(crate) async fn store(
        &self,
        path: &InstancePath,
        mut record: Record,
        status: Option<CheckStatus>,
        sessions: Option<&[&str]>,
    ) -> Result<Claim<Registered>, Problem> {
        let earlier = Earlier::of(&self.catalog.state.read(), path, &record)?;
        let write = Write { removes: earlier.bytes, ..Write::adding(record.bytes(path)) };
        let _admission = self.quotas.admit(&path.service.namespace, write)?;
        // A registration that is about to be refused must not renew its successor's lease.
        let may_replace = sessions.is_none_or(|sessions| sessions.contains(&earlier.session.as_str()));
        let mut kept = self.renewed(earlier.alive.filter(|_| earlier.same_ttl && may_replace)).await?;
        // Of durable namesakes, the one with the later revision stays.
        let may_share_revision = record.durable.is_none();
        loop {
            let starts_as = match record.durable {
                None => Some(CheckStatus::Passing),
                Some(_) => status.or(kept.map(|alive| alive.status)),
            };
            let mut granted = None;
            let liveness = match (record.ttl().zip(starts_as), kept) {
                (None, _) => Some(Op::Delete(path.alive_key())),
                (Some((_, status)), Some(kept)) => {
                    (status != kept.status).then(|| Op::put_json(path.alive_key(), &status, Some(kept.lease)))
                }
                (Some((ttl, status)), None) => {
                    let lease = self.mirror.store().grant(ttl).await?;
                    record.set_ttl(lease.ttl);
                    granted = Some(lease.id);
                    Some(Op::put_json(path.alive_key(), &status, granted))
                }
            };
            // The record goes first, since the mirror drops what it hears of an unknown instance.
            let mut ops = Vec::with_capacity(2);
            ops.push(Op::put_json(path.record_key(), &record, None));
            ops.extend(liveness.into_iter().chain(earlier.verdict(path, &record, status)));
            let guards = Vec::from_iter(kept.map(|kept| Guard::Modified(path.alive_key(), kept.written)));
            // On disk before the reply: its client would restore a lost one, but callers would drop it meanwhile.
            let txn = Txn { may_share_revision, ..Txn::new(guards, ops) };
            match self.commit_over(path, sessions, txn).await? {
                Claim::Granted(Some(revision)) => {
                    self.end_lease(earlier.alive.filter(|_| kept.is_none()).map(|alive| alive.lease)).await;
                    self.metrics.registrations.inc();
                    return Ok(Claim::Granted(Registered { ttl: record.ttl(), session: record.session, revision }));
                }
                // Whoever changed the liveness key may be about to revoke its lease.
                Claim::Granted(None) => _ = kept.take().ok_or_else(contended)?,
                Claim::HeldBy(holder) => {
                    self.end_lease(granted).await;
                    return Ok(Claim::HeldBy(holder));
                }
            }
        }
    }

    /// `alive`, if its lease could be renewed. Keeping it means that registering over and over piles up no leases.
    async fn renewed(&self, alive: Option<Alive>) -> Result<Option<Alive>, Error> {
        let Some(Alive { lease, .. }) = alive else { return Ok(None) };
        match self.mirror.store().renew(lease).await {
            Err(Error::LeaseGone) => Ok(None),
            renewed => renewed.map(|()| alive),
        }
    }

    pub(crate) async fn end_lease(&self, lease: Option<LeaseId>) {
        if let Some(lease) = lease
            && let Err(cause) = self.mirror.store().revoke(lease).await
        {
            tracing::debug!(%cause, "an unused lease is left to run out");
        }
    }

    /// Removes an instance at once; the eviction guard has no say. From the revision returned, it is gone.
    pub async fn deregister(
        &self,
        caller: &Caller,
        path: &InstancePath,
        session: Option<&str>,
    ) -> Result<Revision, Problem> {
        caller.require(Role::Service, &path.service.namespace)?;
        let long_lease = {
            let state = self.catalog.state.read();
            state.slot(path).filter(|slot| slot.record.ttl() > Some(LEFT_TO_RUN_OUT)).and_then(|slot| slot.alive)
        };
        let sessions = session.as_ref().map(std::slice::from_ref);
        let txn = Txn { may_share_revision: true, ..Txn::new([], removal(path)) };
        let revision = self.commit_over(path, sessions, txn).await?.or_problem(path)?;
        self.end_lease(long_lease.map(|alive| alive.lease)).await;
        revision.ok_or_else(contended)
    }
}
