//! Registering and deregistering.

use std::time::Duration;

use compact_str::{CompactString, format_compact};
use floodwall_access::{Caller, Role};
use floodwall_model::{Name, Namespace, Problem, ProblemKind, Revision};
use floodwall_store::{Durability, Error, Guard, Lease, LeaseId, Op, Outcome, Txn};
use serde::{Serialize, Serializer};

use crate::room::{MOST_TRIES, contended};
use crate::state::{Alias, Alive, State};
use crate::stored::Record;
use crate::{CheckStatus, DurableRegistration, InstancePath, Registration, Registry, Verdict};

const MOST_INSTANCES: usize = 1_000_000;
const MOST_PER_SERVICE: usize = 200_000;
const MOST_PROBED: usize = 50_000;
/// A deregistration spares itself the revoking of a lease this short.
const LEFT_TO_RUN_OUT: Duration = Duration::from_secs(60);

/// The answer to a registration.
#[derive(Debug, Serialize, utoipa::ToSchema)]
pub struct Registered {
    /// The TTL granted, which may be above the one asked for.
    #[serde(serialize_with = "in_one_unit")]
    #[schema(value_type = String, example = "10s")]
    pub ttl: Option<Duration>,
    /// Tells this registration from later ones of the same ID.
    #[schema(value_type = String)]
    pub session: CompactString,
    /// From this revision on, the instance is listed.
    pub revision: Revision,
}

/// Scripts time their heartbeats by it, and few can parse `1m 30s` or `1day`.
fn in_one_unit<S: Serializer>(ttl: &Option<Duration>, output: S) -> Result<S::Ok, S::Error> {
    match ttl {
        Some(ttl) if ttl.subsec_millis() == 0 => output.collect_str(&format_args!("{}s", ttl.as_secs())),
        Some(ttl) => output.collect_str(&format_args!("{}ms", ttl.as_millis())),
        None => output.serialize_none(),
    }
}

/// What a registration finds in its place.
#[derive(Default)]
struct Earlier {
    alive: Option<Alive>,
    same_ttl: bool,
    same_session: bool,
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
        for (adds, count, most, what) in [
            (slot.is_none(), state.indexes.instances, MOST_INSTANCES, "instances"),
            (slot.is_none(), in_service, MOST_PER_SERVICE, "instances of one service"),
            (adds_probe, state.indexes.probed.len(), MOST_PROBED, "instances with a health check"),
        ] {
            if adds && count >= most {
                return Err(Problem::new(ProblemKind::Exhausted, format!("the registry holds at most {most} {what}")));
            }
        }
        Ok(slot.map_or_else(Self::default, |slot| Self {
            alive: slot.alive,
            same_ttl: slot.record.ttl_ms == record.ttl_ms,
            same_session: slot.record.session == record.session,
            has_verdict: slot.verdict.is_some(),
            same_probe: (&slot.record.address, &slot.record.probe) == (&record.address, &record.probe),
        }))
    }
}

fn new_session() -> CompactString {
    format_compact!("{:016x}", fastrand::u64(..))
}

