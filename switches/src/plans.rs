//! Plans: named sets of switches and rules that are applied, and undone, in one transaction.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use floodwall_access::{Caller, Reason, Role};
use floodwall_model::{DocumentName, Problem, Revision, json};
use futures_util::future::try_join_all;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::batch::MOST_PER_TRANSACTION;
use crate::content::{check_description, checked_rule, checked_switch, within};
use crate::document::Pending;
use crate::edits::{check_writable, deadline, keeping_description};
use crate::version::VersionId;
use crate::{Action, Address, Content, Document, Documents, Kind, Switch, WriteOptions};

/// What to set. A null in place of a switch or a rule deletes it.
#[derive(Clone, Debug, Default, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Plan {
    /// What it is for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    /// Switches by name. Each keeps the description and owner that the plan leaves out.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schema(value_type = BTreeMap<String, Switch>)]
    pub switches: BTreeMap<DocumentName, Option<Switch>>,
    /// Rules by name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schema(value_type = BTreeMap<String, floodwall_guard::Rule>)]
    pub rules: BTreeMap<DocumentName, Option<Value>>,
}

impl Plan {
    pub(crate) fn checked(fields: Value) -> Result<Self, Problem> {
        let plan: Self = json::read(fields, "body")?;
        check_description("description", plan.description.as_deref())?;
        let count = plan.switches.len() + plan.rules.len();
        if !(1..=MOST_PER_TRANSACTION).contains(&count) {
            let reason = format!("has {count} switches and rules, and must have from 1 to {MOST_PER_TRANSACTION}");
            return Err(Problem::invalid("body", reason));
        }
        for (name, switch) in &plan.switches {
            switch.clone().map(checked_switch).transpose().map_err(|problem| within(Kind::Switch, name, problem))?;
        }
        for (name, rule) in &plan.rules {
            rule.as_ref().map(checked_rule).transpose().map_err(|problem| within(Kind::Rule, name, problem))?;
        }
        Ok(plan)
    }

    fn content_for(&self, target: &Document) -> Result<Option<Content>, Problem> {
        let Address { kind, name, .. } = &target.address;
        match kind {
            Kind::Switch => self.switches[name].as_ref().map(|switch| keeping_description(switch, target)).transpose(),
            _ => self.rules[name].as_ref().map(|rule| checked_rule(rule).map(|rule| Content::json(&rule))).transpose(),
        }
    }
}

/// A plan in force, with what its undoing needs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Applied {
    pub(crate) at: DateTime<Utc>,
    pub(crate) until: Option<DateTime<Utc>>,
    replaced: Vec<Replaced>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Replaced {
    target: Target,
    from: VersionId,
    to: VersionId,
    /// The edit that `from` stood for, which may be another plan's.
    #[serde(default)]
    edit: Option<VersionId>,
}

impl Replaced {
    /// Whether `document` has had only temporary changes since, and none of them is a rollout under way.
    fn can_go_back(&self, document: &Document) -> bool {
        let is_kept = self.from == VersionId::NONE || document.kept.iter().any(|kept| kept.id == self.from);
        document.head.last_edit() == self.to && is_kept && check_writable(document).is_ok()
    }
}

/// A document that a plan sets.
#[derive(Clone, Debug, Serialize, Deserialize, utoipa::ToSchema)]
#[schema(as = PlanTarget)]
pub struct Target {
    /// Its kind.
    pub kind: Kind,
    /// Its name.
    pub name: DocumentName,
}

/// What applying or undoing a plan did.
#[derive(Debug, Default, Serialize, Deserialize, utoipa::ToSchema)]
pub struct PlanOutcome {
    /// The one revision at which it all happened.
    pub revision: Revision,
    /// The documents that were written.
    pub changed: Vec<Target>,
    /// The documents that an undo left as they are, since they were changed after the plan was applied.
    pub left: Vec<Target>,
}

fn finished((outcome, written): (PlanOutcome, Vec<Document>)) -> PlanOutcome {
    PlanOutcome { revision: written.last().map(Document::changed).unwrap_or_default(), ..outcome }
}

