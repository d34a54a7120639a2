//! Staged rollouts. An audience only grows, and both endings write a new version, so no client goes back.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use floodwall_access::{Caller, Reason};
use floodwall_model::documents::Buckets;
use floodwall_model::{ClientInfo, Name, Problem, ProblemKind, Revision};
use serde::{Deserialize, Serialize};

use crate::batch::{Batch, Step};
use crate::content::shortened;
use crate::document::Pending;
use crate::sessions::{Calls, Witness};
use crate::{Action, Address, ClientProof, Content, Document, Documents, Expect, Kind, Percent, Version};

/// Fewer calls than this on either side say nothing about an error ratio.
const FEWEST_CALLS: u64 = 20;

/// Who gets a staged version, and when it is withdrawn. A client must match all that is given.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Rollout {
    /// This share of clients, chosen by their IDs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub percent: Option<Percent>,
    /// Clients that have all these labels.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<Name, Name>,
    /// Aborts when one of those clients rejects the version.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub abort_on_rejection: bool,
    /// Aborts when their error ratio is this much above the other clients', such as 0.05.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub abort_on_errors: Option<f64>,
}

pub(crate) fn has_labels(client: &ClientInfo, labels: &BTreeMap<Name, Name>) -> bool {
    labels.iter().all(|(key, value)| client.labels.get(key) == Some(value))
}

impl Rollout {
    /// Reads labels as people type them: `zone=a,tier=canary`.
    pub fn parse_labels(text: &str) -> Result<BTreeMap<Name, Name>, Problem> {
        let name = |text: &str| Name::in_field("rollout_labels", text.trim());
        let label = |pair: &str| match pair.split_once('=') {
            Some((key, value)) => Ok((name(key)?, name(value)?)),
            None => Err(Problem::invalid("rollout_labels", format!("{pair:?} is not of the form KEY=VALUE"))),
        };
        text.split(',').map(label).collect()
    }

    pub(crate) fn includes(&self, name: &str, client: &ClientInfo) -> bool {
        has_labels(client, &self.labels)
            && self.percent.is_none_or(|percent| Buckets::of(name).place(client.id.as_bytes()) < percent.buckets())
    }

    fn check(&self) -> Result<(), Problem> {
        if self.percent.is_none() && self.labels.is_empty() {
            Err(Problem::invalid("rollout_percent", "a rollout needs a percentage, labels or both"))
        } else if self.labels.len() > ClientInfo::MAX_LABELS {
            Err(Problem::invalid("rollout_labels", format!("there may be at most {}", ClientInfo::MAX_LABELS)))
        } else if self.abort_on_errors.is_some_and(|margin| !(margin > 0.0 && margin < 1.0)) {
            Err(Problem::invalid("abort_on_errors", "must lie between 0 and 1, such as 0.05"))
        } else {
            Ok(())
        }
    }

    /// Why its clients' errors end the rollout, if they do.
    fn fault(&self, clients: &[(ClientProof, Witness)]) -> Option<String> {
        let (mut staged, mut others) = (Calls::default(), Calls::default());
        for (proof, witness) in clients.iter().filter(|(_, witness)| witness.is_trusted) {
            if proof.staged { &mut staged } else { &mut others }.add(witness.calls);
        }
        let ratio = |calls: Calls| (calls.total >= FEWEST_CALLS).then(|| calls.failed as f64 / calls.total as f64);
        let (margin, staged, others) = (self.abort_on_errors?, ratio(staged)?, ratio(others)?);
        (staged > others + margin).then(|| {
            format!("{:.1}% of its clients' calls failed, and {:.1}% of the others'", staged * 100.0, others * 100.0)
        })
    }
}

impl fmt::Display for Rollout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "for {}% of clients", self.percent.unwrap_or(Percent::ALL))?;
        let mut joint = " with ";
        self.labels
            .iter()
            .try_for_each(|(key, value)| write!(f, "{}{key}={value}", std::mem::replace(&mut joint, ", ")))
    }
}

pub(crate) fn under_way(document: &Document) -> Result<(&Rollout, &Version), Problem> {
    match (document.pending(), &document.staged) {
        (Some(Pending::Rollout { rollout, .. }), Some(staged)) => Ok((rollout, staged)),
        _ => Err(document.address.conflict("has no rollout under way; its history shows how the last one ended")),
    }
}

