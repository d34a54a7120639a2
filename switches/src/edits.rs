//! Writing one document: at once, for a time, or for some clients first.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use chrono::{DateTime, Utc};
use floodwall_access::{Caller, Reason, Role};
use floodwall_model::{Problem, ProblemKind, Revision};

use crate::batch::{Batch, Step};
use crate::document::Pending;
use crate::{Action, Address, Content, Document, Documents, Format, Kind, Rollout, Switch};

const LONGEST_TIMER: Duration = Duration::from_secs(365 * 24 * 3600);

/// What a write takes the document to be.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Expect {
    /// Anything.
    #[default]
    Anything,
    /// It exists.
    Present,
    /// It is at this revision. Zero means that it does not exist.
    Revision(Revision),
}

impl Expect {
    /// It does not exist.
    pub const ABSENT: Self = Self::Revision(Revision::ZERO);

    pub(crate) fn check(self, document: &Document) -> Result<(), Problem> {
        let (address, revision) = (&document.address, document.live.revision);
        let detail = match (self, document.exists()) {
            (Self::Anything, _) | (Self::Present, true) | (Self::ABSENT, false) => return Ok(()),
            (Self::Revision(expected), _) if expected == revision => return Ok(()),
            (Self::ABSENT, true) => format!("{address} exists already, at revision {revision}"),
            (Self::Revision(expected), true) => {
                format!("{address} is at revision {revision}, not {expected}; read it again, and redo the edit")
            }
            (_, false) => format!("{address} does not exist, or no longer"),
        };
        Err(Problem::new(ProblemKind::Outdated, detail))
    }
}

/// How any write may be made.
#[derive(Clone, Debug, Default)]
pub struct WriteOptions {
    /// The write is refused unless this holds.
    pub expect: Expect,
    /// Why it is made.
    pub reason: Option<Reason>,
    /// Undoes it after this long, unless a later write comes first.
    pub revert_after: Option<Duration>,
    /// Stages it for some clients, in place of making it live.
    pub rollout: Option<Rollout>,
}

pub(crate) fn deadline(field: &str, now: DateTime<Utc>, after: Duration) -> Result<DateTime<Utc>, Problem> {
    if after.is_zero() || after > LONGEST_TIMER {
        return Err(Problem::invalid(field, "must be above zero, and at most 365 days"));
    }
    Ok(now + after)
}

/// Refuses to write over a rollout or a plan in force. A drill or a timed change gives way to any write.
pub(crate) fn check_writable(document: &Document) -> Result<(), Problem> {
    match document.pending() {
        Some(Pending::Rollout { .. }) => {
            Err(document.address.conflict("has a rollout under way; promote or abort it first"))
        }
        Some(Pending::Applied(_)) => Err(document.address.conflict("is applied; undo it first")),
        _ => Ok(()),
    }
}

/// `switch`, with the description and owner that it leaves out taken from `current`.
pub(crate) fn keeping_description(switch: &Switch, current: &Document) -> Result<Content, Problem> {
    let old: Switch = current.live.content.as_ref().map(Content::parse).transpose()?.unwrap_or_default();
    let Switch { degraded, percent, description, owner } = switch.clone();
    Ok(Content::json(&Switch {
        degraded,
        percent,
        description: description.or(old.description),
        owner: owner.or(old.owner),
    }))
}

impl Batch<'_> {
    fn edit(
        &mut self,
        before: &Arc<Document>,
        action: Action,
        content: Option<Content>,
        options: &WriteOptions,
    ) -> Result<&mut Step, Problem> {
        options.expect.check(before)?;
        check_writable(before)?;
        match (&options.rollout, options.revert_after) {
            (None, None) => Ok(self.write(before, action, content)),
            (Some(rollout), None) => self.stage(before, content, rollout),
            (Some(_), Some(_)) => Err(Problem::invalid("revert_after", "cannot be combined with a rollout")),
            (None, Some(after)) => {
                // A second timed change goes back to before the first, which would otherwise stay for good.
                let revert =
                    Pending::Revert { at: deadline("revert_after", self.now, after)?, to: before.head.settled() };
                Ok(self
                    .write(before, action, content)
                    .then(revert)
                    .detail(format!("for {}", humantime::format_duration(after))))
            }
        }
    }
}