impl Documents {
    /// Applies the plan at `address`. With `revert_after` it is undone by itself.
    pub async fn apply_plan(
        &self,
        caller: &Caller,
        address: &Address,
        WriteOptions { expect, reason, revert_after, rollout }: &WriteOptions,
    ) -> Result<PlanOutcome, Problem> {
        let applying = self.commit(caller, address, reason.as_ref(), |batch, stored| {
            if rollout.is_some() {
                return Err(Problem::invalid("rollout_percent", "a plan cannot be staged"));
            }
            expect.check(stored)?;
            let plan: Plan = stored.live.content.as_ref().ok_or_else(|| address.not_found())?.parse()?;
            if stored.pending().is_some() {
                return Err(address.conflict("is applied already, or is itself a timed change"));
            }
            let until = revert_after.map(|after| deadline("revert_after", batch.now, after)).transpose()?;
            let switches = plan.switches.keys().map(|name| (Kind::Switch, name));
            let mut replaced = Vec::new();
            for (kind, name) in switches.chain(plan.rules.keys().map(|name| (Kind::Rule, name))) {
                let before = self.current(&Address::new(&address.namespace, kind, name));
                check_writable(&before)?;
                let step = batch.write(&before, Action::Apply, plan.content_for(&before)?).detail(address.to_string());
                let target = Target { kind, name: name.clone() };
                let (from, edit) = (before.head.settled(), Some(before.head.last_edit()));
                replaced.push(Replaced { target, from, to: step.head.version, edit });
            }
            let changed = replaced.iter().map(|replaced| replaced.target.clone()).collect();
            let applied = Applied { at: batch.now, until, replaced };
            batch.amend(stored, Action::Apply).then(Pending::Applied(applied));
            Ok(PlanOutcome { changed, ..PlanOutcome::default() })
        });
        applying.await.map(finished)
    }

    /// Puts back what the plan replaced, but never undoes a later edit.
    pub async fn undo_plan(
        &self,
        caller: &Caller,
        address: &Address,
        reason: Option<&Reason>,
    ) -> Result<PlanOutcome, Problem> {
        caller.require(Role::Operator, &address.namespace)?;
        self.catch_up().await?;
        self.undo(caller, &self.current(address), reason).await
    }

    pub(crate) async fn undo(
        &self,
        caller: &Caller,
        plan: &Document,
        reason: Option<&Reason>,
    ) -> Result<PlanOutcome, Problem> {
        let (address, not_applied) = (&plan.address, || plan.address.conflict("is not applied"));
        let Some(Pending::Applied(Applied { replaced, .. })) = plan.pending() else {
            return Err(if plan.exists() { not_applied() } else { address.not_found() });
        };
        let current = |Target { kind, name }: &Target| self.current(&Address::new(&address.namespace, *kind, name));
        let mut reads = Vec::new();
        for replaced in replaced {
            let document = current(&replaced.target);
            reads.push(async move {
                if replaced.can_go_back(&document) {
                    self.read_content(&document.address, replaced.from).await.map(Some)
                } else {
                    Ok(None)
                }
            });
        }
        let earlier = try_join_all(reads).await?;
        let undoing = self.commit(caller, address, reason, |batch, stored| {
            if stored.changed != plan.changed {
                return Err(not_applied());
            }
            let mut outcome = PlanOutcome::default();
            for (replaced, content) in replaced.iter().zip(&earlier) {
                let before = current(&replaced.target);
                let Some(content) = content.as_ref().filter(|_| replaced.can_go_back(&before)) else {
                    outcome.left.push(replaced.target.clone());
                    continue;
                };
                let step = match before.pending() {
                    // The timed change runs its course, and then goes back to before the plan.
                    Some(Pending::Revert { at, .. }) => {
                        batch.amend(&before, Action::Undo).then(Pending::Revert { at: *at, to: replaced.from })
                    }
                    _ => batch.write(&before, Action::Undo, content.clone()),
                };
                step.detail(address.to_string()).head.edit = replaced.edit;
                outcome.changed.push(replaced.target.clone());
            }
            batch.amend(stored, Action::Undo).detail(format!(
                "{} put back, {} left",
                outcome.changed.len(),
                outcome.left.len()
            ));
            Ok(outcome)
        });
        undoing.await.map(finished)
    }
}
