//! The one way in which documents change: heads, versions and audit entries in one guarded transaction.

use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, Utc};
use floodwall_access::{Act, Caller, Reason, Role};
use floodwall_model::{Problem, ProblemKind, Revision, clock};
use floodwall_quotas::Write;
use floodwall_store::{Guard, Op, Outcome, Txn};
use tokio::sync::{Mutex, MutexGuard};
use tokio::time::timeout;
use xxhash_rust::xxh3::xxh3_64;

use crate::document::{BYTES_PER_DOCUMENT, Head, Pending};
use crate::shelves::State;
use crate::version::{Note, VersionId};
use crate::{Action, Address, Content, Document, Documents, Kind, Version, keys};

/// Each takes three of a transaction's writes. The rest are for a plan's own head, and for trimming.
pub(crate) const MOST_PER_TRANSACTION: usize = 40;
pub(crate) const KEPT_VERSIONS: usize = 50;
const MOST_NAMESPACES: usize = 10_000;
pub(crate) const MOST_OF_A_KIND: usize = 100_000;
const MOST_BYTES_IN_A_NAMESPACE: usize = 128 << 20;
const MOST_TRIES: usize = 50;
const TURN_WITHIN: Duration = Duration::from_secs(10);

/// Queues this server's writes to one document, which would otherwise keep failing each other's guards.
pub(crate) struct Turns(Box<[Mutex<()>]>);

impl Default for Turns {
    fn default() -> Self {
        Self((0..2048).map(|_| Mutex::new(())).collect())
    }
}

impl Turns {
    async fn take(&self, address: &Address) -> Result<MutexGuard<'_, ()>, Problem> {
        let turn = &self.0[xxh3_64(address.name.as_bytes()) as usize % self.0.len()];
        timeout(TURN_WITHIN, turn.lock()).await.map_err(|_| contended(address))
    }
}

fn contended(address: &Address) -> Problem {
    Problem::new(ProblemKind::Unavailable, format!("other writes to {address} keep this one waiting; try again"))
}

/// A change to one document.
pub(crate) struct Step {
    before: Arc<Document>,
    pub(crate) head: Head,
    action: Action,
    detail: Option<String>,
    /// Present if `head` points to a new version that is no deletion.
    content: Option<Content>,
    /// Whether all earlier versions go.
    pub(crate) purges: bool,
    trimmed: Vec<VersionId>,
}

impl Step {
    /// Says what is under way after this step.
    pub(crate) fn then(&mut self, pending: Pending) -> &mut Self {
        if !matches!(pending, Pending::Applied(_)) {
            self.head.edit = Some(self.before.head.last_edit());
        }
        self.head.pending = Some(pending.into());
        self
    }

    pub(crate) fn detail(&mut self, detail: impl Into<String>) -> &mut Self {
        self.detail = Some(detail.into());
        self
    }

    fn adds_version(&self) -> bool {
        self.head.version != self.before.head.version
    }

    fn act(&self, reason: Option<&Reason>) -> Act {
        let Address { namespace, kind, name } = &self.before.address;
        let summary = self.content.as_ref().and_then(|content| content.summary(*kind));
        let detail = summary.into_iter().chain(self.detail.clone()).reduce(|all, more| format!("{all} ({more})"));
        Act { detail, reason: reason.cloned(), ..Act::new(format!("{kind}.{}", self.action), Some(namespace), name) }
    }

    /// The versions past the history's length, but for those that a revert or an undo may need.
    fn surplus(&self) -> impl Iterator<Item = VersionId> {
        let (kept, needed) = (&self.before.kept, [self.head.settled(), self.before.head.settled()]);
        let length = if self.purges { 1 } else { KEPT_VERSIONS };
        let count = (kept.len() + usize::from(self.adds_version())).saturating_sub(length);
        kept[..count].iter().map(|kept| kept.id).filter(move |id| self.purges || !needed.contains(id))
    }
}

/// Changes that happen together.
pub(crate) struct Batch<'a> {
    pub(crate) now: DateTime<Utc>,
    caller: &'a Caller,
    reason: Option<&'a Reason>,
    steps: Vec<Step>,
}