impl Documents {
    /// Writes a new version, even of the same body. A config keeps its format setting unless `format` is given.
    pub async fn put(
        &self,
        caller: &Caller,
        address: &Address,
        body: Bytes,
        format: Option<Format>,
        options: &WriteOptions,
    ) -> Result<Document, Problem> {
        caller.require(Role::Operator, &address.namespace)?;
        let setting =
            |document: &Document| format.or(document.live.content.as_ref().and_then(|content| content.format));
        let content = Content::check(address.kind, &address.name, body, setting(&self.current(address))).await?;
        self.commit_one(caller, address, options.reason.as_ref(), |batch, before| {
            let content = match setting(before) {
                same if same == content.format => content.clone(),
                changed => Content::checked(address.kind, &address.name, content.body.clone(), changed)?,
            };
            batch.edit(before, Action::Put, Some(content), options).map(drop)
        })
        .await
    }

    /// Writes a switch from its JSON, keeping the description and owner that it leaves out.
    pub async fn toggle(
        &self,
        caller: &Caller,
        address: &Address,
        body: Bytes,
        options: &WriteOptions,
    ) -> Result<Document, Problem> {
        caller.require(Role::Operator, &address.namespace)?;
        if address.kind != Kind::Switch {
            return Err(Problem::invalid("kind", "only a switch has a description to keep"));
        }
        let switch = Content::check(Kind::Switch, &address.name, body, None).await?.parse()?;
        self.commit_one(caller, address, options.reason.as_ref(), |batch, before| {
            batch.edit(before, Action::Put, Some(keeping_description(&switch, before)?), options).map(drop)
        })
        .await
    }

    /// Deletes a document. Its history stays, so that it can be rolled back.
    pub async fn delete(
        &self,
        caller: &Caller,
        address: &Address,
        options: &WriteOptions,
    ) -> Result<Document, Problem> {
        self.commit_one(caller, address, options.reason.as_ref(), |batch, before| {
            // Deleting again is how a timed deletion is made final.
            if !before.exists() && before.pending().is_none() && options.expect == Expect::Anything {
                return Err(address.not_found());
            }
            batch.edit(before, Action::Delete, None, options).map(drop)
        })
        .await
    }

    /// Deletes a document with all its history, also if it is deleted already. Only this deletion stays on record.
    pub async fn purge(&self, caller: &Caller, address: &Address, options: &WriteOptions) -> Result<Document, Problem> {
        self.commit_one(caller, address, options.reason.as_ref(), |batch, before| {
            if options.revert_after.is_some() || options.rollout.is_some() {
                return Err(Problem::invalid("purge", "leaves nothing to go back to, so it cannot be timed or staged"));
            } else if before.kept.is_empty() {
                return Err(address.not_found());
            }
            batch.edit(before, Action::Delete, None, options)?.detail("with its history").purges = true;
            Ok(())
        })
        .await
    }

    /// Writes what the document held at `revision` as a new version.
    pub async fn rollback(
        &self,
        caller: &Caller,
        address: &Address,
        revision: Revision,
        options: &WriteOptions,
    ) -> Result<Document, Problem> {
        caller.require(Role::Operator, &address.namespace)?;
        self.catch_up().await?;
        let (old, note) = self.read_revision(address, revision).await?;
        if note.action == Action::Drill {
            return Err(Problem::invalid(
                "revision",
                format!("{revision} was a drill; choose a version before or after it"),
            ));
        }
        self.commit_one(caller, address, options.reason.as_ref(), |batch, before| {
            batch
                .edit(before, Action::Rollback, old.content.clone(), options)?
                .detail(format!("to revision {revision}"));
            Ok(())
        })
        .await
    }

    /// Undoes the timed change that `due` shows, unless the document has changed since.
    pub(crate) async fn revert(&self, due: &Document) -> Result<(), Problem> {
        let content = self.read_content(&due.address, due.head.settled()).await?;
        let reverting = |batch: &mut Batch<'_>, before: &Arc<Document>| {
            if before.changed == due.changed {
                batch
                    .write(before, Action::Revert, content.clone())
                    .detail(format!("revision {} ran out", due.live.revision));
            }
            Ok(())
        };
        self.commit(&Caller::system(), &due.address, None, reverting).await.map(drop)
    }
}
