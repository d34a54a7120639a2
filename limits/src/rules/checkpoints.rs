//! The owner's writes: what has changed of the quotas each second, and every count when it stops.

use std::sync::Arc;
use std::time::Duration;

use floodwall_guard::fleet::Succession;
use floodwall_guard::rule::Kind;
use floodwall_model::{Namespace, Problem, ProblemKind};
use floodwall_quotas::Write;
use floodwall_store::{Guard, Op, Outcome, Txn};
use tokio::task::spawn_blocking;
use tokio::time::sleep;

use super::log::{Log, Save};
use super::ownership::Owned;
use super::saved::{marker_key, put_marker, segment_key};
use super::set::RuleSet;

const SAVE_EVERY: Duration = Duration::from_secs(1);
/// The most that one transaction holds, and about the most that is written in a second.
const MOST_BYTES: usize = 1 << 20;

/// The writes to make, and why any rule's are left out.
type Planned = (Vec<Op>, Result<(), Problem>);

#[derive(Clone, Copy, PartialEq)]
enum Saving {
    /// Of the quotas. Unless `all`, only used keys are compared.
    Regular { all: bool },
    /// Of every rate rule, as the owner stops.
    Last,
}

impl RuleSet {
    pub(super) async fn keep_saving(&self) -> ! {
        // A save that fails has taken the pool's changes, so the next one compares every count.
        let mut has_failed = false;
        loop {
            let Some(owned) = self.owned_now() else {
                self.ticked.notified().await;
                continue;
            };
            let (ops, admitted) = self.next_writes(&owned, std::mem::take(&mut has_failed)).await;
            if ops.is_empty() && admitted.is_ok() {
                drop(owned);
                self.ticked.notified().await;
                continue;
            }
            let saved = self.write(&owned, ops, SAVE_EVERY).await.and(admitted);
            has_failed = saved.inspect_err(|cause| tracing::debug!(%cause, "cannot save the quotas")).is_err();
            sleep(SAVE_EVERY).await;
        }
    }

    pub(super) async fn hand_over(&self, owned: &Owned) -> Result<(), Problem> {
        let save_all = async || {
            let (mut ops, admitted) = self.changed_counts(owned, Saving::Last).await;
            ops.extend(admitted.is_ok().then(|| put_marker(&self.namespace, true)));
            self.write(owned, ops, Duration::ZERO).await.and(admitted)
        };
        match save_all().await {
            // The last regular save may have been under way.
            Err(cause) if cause.kind == ProblemKind::Outdated => save_all().await,
            saved => saved,
        }
    }

    async fn next_writes(&self, owned: &Owned, all: bool) -> Planned {
        let (mut ops, admitted) = self.changed_counts(owned, Saving::Regular { all }).await;
        if self.counted().is_empty() {
            ops.extend([Op::Delete(marker_key(&self.namespace)), self.subject.disown()]);
        } else if self.context.saved.succession(&self.namespace) != Succession::Takeover {
            ops.insert(0, put_marker(&self.namespace, false));
        }
        (ops, admitted)
    }

    /// The writes that leave logs for just the rules that are saved.
    async fn changed_counts(&self, owned: &Owned, saving: Saving) -> Planned {
        let (is_last, all) = (saving == Saving::Last, saving != Saving::Regular { all: false });
        let (rules, namespace, pool) = (self.counted(), self.namespace.clone(), Arc::clone(&owned.pool));
        let (mut logs, now) = (self.context.saved.logs(&namespace), self.context.unix_millis());
        let is_saved = move |kind: &Kind| matches!(kind, Kind::Rate(rate) if is_last || rate.is_quota());
        if logs.is_empty() && !rules.values().any(|rule| is_saved(rule.kind())) {
            return (Vec::new(), Ok(()));
        }
        let planning = spawn_blocking(move || {
            let mut saves = Vec::new();
            for (name, _) in rules.iter().filter(|(_, rule)| is_saved(rule.kind())) {
                let (changes, log) = (pool.take_changes(name, all), logs.remove(name).unwrap_or_default());
                let save = log.lock().plan(changes, now);
                saves.push(writes_of(&namespace, name, &log.lock(), save));
            }
            for (name, log) in &logs {
                let log = log.lock();
                saves.push(writes_of(&namespace, name, &log, log.plan_removal()));
            }
            saves
        });
        let (mut ops, mut admissions, mut admitted) = (Vec::new(), Vec::new(), Ok(()));
        for (of_rule, write) in planning.await.expect("planning a save does not panic") {
            let quotas = &self.context.around.storage_quotas;
            // Refusing the last save would free limited keys. It is no larger than what memory holds.
            let write = if is_last { Write { removes: write.adds, ..write } } else { write };
            match (write.adds > 0).then(|| quotas.admit(&self.namespace, write)).transpose() {
                Ok(admission) => {
                    admissions.extend(admission);
                    ops.extend(of_rule);
                }
                Err(refusal) => admitted = Err(refusal),
            }
        }
        (ops, admitted)
    }

    /// Writes `ops` in order, with a `pause` after each half of [`MOST_BYTES`].
    async fn write(&self, owned: &Owned, ops: Vec<Op>, pause: Duration) -> Result<(), Problem> {
        let (mirror, marker, mut written) = (&self.context.around.mirror, marker_key(&self.namespace), 0);
        for batch in batches(ops) {
            if written > MOST_BYTES / 2 && !pause.is_zero() {
                written = 0;
                sleep(pause).await;
            }
            written += batch.iter().map(size).sum::<usize>();
            // A segment builds on those before it, so one whose write had no answer must not be written over.
            let segments = batch.iter().filter(|op| matches!(op, Op::Put { key, .. } if *key != marker));
            let guards: Vec<_> =
                segments.map(|op| Guard::absent(op.key().clone())).chain([owned.tenure.fence()]).collect();
            if let Outcome::Refused(_) = mirror.commit(Txn::new(guards, batch)).await? {
                mirror.catch_up().await?;
                return Err(Problem::new(ProblemKind::Outdated, "the saved counts, or their owner, have changed"));
            }
        }
        Ok(())
    }
}

fn writes_of(namespace: &Namespace, rule: &str, log: &Log, save: Save) -> (Vec<Op>, Write) {
    let (key, removes) = (|id| segment_key(namespace, rule, id), log.bytes_freed_by(&save) as u64);
    let Save { puts, deletes } = save;
    let mut ops =
        Vec::from_iter(puts.into_iter().map(|(id, it)| Op::Put { key: key(id), value: it.into(), lease: None }));
    let adds = ops.iter().map(|op| size(op) as u64).sum();
    ops.extend(deletes.into_iter().map(|id| Op::Delete(key(id))));
    // Urgent, so that a namespace which is full of other things still keeps its limits through a crash.
    (ops, Write { adds, removes, is_urgent: true, may_overdraw: false })
}

fn size(op: &Op) -> usize {
    op.key().as_str().len() + if let Op::Put { value, .. } = op { value.len() } else { 0 }
}

/// Each leaves one guard for the owner's fence.
fn batches(ops: Vec<Op>) -> impl Iterator<Item = Vec<Op>> {
    let mut ops = ops.into_iter().peekable();
    std::iter::from_fn(move || {
        let mut batch = vec![ops.next()?];
        let mut bytes = size(&batch[0]);
        while let Some(op) = ops.next_if(|op| batch.len() < Txn::MAX_PARTS - 1 && bytes + size(op) <= MOST_BYTES) {
            bytes += size(&op);
            batch.push(op);
        }
        Some(batch)
    })
}
