//! Follows etcd's status: how full it is, whether it is due a compaction, and whether it has been restored.

use std::collections::VecDeque;
use std::time::Duration;

use etcd_client::{GetOptions, StatusResponse};
use tokio::time::Instant;

use super::Etcd;
use super::keyspace::revision_of;
use super::members::Repeat;
use crate::{Durability, Entry, Error, Guard, Key, Op, Space, Txn};

/// Kubernetes compacts as often, and keeps as much.
const HISTORY_KEPT_FOR: Duration = Duration::from_secs(300);
/// What is kept when etcd fills faster than that.
const LEAST_HISTORY: Duration = Duration::from_secs(2);
/// Before 3.6, etcd does not tell its quota.
const DEFAULT_QUOTA: u64 = 2 << 30;
/// Older releases can lose watch events at a compaction.
const WATCHES_RELIABLE_FROM: [u32; 3] = [3, 5, 18];

const RAISE_QUOTA: &str = "Delete what is not needed, or raise etcd's --quota-backend-bytes.";
const COMPACT: &str = "Floodwall compacts only an etcd that holds no other program's keys, and where its user has the root \
                       role. Set etcd's --auto-compaction-retention=5m, or raise its --quota-backend-bytes.";
const DEFRAGMENT: &str = "Run `etcdctl defrag` on each member in turn.";
const DISARM: &str = "Compact etcd, run `etcdctl defrag` on each member in turn, and then `etcdctl alarm disarm`.";

/// Holds etcd's Raft index as of its own write.
pub(super) fn raft_key() -> Key {
    Key::new("store/raft-index")
}

#[derive(Default)]
pub(super) struct Status {
    /// The database's size, the part of that in use, and its quota. Some releases tell only root.
    sizes: Option<[u64; 3]>,
    pub(super) has_reliable_watches: bool,
    is_left_uncompacted: bool,
    schedule: Schedule,
}

/// When to compact, and how far.
#[derive(Default)]
struct Schedule {
    /// etcd's revision at each look since the last compaction's, oldest first.
    revisions: VecDeque<(Instant, i64)>,
    /// The least that has been in use since the last compaction.
    least_used: Option<u64>,
}

impl Schedule {
    fn due(&mut self, now: Instant, revision: i64, used: u64, quota: u64) -> Option<i64> {
        self.revisions.push_back((now, revision));
        let least_used = self.least_used.insert(used.min(self.least_used.unwrap_or(0)));
        let is_filling = used - *least_used > quota / 16;
        let kept_for = if is_filling { LEAST_HISTORY } else { HISTORY_KEPT_FOR };
        let old = self.revisions.partition_point(|(at, _)| now - *at >= kept_for);
        let is_overdue = now - self.revisions[0].0 >= 2 * HISTORY_KEPT_FOR;
        if old == 0 || !(is_filling || is_overdue) {
            return None;
        }
        *least_used = used;
        self.revisions.drain(..old).next_back().map(|(_, revision)| revision)
    }
}

impl Status {
    pub(super) fn space(&self, has_alarm: bool) -> Space {
        let capacity = self.sizes.map(|[.., quota]| quota).filter(|quota| *quota > 0);
        let [size, used, _] = self.sizes.unwrap_or_default();
        // A size above the default shows that the quota has been raised, though not how far.
        let quota = capacity.unwrap_or(if size < DEFAULT_QUOTA { DEFAULT_QUOTA } else { u64::MAX });
        let up_to = |percent: u64| if has_alarm { 0 } else { (quota / 100 * percent).saturating_sub(used) };
        let (is_low, advice) = match up_to(70) {
            _ if has_alarm => (true, DISARM),
            0 if self.is_left_uncompacted => (true, COMPACT),
            0 => (true, RAISE_QUOTA),
            _ => (size > quota / 100 * 90, DEFRAGMENT),
        };
        if capacity.is_none() && !has_alarm {
            // Nothing is refused on a guess: the size could then never show that the quota has been raised.
            return Space { is_low, advice, ..Space::UNKNOWN };
        }
        Space { capacity, free: up_to(85), reserve: up_to(92) - up_to(85), is_low, advice }
    }
}

/// Each revision takes an entry of the Raft log, so the index rises at least as fast. After a restore it starts over.
fn is_restored(mark: &Entry, status: &StatusResponse) -> bool {
    let revisions_since = revision_of(status.header()).0.checked_sub(mark.modified.0);
    revisions_since.zip(mark.json::<u64>().ok()).is_some_and(|(since, index)| status.raft_index() < index + since)
}