impl Batch<'_> {
    /// Adds a version, which ends whatever was under way. No content means a deletion.
    pub(crate) fn write(&mut self, before: &Arc<Document>, action: Action, content: Option<Content>) -> &mut Step {
        let version = before.head.version.next(self.now);
        let step = self.amend(before, action);
        (step.head.version, step.content) = (version, content);
        step
    }

    /// Changes only what is under way.
    pub(crate) fn amend(&mut self, before: &Arc<Document>, action: Action) -> &mut Step {
        let puts_back = matches!(action, Action::Revert | Action::Abort | Action::DrillEnd);
        let head = Head { edit: puts_back.then(|| before.head.last_edit()), pending: None, ..before.head.clone() };
        self.steps.push_mut(Step {
            before: before.clone(),
            head,
            action,
            detail: None,
            content: None,
            purges: false,
            trimmed: Vec::new(),
        })
    }

    fn note(&self, step: &Step) -> Note {
        Note {
            action: step.action,
            time: self.now,
            actor: self.caller.name().clone(),
            reason: self.reason.cloned(),
            detail: step.detail.clone(),
            deleted: step.content.is_none(),
            format: step.content.as_ref().and_then(|content| content.format),
        }
    }

    fn transaction(&mut self) -> Txn {
        let mut room = Txn::MAX_PARTS.saturating_sub(3 * self.steps.len());
        for step in &mut self.steps {
            step.trimmed = step.surplus().take(room).collect();
            room -= step.trimmed.len();
        }
        let mut txn = Txn { may_share_revision: true, ..Txn::default() };
        for step in &self.steps {
            let (address, head) = (&step.before.address, keys::head(&step.before.address));
            if step.adds_version() {
                let value = Version::pack(&self.note(step), step.content.as_ref().map_or(&[], |content| &content.body));
                txn.ops.push(Op::Put { key: keys::version(address, step.head.version), value, lease: None });
            }
            txn.ops.extend(step.trimmed.iter().map(|id| Op::Delete(keys::version(address, *id))));
            txn.guards.push(Guard::Modified(head.clone(), step.before.changed));
            txn.ops.push(Op::put_json(head, &step.head, None));
        }
        txn
    }

    /// What `txn` asks of the quota. Nothing, if it only deletes, or ends what was admitted before.
    fn demand(&self, txn: &Txn) -> Option<Write> {
        let asks = |step: &Step| match step.action {
            Action::Put | Action::Stage | Action::Rollback | Action::Drill | Action::Apply => true,
            Action::Delete => !step.before.exists() && !step.purges,
            Action::Revert | Action::Widen | Action::Promote | Action::Abort | Action::DrillEnd | Action::Undo => false,
        };
        let first = self.steps.first().filter(|_| self.steps.iter().any(asks))?;
        let is_one_change = self.steps.len() == 1 || first.action == Action::Apply;
        let is_urgent = is_one_change && first.before.address.kind != Kind::Config;
        let mut write = Write { adds: 0, removes: 0, is_urgent, may_overdraw: is_urgent };
        let mut versions = txn.ops.iter().filter_map(|op| match op {
            Op::Put { key, value, .. } if key.as_str().starts_with(keys::VERSIONS) => Some(value.len()),
            _ => None,
        });
        for Step { before, head, action, trimmed, .. } in self.steps.iter().filter(|step| step.adds_version()) {
            let added = before.address.bytes_of_version(versions.next()?);
            write.removes += trimmed.iter().map(|id| before.bytes_of(*id)).sum::<u64>() + before.bytes_to_end();
            write.adds += added + head.bytes_to_end(|id| if id == head.version { added } else { before.bytes_of(id) });
            // The plan's undo writes this again, unasked.
            write.adds += if *action == Action::Apply { before.bytes_of(before.head.settled()) } else { 0 };
            write.adds += if before.kept.is_empty() { BYTES_PER_DOCUMENT } else { 0 };
        }
        Some(write)
    }

    /// The documents as this batch left them. The shelves may show later changes by now.
    fn written(&self, revision: Revision) -> Vec<Document> {
        let after = |step: &Step| {
            let Address { kind, name, .. } = &step.before.address;
            let body = step.content.as_ref().map(|content| content.body.clone()).unwrap_or_default();
            let version = Version::noted(*kind, name, step.head.version, revision, &self.note(step), body);
            let added = step.adds_version().then_some(version).into_iter().collect();
            step.before.after(revision, step.head.clone(), added, &step.trimmed)
        };
        self.steps.iter().map(after).collect()
    }

    /// Only what people add is refused, so that a full namespace never holds up a toggle or a revert.
    fn check_room(&self, state: &State) -> Result<(), Problem> {
        let full = |limit: String| Err(Problem::new(ProblemKind::Exhausted, format!("{limit}; delete some")));
        let (mut documents, mut bytes) = (0, 0);
        for step in self.steps.iter().filter(|step| matches!(step.action, Action::Put | Action::Stage)) {
            let (Some(content), Address { namespace, kind, .. }) = (&step.content, &step.before.address) else {
                continue;
            };
            let (shelf, is_new) = (state.shelf(namespace), !step.before.exists());
            let growth = content.body.len().saturating_sub(step.before.size());
            (documents, bytes) = (documents + usize::from(is_new), bytes + growth);
            if state.shelves.len() >= MOST_NAMESPACES && !state.shelves.contains_key(namespace) {
                return full(format!("there may be documents in {MOST_NAMESPACES} namespaces"));
            } else if is_new && shelf.row(*kind).existing + documents > MOST_OF_A_KIND {
                return full(format!("a namespace may have {MOST_OF_A_KIND} {}", kind.plural()));
            } else if (is_new || growth > 1024) && shelf.bytes + bytes > MOST_BYTES_IN_A_NAMESPACE {
                return full(format!("a namespace may hold {} MiB of documents", MOST_BYTES_IN_A_NAMESPACE >> 20));
            }
        }
        Ok(())
    }
}

