//! Which server owns what.
//!
//! A subject gets an owner when one is first needed: a key that lives and dies with that server's lease. So
//! nothing moves when a server joins, and only the subjects of one that leaves are given out again.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use floodwall_model::{NodeName, Problem, ProblemKind, Revision};
use floodwall_store::{Durability, Entry, Guard, Health, Key, LeaseId, Op, Outcome, Txn};
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use serde::{Deserialize, Serialize};

use super::{Member, Servers};

pub(super) const OWNERS: &str = "fleet/owners";

/// Something that one server at a time looks after, such as a fleet-wide rule.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Subject(String);

impl Subject {
    /// The subject called `name` among those of one `kind` in a namespace.
    pub fn new(kind: &'static str, namespace: &str, name: &str) -> Self {
        Self(Key::new(kind).join(namespace).join(name).to_string())
    }

    /// The write that leaves it without an owner, for when it no longer exists.
    pub fn disown(&self) -> Op {
        Op::Delete(self.key())
    }

    pub(super) fn of(key: &Key) -> Option<Self> {
        key.below(OWNERS).map(|[name]| Self(name.into_owned()))
    }

    fn key(&self) -> Key {
        Key::new(OWNERS).join(&self.0)
    }
}

/// This server's right to act as the owner of one subject.
#[derive(Clone, Debug)]
pub struct Tenure {
    /// Rises with each change of owner. What was kept in memory during another term is out of date.
    pub term: Revision,
    /// No other server becomes the owner before this time. Each renewal of the lease moves it on.
    pub until: Instant,
    key: Arc<Key>,
}

impl Tenure {
    /// The guard to put on each write that only the owner may make. It fails once the term is over, even
    /// if this server was paused and has not noticed.
    pub fn fence(&self) -> Guard {
        Guard::Modified(Key::clone(&self.key), self.term)
    }
}

/// A stored choice of owner, which is the server that holds `lease`.
pub(super) struct Claim {
    key: Arc<Key>,
    lease: Option<LeaseId>,
    term: Revision,
}

impl From<&Entry> for Claim {
    fn from(entry: &Entry) -> Self {
        Self { key: Arc::new(entry.key.clone()), lease: entry.lease, term: entry.modified }
    }
}

/// The choices under way, so that a crowd of callers costs the store one write.
pub(super) type Appointments = HashMap<Subject, Shared<BoxFuture<'static, Result<(), Problem>>>>;

impl Servers {
    /// This server's tenure, if it owns `subject` and its lease is sure to be running still.
    pub fn tenure(&self, subject: &Subject) -> Option<Tenure> {
        let place = self.place.read().filter(|place| Instant::now() < place.until)?;
        let roster = self.roster.read();
        let claim = roster.claims.get(subject).filter(|claim| claim.lease == Some(place.lease))?;
        Some(Tenure { term: claim.term, until: place.until, key: claim.key.clone() })
    }

    /// The server that owns `subject`, if one does.
    pub fn owner(&self, subject: &Subject) -> Option<NodeName> {
        self.owning_member(subject).map(|(_, member)| member.record.node.clone())
    }

    /// Whether the store has this server as the owner of `subject`, even if its lease is late.
    pub fn is_owner(&self, subject: &Subject) -> bool {
        self.owning_member(subject).is_some_and(|(_, member)| self.admits(&member.record.secret))
    }

    pub(crate) fn owning_member(&self, subject: &Subject) -> Option<(Revision, Arc<Member>)> {
        let roster = self.roster.read();
        let claim = roster.claims.get(subject)?;
        Some((claim.term, roster.members.values().find(|member| member.lease == claim.lease)?.clone()))
    }

    /// Gives `subject` an owner unless it has one. The choice goes on if the caller stops waiting. Each
    /// subject takes a key, so check first that it exists.
    pub async fn appoint(self: &Arc<Self>, subject: &Subject) -> Result<(), Problem> {
        if self.owning_member(subject).is_some() {
            return Ok(());
        }
        let start = || {
            let (servers, subject) = (self.clone(), subject.clone());
            let choosing = tokio::spawn(async move {
                let outcome = servers.choose_owner(&subject).await;
                servers.appointments.lock().remove(&subject);
                outcome
            });
            choosing.map(|ended| ended.unwrap_or_else(|cause| Err(no_owner(cause)))).boxed().shared()
        };
        let choosing = self.appointments.lock().entry(subject.clone()).or_insert_with(start).clone();
        choosing.await
    }

    async fn choose_owner(&self, subject: &Subject) -> Result<(), Problem> {
        if self.mirror.health() == Health::Stale {
            return Err(no_owner("this server cannot reach its store"));
        }
        let txn = {
            let roster = self.roster.read();
            let claim = roster.claims.get(subject);
            if claim.is_some_and(|claim| roster.members.values().any(|member| member.lease == claim.lease)) {
                return Ok(());
            }
            // At random, since counts would send all of a dead server's subjects to one heir.
            let (key, heir) = fastrand::choice(&roster.members).ok_or_else(|| no_owner("no server has joined"))?;
            // A claim can outlast its server's key: after a crash, the embedded store restarts every lease.
            let vacant = Guard::Modified(subject.key(), claim.map_or(Revision::ZERO, |claim| claim.term));
            let put = Op::Put { key: subject.key(), value: Bytes::new(), lease: heir.lease };
            let guards = [vacant, Guard::Modified(key.clone(), heir.joined)];
            Txn { otherwise: vec![subject.key()], durability: Durability::Soon, ..Txn::new(guards, [put]) }
        };
        if let Outcome::Refused(mut found) = self.mirror.commit(txn).await? {
            let rival = found.pop().flatten().ok_or_else(|| no_owner("the chosen server has left"))?;
            self.mirror.reach(rival.modified).await?;
        }
        Ok(())
    }
}

pub(crate) fn no_owner(cause: impl std::fmt::Display) -> Problem {
    Problem::new(ProblemKind::Unavailable, format!("the owning server is out of reach ({cause}); try again"))
}