/// The rollout under way, if its staged version is the one that the caller has seen.
fn as_expected(document: &Document, expect: Expect) -> Result<(&Rollout, &Version), Problem> {
    let (rollout, staged) = under_way(document)?;
    match expect {
        Expect::Revision(seen) if seen != staged.revision => {
            let (address, staged) = (&document.address, staged.revision);
            let detail = format!("{address} has revision {staged} staged, not {seen}; look at that one first");
            Err(Problem::new(ProblemKind::Outdated, detail))
        }
        _ => Ok((rollout, staged)),
    }
}

/// Refuses to stage a version over a timed change or another staged one.
pub(crate) fn check_at_rest(document: &Document) -> Result<(), Problem> {
    let busy = |_| Err(document.address.conflict("has a timed change, a rollout or a drill under way; end that first"));
    document.pending().map_or(Ok(()), busy)
}

impl Batch<'_> {
    pub(crate) fn stage(
        &mut self,
        before: &Arc<Document>,
        content: Option<Content>,
        rollout: &Rollout,
    ) -> Result<&mut Step, Problem> {
        if before.address.kind == Kind::Plan {
            return Err(Problem::invalid("rollout_percent", "a plan cannot be staged"));
        }
        rollout.check()?;
        check_at_rest(before)?;
        let pending = Pending::Rollout { live: before.live.id, rollout: rollout.clone() };
        Ok(self.write(before, Action::Stage, content).then(pending).detail(rollout.to_string()))
    }

    fn end_rollout(&mut self, before: &Arc<Document>, action: Action, staged: Expect) -> Result<(), Problem> {
        let (_, staged) = as_expected(before, staged)?;
        let winner = if action == Action::Promote { staged } else { &before.live };
        self.write(before, action, winner.content.clone()).detail(format!("revision {}", staged.revision));
        Ok(())
    }
}

impl Documents {
    /// Gives the staged version to a larger share of clients. Those that have it keep it.
    pub async fn widen(
        &self,
        caller: &Caller,
        address: &Address,
        percent: Percent,
        staged: Expect,
        reason: Option<&Reason>,
    ) -> Result<Document, Problem> {
        self.commit_one(caller, address, reason, |batch, before| {
            let (rollout, _) = as_expected(before, staged)?;
            let current = rollout.percent.unwrap_or(Percent::ALL);
            if percent < current {
                return Err(Problem::invalid(
                    "percent",
                    format!("is below the present {current}; abort the rollout instead"),
                ));
            }
            let rollout = Rollout { percent: Some(percent), ..rollout.clone() };
            batch
                .amend(before, Action::Widen)
                .detail(rollout.to_string())
                .then(Pending::Rollout { live: before.live.id, rollout });
            Ok(())
        })
        .await
    }

    /// Makes the staged version live for all.
    pub async fn promote(
        &self,
        caller: &Caller,
        address: &Address,
        staged: Expect,
        reason: Option<&Reason>,
    ) -> Result<Document, Problem> {
        self.commit_one(caller, address, reason, |batch, before| batch.end_rollout(before, Action::Promote, staged))
            .await
    }

    /// Withdraws the staged version.
    pub async fn abort(
        &self,
        caller: &Caller,
        address: &Address,
        staged: Expect,
        reason: Option<&Reason>,
    ) -> Result<Document, Problem> {
        self.commit_one(caller, address, reason, |batch, before| batch.end_rollout(before, Action::Abort, staged)).await
    }

    /// Aborts the rollout that `document` shows if its clients' calls fail too often.
    pub(crate) async fn judge_rollout(&self, document: &Document) -> Result<(), Problem> {
        let (rollout, staged) = under_way(document)?;
        let Some(fault) = rollout.fault(&self.question_clients(document).await.0) else { return Ok(()) };
        self.abort_for(&document.address, staged.revision, &fault).await
    }

    /// Withdraws revision `staged` because of `fault`, if it is still staged.
    pub(crate) async fn abort_for(&self, address: &Address, staged: Revision, fault: &str) -> Result<(), Problem> {
        let detail = shortened(format!("revision {staged}: {fault}"));
        let aborting = |batch: &mut Batch<'_>, before: &Arc<Document>| {
            if as_expected(before, Expect::Revision(staged)).is_ok() {
                batch.write(before, Action::Abort, before.live.content.clone()).detail(&*detail);
            }
            Ok(())
        };
        let ((), written) = self.commit(&Caller::system(), address, None, aborting).await?;
        self.metrics.aborts.inc_by(written.len() as u64);
        Ok(())
    }
}
