//! What happens by itself. Deadlines are stored with their documents, so any server that leads can meet them.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, TimeDelta, Utc};
use floodwall_access::Caller;
use floodwall_fleet::Servers;
use floodwall_model::{Problem, clock};
use floodwall_store::{Guard, Op, Txn};
use futures_util::future::{join_all, join5};
use futures_util::{StreamExt, stream};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::document::Pending;
use crate::usage::SAVED_EVERY;
use crate::{Document, Documents, Kind, keys};

const MEET_DEADLINES_EVERY: Duration = Duration::from_millis(200);
const ABORT_REJECTED_EVERY: Duration = Duration::from_millis(200);
const JUDGE_ROLLOUTS_EVERY: Duration = Duration::from_secs(1);
const TAKE_STOCK_EVERY: Duration = Duration::from_secs(2);
const FORGET_EVERY: Duration = Duration::from_secs(600);
/// How long a deleted document's history and an unread switch's usage stay.
const REMEMBERED_FOR: TimeDelta = TimeDelta::days(30);
const MOST_DELETED_OF_A_KIND: usize = 10_000;
const DEADLINES_AT_ONCE: usize = 32;

async fn every<F: Future<Output = Result<(), Problem>>>(period: Duration, job: &str, run: impl Fn() -> F) {
    let mut was_failing = false;
    loop {
        sleep(period).await;
        let outcome = run().await;
        if let (Err(cause), false) = (&outcome, was_failing) {
            tracing::warn!(%cause, "cannot {job}; trying again");
        }
        was_failing = outcome.is_err();
    }
}

impl Documents {
    /// Reverts timed changes, ends drills, aborts failing rollouts and tidies up, until `stop`.
    pub async fn run(self: Arc<Self>, servers: Arc<Servers>, stop: CancellationToken) {
        // Each write is guarded by its document. Leading only saves the servers from racing each other.
        let leads = || servers.leadership().is_some();
        let jobs = join5(
            every(MEET_DEADLINES_EVERY, "undo a timed change", || self.meet_deadlines(leads(), clock::now())),
            every(ABORT_REJECTED_EVERY, "abort a rejected rollout", || self.abort_rejected()),
            every(JUDGE_ROLLOUTS_EVERY, "abort a rollout", || self.judge_rollouts(leads())),
            every(FORGET_EVERY, "drop old history", || self.forget(leads(), clock::now())),
            every(TAKE_STOCK_EVERY, "store the usage of switches", || {
                self.metrics.take_stock(&self.shelves.state.read());
                self.save_usage(SAVED_EVERY)
            }),
        );
        stop.run_until_cancelled(jobs).await;
        if let Err(cause) = self.abort_rejected().await {
            tracing::warn!(%cause, "cannot abort a rejected rollout");
        }
        if let Err(cause) = self.save_usage(TimeDelta::zero()).await {
            tracing::debug!(%cause, "cannot store the usage of switches");
        }
    }

    async fn meet_deadlines(&self, leads: bool, now: DateTime<Utc>) -> Result<(), Problem> {
        let due = self.all_pending(|document| leads && document.due().is_some_and(|due| due <= now));
        let ends: Vec<_> = due.iter().map(|document| self.end(document)).collect();
        stream::iter(ends).buffer_unordered(DEADLINES_AT_ONCE).collect::<Vec<_>>().await.into_iter().collect()
    }

    async fn end(&self, due: &Document) -> Result<(), Problem> {
        match due.pending() {
            Some(Pending::Revert { .. }) => self.revert(due).await,
            Some(Pending::Drill { .. }) => self.conclude_drill(&Caller::system(), due, None).await.map(drop),
            Some(Pending::Applied(_)) => self.undo(&Caller::system(), due, None).await.map(drop),
            Some(Pending::Rollout { .. }) | None => Ok(()),
        }
    }

    async fn judge_rollouts(&self, leads: bool) -> Result<(), Problem> {
        let watched = self.all_pending(|document| {
            leads && matches!(document.pending(), Some(Pending::Rollout { rollout, .. }) if rollout.abort_on_errors.is_some())
        });
        join_all(watched.iter().map(|document| self.judge_rollout(document))).await.into_iter().collect()
    }

