//! Sessions, which keep a process from disturbing the one that has taken over its instance's ID.

use compact_str::{CompactString, format_compact};
use floodwall_model::{Problem, ProblemKind, Revision};
use floodwall_store::{Guard, Outcome, Txn};

use crate::room::{MOST_TRIES, contended};
use crate::stored::Record;
use crate::{InstancePath, Registry};

/// What came of a write that may replace only certain sessions.
#[derive(Debug)]
pub enum Claim<T> {
    /// It was made.
    Granted(T),
    /// Nothing was written, since this other session has the ID.
    HeldBy(CompactString),
}

impl<T> Claim<T> {
    pub(crate) fn or_problem(self, path: &InstancePath) -> Result<T, Problem> {
        match self {
            Self::Granted(granted) => Ok(granted),
            Self::HeldBy(_) => Err(superseded(path)),
        }
    }
}

pub(crate) fn new_session() -> CompactString {
    format_compact!("{:016x}", fastrand::u64(..))
}

pub(crate) fn superseded(path: &InstancePath) -> Problem {
    let detail = format!("instance \"{}\" has registered anew since that session", path.id);
    Problem::new(ProblemKind::Conflict, detail).in_field("session")
}

impl Registry {
    /// Commits `txn`, unless `sessions` are given and the instance is registered under none of them. Gives the
    /// revision that shows it, or nothing if a guard of its own has failed.
    pub(crate) async fn commit_over(
        &self,
        path: &InstancePath,
        sessions: Option<&[&str]>,
        txn: Txn,
    ) -> Result<Claim<Option<Revision>>, Problem> {
        let outcome = match sessions {
            None => self.mirror.commit(txn).await?,
            Some(sessions) => match Box::pin(self.commit_in_session(path, sessions, txn)).await? {
                Claim::Granted(outcome) => outcome,
                Claim::HeldBy(holder) => return Ok(Claim::HeldBy(holder)),
            },
        };
        Ok(Claim::Granted(match outcome {
            Outcome::Written(revision) => Some(revision),
            Outcome::Refused(_) => None,
            Outcome::Unchanged => {
                if self.mirror.store().is_shared() {
                    self.mirror.catch_up().await?;
                }
                Some(self.mirror.revision())
            }
        }))
    }

    async fn commit_in_session(
        &self,
        path: &InstancePath,
        sessions: &[&str],
        txn: Txn,
    ) -> Result<Claim<Outcome>, Problem> {
        let (key, gives_way) = (path.record_key(), |record: &Record| sessions.contains(&record.session.as_str()));
        let mut expected = {
            let state = self.catalog.state.read();
            state.slot(path).filter(|slot| gives_way(&slot.record)).map_or(Revision::ZERO, |slot| slot.written)
        };
        for _ in 0..MOST_TRIES {
            let mut guarded = Txn { otherwise: vec![key.clone()], ..txn.clone() };
            guarded.guards.push(Guard::Modified(key.clone(), expected));
            let outcome = self.mirror.commit(guarded).await?;
            let Outcome::Refused(found) = &outcome else { return Ok(Claim::Granted(outcome)) };
            let found = found.iter().flatten().next();
            let written = found.map_or(Revision::ZERO, |entry| entry.modified);
            if let Some(record) = found.map(|entry| entry.json::<Record>()).transpose()?
                && !gives_way(&record)
            {
                return Ok(Claim::HeldBy(record.session));
            } else if std::mem::replace(&mut expected, written) == written {
                return Ok(Claim::Granted(outcome));
            }
        }
        Err(contended())
    }
}
