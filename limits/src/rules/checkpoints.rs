//! The owner's writes: quotas each second, and every count when it stops. Only pages that differ are written.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use floodwall_guard::fleet::Succession;
use floodwall_guard::rate::Usage;
use floodwall_guard::rule::{Kind, Rate};
use floodwall_store::{Error, Key, Op, Outcome, Txn};
use tokio::task::spawn_blocking;
use tokio::time::sleep;
use xxhash_rust::xxh3::xxh3_64;

use super::TICK;
use super::ownership::Owned;
use super::saved::{marker_key, page_key, put_marker};
use super::set::RuleSet;

const SAVE_EVERY: Duration = Duration::from_secs(1);
const KEYS_PER_PAGE: usize = 512;
/// The most that one transaction holds, and about the most that is written in a second.
const MOST_BYTES: usize = 1 << 20;

impl RuleSet {
    pub(super) async fn keep_saving(&self) -> ! {
        loop {
            sleep(TICK).await;
            let Some(owned) = self.owned_now() else { continue };
            let ops = self.next_writes(&owned).await;
            let (mut batches, mut written) = (batches(ops).peekable(), 0);
            while let Some(batch) = batches.peek() {
                match self.write(&owned, batch.clone()).await {
                    Ok(true) => written += batches.next().iter().flatten().map(size).sum::<usize>(),
                    Ok(false) => break,
                    Err(cause) => {
                        tracing::debug!(%cause, "cannot save the quotas");
                        sleep(SAVE_EVERY).await;
                    }
                }
                if written > MOST_BYTES / 2 || (written > 0 && batches.peek().is_none()) {
                    written = 0;
                    sleep(SAVE_EVERY - TICK).await;
                }
            }
        }
    }

    pub(super) async fn hand_over(&self, owned: &Owned) -> Result<(), Error> {
        let mut ops = self.changed_pages(owned, |_| true, true).await;
        ops.push(put_marker(&self.namespace, true));
        for batch in batches(ops) {
            if !self.write(owned, batch).await? {
                break;
            }
        }
        Ok(())
    }

    async fn next_writes(&self, owned: &Owned) -> Vec<Op> {
        let mut ops = self.changed_pages(owned, Rate::is_quota, false).await;
        if self.counted().is_empty() {
            ops.extend([Op::Delete(marker_key(&self.namespace)), self.subject.disown()]);
        } else if self.context.saved.succession(&self.namespace) != Succession::Takeover {
            ops.insert(0, put_marker(&self.namespace, false));
        }
        ops
    }

    /// The writes that leave pages for just the rules that `are_saved`. Unless `all`, untouched rules are skipped.
    async fn changed_pages(&self, owned: &Owned, are_saved: fn(&Rate) -> bool, all: bool) -> Vec<Op> {
        let (rules, namespace, pool) = (self.counted(), self.namespace.clone(), Arc::clone(&owned.pool));
        let stored = self.context.saved.pages(&namespace);
        let is_saved = move |kind: &Kind| matches!(kind, Kind::Rate(rate) if are_saved(rate));
        if stored.is_empty() && !rules.values().any(|rule| is_saved(rule.kind())) {
            return Vec::new();
        }
        let comparing = spawn_blocking(move || {
            let (mut wanted, mut untouched) = (BTreeMap::new(), HashSet::new());
            for (name, rule) in rules.iter().filter(|(_, rule)| is_saved(rule.kind())) {
                if !pool.take_touched(name) && !all {
                    untouched.insert(name);
                    continue;
                }
                let count = rule.kind().counting().map_or(1, |counting| counting.max_keys().div_ceil(KEYS_PER_PAGE));
                let pages = paginate(pool.usage(name), count as u64);
                wanted.extend(pages.map(|(page, json)| (page_key(&namespace, name, page), json)));
            }
            let gone = stored.iter().filter(|(key, page)| !wanted.contains_key(key) && !untouched.contains(&page.rule));
            let mut ops: Vec<_> = gone.map(|(key, _)| Op::Delete(Key::clone(key))).collect();
            wanted.retain(|key, json| stored.get(key).is_none_or(|page| page.json != *json));
            ops.extend(wanted.into_iter().map(|(key, value)| Op::Put { key, value, lease: None }));
            ops
        });
        comparing.await.expect("comparing pages does not panic")
    }

    /// Whether this server still was the owner.
    async fn write(&self, owned: &Owned, ops: Vec<Op>) -> Result<bool, Error> {
        let outcome = self.context.around.mirror.commit(Txn::new([owned.tenure.fence()], ops)).await?;
        Ok(!matches!(outcome, Outcome::Refused(_)))
    }
}

fn paginate(usage: Vec<Usage>, count: u64) -> impl Iterator<Item = (u64, Bytes)> {
    let mut pages = BTreeMap::<_, Vec<_>>::new();
    for usage in usage {
        pages.entry(usage.key.as_ref().map_or(0, |key| xxh3_64(key.as_bytes()) % count)).or_default().push(usage);
    }
    pages.into_iter().map(|(number, mut page)| {
        page.sort_by(|a, b| a.key.cmp(&b.key));
        loop {
            let json = serde_json::to_vec(&page).expect("usage serialises without error");
            // Only keys that were picked to collide can fill a page, and they must not stop the others being saved.
            if json.len() <= MOST_BYTES {
                return (number, json.into());
            }
            page.truncate(page.len() / 2);
        }
    })
}

fn size(op: &Op) -> usize {
    op.key().as_str().len() + if let Op::Put { value, .. } = op { value.len() } else { 0 }
}

fn batches(ops: Vec<Op>) -> impl Iterator<Item = Vec<Op>> {
    let mut ops = ops.into_iter().peekable();
    std::iter::from_fn(move || {
        let mut batch = vec![ops.next()?];
        let mut bytes = size(&batch[0]);
        while let Some(op) = ops.next_if(|op| batch.len() < Txn::MAX_PARTS && bytes + size(op) <= MOST_BYTES) {
            bytes += size(&op);
            batch.push(op);
        }
        Some(batch)
    })
}