    async fn forget(&self, leads: bool, now: DateTime<Utc>) -> Result<(), Problem> {
        let oldest = now - REMEMBERED_FOR;
        // Sooner than the store does, so that this server does not write back what the leader has dropped.
        self.sightings.forget_before(oldest + TimeDelta::days(1));
        if !leads {
            return Ok(());
        }
        let (mut unread, mut long_gone) = (Vec::new(), Vec::new());
        for (namespace, shelf) in &self.shelves.state.read().shelves {
            let old = shelf.usage.iter().filter(|(_, usage)| usage.last_read < oldest);
            unread.extend(old.map(|(name, _)| Op::Delete(keys::usage(namespace, name))));
            for kind in Kind::ALL {
                let all = shelf.row(kind).documents.values();
                let mut deleted: Vec<_> =
                    all.filter(|document| !document.exists() && document.pending().is_none()).collect();
                deleted.sort_by_key(|document| Reverse(document.live.time));
                let recent = deleted.partition_point(|document| document.live.time >= oldest);
                long_gone.extend(deleted.into_iter().skip(recent.min(MOST_DELETED_OF_A_KIND)).cloned());
            }
        }
        for document in long_gone {
            let head = keys::head(&document.address);
            let versions = document.kept.iter().map(|kept| keys::version(&document.address, kept.id));
            let deletes: Vec<_> = versions.chain([head.clone()]).map(Op::Delete).collect();
            for deletes in deletes.chunks(Txn::MAX_PARTS) {
                self.mirror.commit(Txn::new([Guard::Modified(head.clone(), document.changed)], deletes)).await?;
            }
        }
        self.commit_loosely(&unread).await
    }
}

#[cfg(test)]
mod tests {
    use floodwall_access::Audit;
    use floodwall_fleet::Peers;
    use floodwall_store::{Feed, Key, Mirror, Range, Store};

    use super::*;
    use crate::{Address, SwitchRead, WriteOptions};

    #[tokio::test]
    async fn deleted_documents_and_unread_switches_are_forgotten_after_thirty_days() {
        let (folder, metrics) = (tempfile::tempdir().unwrap(), &mut Default::default());
        let mirror = Mirror::new(Store::embedded(folder.path()).await.unwrap(), metrics);
        let servers = Servers::new(mirror.clone(), "only".parse().unwrap(), String::new(), metrics);
        let peers = Peers::new(servers, Box::new(|_| unreachable!("there is no other server")));
        let audit = Audit::new(mirror.clone());
        let quotas = floodwall_quotas::Quotas::new(mirror.clone(), audit.clone(), u64::MAX, metrics);
        let documents = Documents::new(mirror.clone(), audit, peers, quotas, metrics);
        tokio::spawn(Feed::load(mirror.clone(), vec![documents.view()]).await.unwrap().run(CancellationToken::new()));

        let (caller, options, now) = (Caller::system(), WriteOptions::default(), clock::now());
        let [kept, deleted] =
            ["kept", "deleted"].map(|name| Address::new(&Default::default(), Kind::Config, &name.parse().unwrap()));
        for address in [&kept, &deleted] {
            documents.put(&caller, address, "text".into(), None, &options).await.unwrap();
        }
        documents.delete(&caller, &deleted, &options).await.unwrap();
        documents.sightings.add(&kept.namespace, SwitchRead { name: kept.name.clone(), exercised: None }, now);
        for (days, keys_left) in [(28, 6), (31, 2), (32, 2)] {
            documents.save_usage(SAVED_EVERY).await.unwrap();
            documents.forget(true, now + TimeDelta::days(days)).await.unwrap();
            let stored = mirror.store().range(&Range::new(Key::new(keys::ROOT), 100)).await.unwrap();
            assert_eq!(stored.entries.len(), keys_left, "after {days} days");
        }
        assert!(documents.get(&caller, &kept).unwrap().exists());
        documents.put(&caller, &deleted, "again".into(), None, &options).await.unwrap();
    }
}