pub(crate) fn superseded(path: &InstancePath) -> Problem {
    let detail = format!("instance \"{}\" has registered anew since that session", path.id);
    Problem::new(ProblemKind::Conflict, detail).in_field("session")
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
        self.store(path, record, None, session).await
    }

    /// Adds an instance whose client will never register it again. It is on disk before this returns, and
    /// replaces any durable registration of its ID in the namespace, whatever the service.
    pub async fn register_durably(
        &self,
        caller: &Caller,
        path: &InstancePath,
        DurableRegistration { instance, durable, status }: DurableRegistration,
    ) -> Result<Registered, Problem> {
        caller.require(Role::Service, &path.service.namespace)?;
        let registered = self.store(path, instance.into_record(new_session(), Some(durable))?, status, None).await?;
        // The mirror now shows all that came before, so of two racing registrations only the earlier goes.
        let replaced: Vec<_> = {
            let state = self.catalog.state.read();
            let namesakes = state.indexes.named(&path.service.namespace, Alias::Id, &path.id).iter();
            let written = namesakes.filter_map(|other| Some((other.clone(), state.slot(other)?.written)));
            written.filter(|(_, written)| *written < registered.revision).collect()
        };
        for (other, written) in replaced {
            self.mirror.commit(Txn::new([Guard::Modified(other.record_key(), written)], removal(&other))).await?;
        }
        Ok(registered)
    }

    async fn store(
        &self,
        path: &InstancePath,
        mut record: Record,
        status: Option<CheckStatus>,
        session: Option<&str>,
    ) -> Result<Registered, Problem> {
        let earlier = Earlier::of(&self.catalog.state.read(), path, &record)?;
        // A registration that is about to be refused must not renew its successor's lease.
        let kept = earlier.alive.filter(|_| earlier.same_ttl && (session.is_none() || earlier.same_session));
        let starts_as = match record.durable {
            None => Some(CheckStatus::Passing),
            Some(_) => status.or(kept.map(|alive| alive.status)),
        };
        let mut ops = Vec::with_capacity(2);
        let mut lease = None;
        if let Some((ttl, starts_as)) = record.ttl().zip(starts_as) {
            let granted = self.lease_of(ttl, kept.map(|alive| alive.lease)).await?;
            record.set_ttl(granted.ttl);
            lease = Some(granted.id);
            ops.push(Op::put_json(path.alive_key(), &starts_as, lease));
        } else {
            ops.push(Op::Delete(path.alive_key()));
        }
        // The record goes first, since the mirror drops what it hears of an unknown instance.
        ops.insert(0, Op::put_json(path.record_key(), &record, None));
        match status.filter(|_| record.probe.is_some()) {
            Some(status) => ops.push(Op::put_json(path.verdict_key(), &Verdict { status, note: None }, None)),
            // A verdict on the earlier address may be on its way to the mirror.
            None if !earlier.same_probe && (earlier.has_verdict || record.probe.is_some()) => {
                ops.push(Op::Delete(path.verdict_key()));
            }
            None => {}
        }
        let durability = if record.durable.is_some() { Durability::BeforeReply } else { Durability::Soon };
        let committed = self.commit_as(path, session, Txn { durability, ..Txn::new([], ops) }).await;
        let old_lease = earlier.alive.map(|alive| alive.lease);
        let unused = match &committed {
            Ok(_) => old_lease,
            Err(refusal) if refusal.kind == ProblemKind::Conflict => lease,
            // It may have been written.
            Err(_) => None,
        };
        self.end_lease(unused.filter(|_| old_lease != lease)).await;
        let revision = committed?;
        self.metrics.registrations.inc();
        Ok(Registered { ttl: record.ttl(), session: record.session, revision })
    }

    /// Renews `earlier` if it lives, so that registering over and over piles up no leases.
    async fn lease_of(&self, ttl: Duration, earlier: Option<LeaseId>) -> Result<Lease, Error> {
        if let Some(id) = earlier {
            match self.mirror.store().renew(id).await {
                Err(Error::LeaseGone) => {}
                renewed => return renewed.map(|()| Lease { id, ttl }),
            }
        }
        self.mirror.store().grant(ttl).await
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
        let revision = self.commit_as(path, session, Txn::new([], removal(path))).await?;
        self.end_lease(long_lease.map(|alive| alive.lease)).await;
        Ok(revision)
    }

    /// Commits `txn`, unless a session is given and the instance is registered under another.
    async fn commit_as(&self, path: &InstancePath, session: Option<&str>, txn: Txn) -> Result<Revision, Problem> {
        let outcome = match session {
            None => self.mirror.commit(txn).await?,
            Some(session) => Box::pin(self.commit_in_session(path, session, txn)).await?,
        };
        if let Outcome::Written(revision) = outcome {
            return Ok(revision);
        }
        if self.mirror.store().is_shared() {
            self.mirror.catch_up().await?;
        }
        Ok(self.mirror.revision())
    }

    async fn commit_in_session(&self, path: &InstancePath, session: &str, txn: Txn) -> Result<Outcome, Problem> {
        let key = path.record_key();
        let mut expected = {
            let state = self.catalog.state.read();
            state.slot(path).filter(|slot| slot.record.session == session).map_or(Revision::ZERO, |slot| slot.written)
        };
        for _ in 0..MOST_TRIES {
            let guards = vec![Guard::Modified(key.clone(), expected)];
            let found = match self.mirror.commit(Txn { guards, otherwise: vec![key.clone()], ..txn.clone() }).await? {
                Outcome::Refused(found) => found.into_iter().flatten().next(),
                outcome => return Ok(outcome),
            };
            expected = match found {
                Some(entry) if entry.json::<Record>()?.session != session => return Err(superseded(path)),
                Some(entry) => entry.modified,
                None => Revision::ZERO,
            };
        }
        Err(contended())
    }

    /// The durable registration that has `id`, whatever its service.
    pub async fn find_instance(
        &self,
        caller: &Caller,
        namespace: &Namespace,
        id: &str,
    ) -> Result<Option<InstancePath>, Problem> {
        self.find(caller, namespace, Alias::Id, id).await
    }

    /// The durable registration whose [`crate::Durable::check_id`] is `id`; of several, the latest.
    pub async fn find_check(
        &self,
        caller: &Caller,
        namespace: &Namespace,
        id: &str,
    ) -> Result<Option<InstancePath>, Problem> {
        self.find(caller, namespace, Alias::CheckId, id).await
    }

    async fn find(
        &self,
        caller: &Caller,
        namespace: &Namespace,
        alias: Alias,
        name: &str,
    ) -> Result<Option<InstancePath>, Problem> {
        // A miss may cost a write, which is more than a viewer may cause.
        caller.require(Role::Service, namespace)?;
        self.look_for(|state| {
            let named = state.indexes.named(namespace, alias, name).iter();
            named.max_by_key(|path| state.slot(path).map(|slot| slot.written)).cloned()
        })
        .await
    }
}