impl Documents {
    /// Refuses plain writes of `drafts`, which may take several transactions, unless all of them fit the quota.
    pub(crate) async fn check_quota(
        &self,
        caller: &Caller,
        drafts: &[(Address, Content)],
        reason: Option<&Reason>,
    ) -> Result<(), Problem> {
        // A single one may be urgent, and is judged as it is written.
        let [(Address { namespace, .. }, _), _, ..] = drafts else { return Ok(()) };
        let mut whole = Write::adding(0);
        for (address, content) in drafts {
            let mut batch = Batch { now: clock::now(), caller, reason, steps: Vec::new() };
            batch.write(&self.current(address), Action::Put, Some(content.clone()));
            let txn = batch.transaction();
            if let Some(Write { adds, removes, .. }) = batch.demand(&txn) {
                (whole.adds, whole.removes) = (whole.adds + adds, whole.removes + removes);
            }
            tokio::task::coop::consume_budget().await;
        }
        self.quotas.check(namespace, whole)
    }

    /// Commits what `decide` makes of the document at `address`, and asks it again if another write came between.
    /// Returns its answer, and the documents that it changed, in order.
    pub(crate) async fn commit<T>(
        &self,
        caller: &Caller,
        address: &Address,
        reason: Option<&Reason>,
        decide: impl Fn(&mut Batch<'_>, &Arc<Document>) -> Result<T, Problem>,
    ) -> Result<(T, Vec<Document>), Problem> {
        caller.require(Role::Operator, &address.namespace)?;
        let _turn = self.turns.take(address).await?;
        let mut may_lag = self.mirror.store().is_shared();
        for _ in 0..MOST_TRIES {
            let mut batch = Batch { now: clock::now(), caller, reason, steps: Vec::new() };
            let decided = decide(&mut batch, &self.current(address));
            match decided.and_then(|answer| batch.check_room(&self.shelves.state.read()).map(|()| answer)) {
                Ok(answer) if !batch.steps.is_empty() => {
                    let acts: Vec<_> = batch.steps.iter().map(|step| step.act(reason)).collect();
                    let txn = batch.transaction();
                    let admit = |write| self.quotas.admit(&address.namespace, write);
                    let _admission = batch.demand(&txn).map(admit).transpose()?;
                    if let Outcome::Written(revision) = self.audit.commit(caller, acts, txn).await? {
                        batch.steps.iter().for_each(|step| self.metrics.count_change(step.before.address.kind));
                        return Ok((answer, batch.written(revision)));
                    }
                }
                // No guard checks a refusal, so it counts only once this server has caught up.
                _ if may_lag => {}
                unwritten => return unwritten.map(|answer| (answer, Vec::new())),
            }
            Box::pin(self.mirror.catch_up()).await?;
            may_lag = false;
        }
        Err(contended(address))
    }

    /// [`Self::commit`] for a `decide` that changes that one document, or fails.
    pub(crate) async fn commit_one(
        &self,
        caller: &Caller,
        address: &Address,
        reason: Option<&Reason>,
        decide: impl Fn(&mut Batch<'_>, &Arc<Document>) -> Result<(), Problem>,
    ) -> Result<Document, Problem> {
        let ((), mut written) = self.commit(caller, address, reason, decide).await?;
        Ok(written.pop().expect("the decision adds a step unless it fails"))
    }
}