impl Etcd {
    pub(super) async fn follow_status(&self, leads: bool) -> Result<(), Error> {
        let Some(epoch) = self.epoch() else { return Ok(()) };
        let path = &*self.0.plain.path(raft_key().as_str());
        // The read shows that the member is up to date, and so that its index is.
        let asking = self.0.members.call(Repeat::Freely, |member| async move {
            Ok((member.kv().get(path, Some(GetOptions::new())).await?, member.maintenance().status().await?))
        });
        let (mut read, status) = asking.await?;
        let member = |header: Option<&etcd_client::ResponseHeader>| header.map(|header| header.member_id());
        let is_of_one_member = member(read.header()) == member(status.header());
        let mark = read.take_kvs().pop().map(|stored| self.0.plain.entry(stored.0));
        match mark {
            Some(mark) if is_of_one_member && is_restored(&mark, &status) => {
                tracing::error!("etcd's Raft index has started again; treating that as a restore");
                let unchanged = Guard::Modified(mark.key, epoch.keyspace.public(mark.modified.0.cast_signed()));
                return self.go_back_from(epoch.seen(), unchanged).await;
            }
            // Once it is far above where a restore starts, it need not keep up.
            Some(mark) if mark.json::<u64>().is_ok_and(|index| status.raft_index() < index + index / 4 + 2) => {}
            _ => {
                let put = Op::put_json(raft_key(), &status.raft_index(), None);
                drop(self.send_alone(&Txn { durability: Durability::Soon, ..Txn::new([], [put]) }).await);
            }
        }
        self.note_sizes(&status, leads).await
    }

    async fn note_sizes(&self, status: &StatusResponse, leads: bool) -> Result<(), Error> {
        let has_alarm = status.errors().iter().any(|error| error.contains("NOSPACE"));
        self.0.members.set_alarm(has_alarm);
        let sizes @ [_, used, quota] =
            [status.db_size(), status.raft_used_db_size(), status.db_size_quota()].map(|bytes| bytes.max(0) as u64);
        let version = status.version().split(['.', '-']).map_while(|number| number.parse::<u32>().ok());
        let due = {
            let mut known = self.0.status.lock();
            (known.sizes, known.has_reliable_watches) = (Some(sizes), version.ge(WATCHES_RELIABLE_FROM));
            let (revision, quota) =
                (revision_of(status.header()).0.cast_signed(), if quota > 0 { quota } else { DEFAULT_QUOTA });
            known.schedule.due(Instant::now(), revision, used, quota)
        };
        // On a full etcd no server may be able to join, and so to lead.
        let Some(revision) = due.filter(|_| leads || has_alarm) else { return Ok(()) };
        let compacted = self.compact(revision).await;
        self.0.status.lock().is_left_uncompacted = compacted != Ok(true);
        compacted.map(drop)
    }

    /// A compaction covers all of etcd, and another program may need its history.
    async fn compact(&self, revision: i64) -> Result<bool, Error> {
        if !self.holds_only_stores().await? {
            return Ok(false);
        }
        match self
            .0
            .members
            .call(Repeat::Freely, |member| async move { member.kv().compact(revision, None).await })
            .await
        {
            Ok(_) | Err(Error::Compacted) => Ok(true),
            Err(cause) => Err(cause),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// When it compacts, and to what, with a look and a revision each second.
    fn compactions(seconds: u64, used_at: impl Fn(u64) -> u64) -> Vec<(u64, i64)> {
        let (mut schedule, start) = (Schedule::default(), Instant::now());
        let look = |second| schedule.due(start + Duration::from_secs(second), second as i64, used_at(second), 1600);
        (0..seconds).map(look).zip(0..).filter_map(|(due, second)| Some((second, due?))).collect()
    }

    #[test]
    fn five_minutes_of_history_are_kept_unless_etcd_fills_faster() {
        assert_eq!(compactions(1000, |_| 50), [(600, 300), (901, 601)]);
        assert_eq!(compactions(25, |second| second * 10), [(11, 9), (22, 20)]);
    }

    #[test]
    fn the_alert_comes_first_then_new_data_is_refused_and_last_urgent_changes() {
        let at = |used: u64| Status { sizes: Some([used, used, 1000]), ..Status::default() }.space(false);
        let stage = |used| (at(used).is_low, at(used).free > 0, at(used).reserve > 0);
        let stages = [(false, true, true), (true, true, true), (true, false, true), (true, false, false)];
        assert_eq!([690, 700, 850, 920].map(stage), stages);
    }

    #[test]
    fn an_etcd_that_does_not_tell_its_quota_gets_the_alert_and_no_refusal_before_its_alarm() {
        let status = Status { sizes: Some([DEFAULT_QUOTA - 1, DEFAULT_QUOTA - 1, 0]), ..Status::default() };
        assert!(status.space(false).is_low && status.space(false).free > 0);
        assert_eq!(status.space(true).free, 0);
    }
}
