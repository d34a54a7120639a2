//! The owner's writes: what has changed of the quotas each second, and every count when it stops.

use std::sync::Arc;
use std::time::Duration;

use floodwall_guard::fleet::Succession;
use floodwall_guard::rule::{Kind, Rate};
use floodwall_model::{Problem, ProblemKind};
use floodwall_store::{Guard, Op, Outcome, Txn};
use tokio::task::spawn_blocking;
use tokio::time::sleep;

use super::log::Save;
use super::ownership::Owned;
use super::saved::{marker_key, put_marker, segment_key};
use super::set::RuleSet;

const SAVE_EVERY: Duration = Duration::from_secs(1);
/// The most that one transaction holds, and about the most that is written in a second.
const MOST_BYTES: usize = 1 << 20;

impl RuleSet {
    pub(super) async fn keep_saving(&self) -> ! {
        // A save that fails has taken the pool's changes, so the next one compares every count.
        let mut has_failed = false;
        loop {
            let Some(owned) = self.owned_now() else {
                self.ticked.notified().await;
                continue;
            };
            let ops = self.next_writes(&owned, std::mem::take(&mut has_failed)).await;
            if ops.is_empty() {
                drop(owned);
                self.ticked.notified().await;
                continue;
            }
            let saved = self.write(&owned, ops, SAVE_EVERY).await;
            has_failed = saved.inspect_err(|cause| tracing::debug!(%cause, "cannot save the quotas")).is_err();
            sleep(SAVE_EVERY).await;
        }
    }

    pub(super) async fn hand_over(&self, owned: &Owned) -> Result<(), Problem> {
        let save_all = async || {
            let mut ops = self.changed_counts(owned, |_| true, true).await;
            ops.push(put_marker(&self.namespace, true));
            self.write(owned, ops, Duration::ZERO).await
        };
        match save_all().await {
            // The last regular save may have been under way.
            Err(cause) if cause.kind == ProblemKind::Outdated => save_all().await,
            saved => saved,
        }
    }

    async fn next_writes(&self, owned: &Owned, all: bool) -> Vec<Op> {
        let mut ops = self.changed_counts(owned, Rate::is_quota, all).await;
        if self.counted().is_empty() {
            ops.extend([Op::Delete(marker_key(&self.namespace)), self.subject.disown()]);
        } else if self.context.saved.succession(&self.namespace) != Succession::Takeover {
            ops.insert(0, put_marker(&self.namespace, false));
        }
        ops
    }

    /// The writes that leave logs for just the rules that `are_saved`. Unless `all`, only used keys are compared.
    async fn changed_counts(&self, owned: &Owned, are_saved: fn(&Rate) -> bool, all: bool) -> Vec<Op> {
        let (rules, namespace, pool) = (self.counted(), self.namespace.clone(), Arc::clone(&owned.pool));
        let (mut logs, now) = (self.context.saved.logs(&namespace), self.context.unix_millis());
        let is_saved = move |kind: &Kind| matches!(kind, Kind::Rate(rate) if are_saved(rate));
        if logs.is_empty() && !rules.values().any(|rule| is_saved(rule.kind())) {
            return Vec::new();
        }
        let planning = spawn_blocking(move || {
            let mut ops = Vec::new();
            let mut add = |rule: &str, Save { puts, deletes }| {
                let key = |id| segment_key(&namespace, rule, id);
                ops.extend(puts.into_iter().map(|(id, value)| Op::Put {
                    key: key(id),
                    value: value.into(),
                    lease: None,
                }));
                ops.extend(deletes.into_iter().map(|id| Op::Delete(key(id))));
            };
            for (name, _) in rules.iter().filter(|(_, rule)| is_saved(rule.kind())) {
                let changes = pool.take_changes(name, all);
                add(name, logs.remove(name).unwrap_or_default().lock().plan(changes, now));
            }
            logs.iter().for_each(|(name, log)| add(name, log.lock().plan_removal()));
            ops
        });
        planning.await.expect("planning a save does not panic")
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
