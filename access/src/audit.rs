//! One trail of who changed what. An entry is written in the transaction of its change, so neither
//! exists without the other.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use chrono::{DateTime, Utc};
use floodwall_fleet::Servers;
use floodwall_model::{Name, Namespace, Problem, Revision};
use floodwall_store::{Durability, Error, Guard, Key, Mirror, Op, Outcome, Range, Txn};
use serde::{Deserialize, Serialize};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::{Caller, Role};

const TRAIL: &str = "audit";
const KEPT_ENTRIES: usize = 50_000;
const TRIM_EVERY: Duration = Duration::from_secs(60);
const SCAN_PAGE: usize = 1000;

/// Why someone made a change, in their own words.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(try_from = "String")]
pub struct Reason(String);

impl Reason {
    /// The longest reason, in bytes.
    pub const MAX_BYTES: usize = 1024;

    /// The reason as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for Reason {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if text.len() > Self::MAX_BYTES {
            return Err(format!("is {} bytes long, and may be at most {}", text.len(), Self::MAX_BYTES));
        }
        Ok(Self(text))
    }
}

/// A change, as the trail describes it.
#[derive(Clone, Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Act {
    /// The kind of thing and what was done to it, such as `switch.put`.
    pub action: String,
    /// Where, unless it concerns the whole cluster.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace: Option<Namespace>,
    /// The name of the thing.
    pub subject: String,
    /// A short account of the change.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
    /// Why it was made.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<Reason>,
}

impl Act {
    /// `action` was done to `subject`.
    pub fn new(action: impl Into<String>, namespace: Option<&Namespace>, subject: &str) -> Self {
        Self {
            action: action.into(),
            namespace: namespace.cloned(),
            subject: subject.into(),
            detail: None,
            reason: None,
        }
    }

    /// Adds a short account of the change.
    pub fn with_detail(self, detail: impl Into<String>) -> Self {
        Self { detail: Some(detail.into()), ..self }
    }

    /// Adds the caller's reason.
    pub fn with_reason(self, reason: Option<Reason>) -> Self {
        Self { reason, ..self }
    }
}

/// One line of the trail.
#[derive(Clone, Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct AuditEntry {
    /// The revision of the change.
    #[serde(default, skip_serializing_if = "is_unknown")]
    pub revision: Revision,
    /// When, by the clock of the server that made it.
    pub time: DateTime<Utc>,
    /// The name of the token.
    pub actor: Name,
    /// The call that made it.
    pub request_id: String,
    /// What was done.
    #[serde(flatten)]
    pub act: Act,
}

/// The revision is not known until the entry is written, so it comes from the key when it is read.
fn is_unknown(revision: &Revision) -> bool {
    *revision == Revision::ZERO
}

/// Which entries to read. All that is given must match.
#[derive(Debug, Default, Deserialize, utoipa::IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct AuditFilter {
    /// Only this namespace. By default, all that the token may see.
    pub namespace: Option<Namespace>,
    /// Only changes made with this token.
    pub actor: Option<Name>,
    /// Only this action, such as `switch.put`, or this kind of thing, such as `switch`.
    pub action: Option<String>,
    /// Only the thing of this name.
    pub subject: Option<String>,
    /// Only at or after this time.
    #[serde(default, deserialize_with = "floodwall_model::json::time")]
    pub since: Option<DateTime<Utc>>,
    /// Only before this time.
    #[serde(default, deserialize_with = "floodwall_model::json::time")]
    pub until: Option<DateTime<Utc>>,
    /// The most entries: 100 by default, 1,000 at most.
    pub limit: Option<usize>,
    /// The `next` of the page before.
    pub page: Option<String>,
}

impl AuditFilter {
    fn matches(&self, entry: &AuditEntry) -> bool {
        let Act { action, namespace, subject, .. } = &entry.act;
        self.namespace.as_ref().is_none_or(|wanted| Some(wanted) == namespace.as_ref())
            && self.actor.as_ref().is_none_or(|wanted| *wanted == entry.actor)
            && self.action.as_ref().is_none_or(|wanted| wanted == action || action.split('.').next() == Some(wanted))
            && self.subject.as_ref().is_none_or(|wanted| wanted == subject)
            && self.until.is_none_or(|until| entry.time < until)
    }
}

/// Entries, newest first.
#[derive(Debug, Serialize, utoipa::ToSchema)]
pub struct AuditPage {
    /// The entries.
    pub items: Vec<AuditEntry>,
    /// Pass this as `page` for older ones.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next: Option<String>,
}

/// The audit trail. Clones share it.
#[derive(Clone)]
pub struct Audit {
    mirror: Mirror,
    /// Keeps apart, and in order, the entries of one microsecond.
    counter: Arc<AtomicU64>,
}

impl Audit {
    /// The trail in the store behind `mirror`.
    pub fn new(mirror: Mirror) -> Self {
        Self { mirror, counter: Arc::new(fastrand::u64(..1 << 63).into()) }
    }

    /// Commits `txn` together with an entry for each of `acts`, and logs them. Each takes one of its writes.
    pub async fn commit(&self, caller: &Caller, acts: impl Into<Vec<Act>>, mut txn: Txn) -> Result<Outcome, Error> {
        let (time, actor, request_id) = (Utc::now(), caller.name(), caller.request_id());
        let entry = |act| AuditEntry {
            revision: Revision::ZERO,
            time,
            actor: actor.clone(),
            request_id: request_id.to_string(),
            act,
        };
        let entries: Vec<_> = acts.into().into_iter().map(entry).collect();
        // Keys count down, so that the newest come first: etcd loads a whole range to read it backwards.
        let newest_first = i64::MAX.abs_diff(time.timestamp_micros());
        txn.ops.extend(entries.iter().map(|entry| {
            let position = format!("{newest_first:016x}{:016x}", !self.counter.fetch_add(1, Ordering::Relaxed));
            Op::put_json(Key::new(TRAIL).join(&position), entry, None)
        }));
        let outcome = self.mirror.commit(txn).await?;
        if let Outcome::Written(revision) = outcome {
            for AuditEntry { act: Act { action, namespace, subject, .. }, .. } in &entries {
                tracing::info!(%request_id, actor = actor.as_str(), namespace = namespace.as_deref(), subject, %revision, "{action}");
            }
        }
        Ok(outcome)
    }

    /// Reads the entries that match `filter` and that `caller` may see.
    pub async fn read(&self, caller: &Caller, filter: AuditFilter) -> Result<AuditPage, Problem> {
        caller.require_in(Role::Viewer, filter.namespace.as_ref().or(caller.namespace()))?;
        let limit = filter.limit.unwrap_or(100);
        if !(1..=SCAN_PAGE).contains(&limit) {
            return Err(Problem::invalid("limit", format!("must be from 1 to {SCAN_PAGE}")));
        }
        let after = filter.page.as_deref().map(|position| Key::new(TRAIL).join(position));
        let mut range = Range { after, ..Range::new(Key::new(TRAIL), limit + 1) };
        let (mut items, mut last_position) = (Vec::new(), None);
        loop {
            let page = self.mirror.store().range(&range).await?;
            for stored in &page.entries {
                let entry = AuditEntry { revision: stored.modified, ..stored.json()? };
                if filter.since.is_some_and(|since| entry.time < since) {
                    return Ok(AuditPage { items, next: None });
                }
                if filter.matches(&entry) && caller.require_in(Role::Viewer, entry.act.namespace.as_ref()).is_ok() {
                    if items.len() == limit {
                        return Ok(AuditPage { items, next: last_position });
                    }
                    last_position = stored.key.parts().next_back().map(String::from);
                    items.push(entry);
                }
            }
            if !page.more {
                return Ok(AuditPage { items, next: None });
            }
            (range.after, range.limit) = (page.entries.last().map(|stored| stored.key.clone()), SCAN_PAGE);
        }
    }

    /// While this server leads, drops the entries beyond the newest 50,000.
    pub async fn run(self, servers: Arc<Servers>, stop: CancellationToken) {
        let keep_trimming = async {
            let mut trimmed_at = Revision::ZERO;
            loop {
                sleep(TRIM_EVERY).await;
                // Reading all keys is not worth it for a few entries more.
                let revision = self.mirror.revision();
                let Some(leadership) = servers.leadership().filter(|_| revision.0.abs_diff(trimmed_at.0) > 1000) else {
                    continue;
                };
                match self.trim(leadership, KEPT_ENTRIES).await {
                    Ok(()) => trimmed_at = revision,
                    Err(cause) => tracing::warn!(%cause, "cannot trim the audit trail"),
                }
            }
        };
        stop.run_until_cancelled(keep_trimming).await;
    }

    async fn trim(&self, leadership: Guard, mut to_keep: usize) -> Result<(), Error> {
        let mut range = Range { keys_only: true, ..Range::new(Key::new(TRAIL), 5 * SCAN_PAGE) };
        loop {
            let page = self.mirror.store().range(&range).await?;
            let (kept, surplus) = page.entries.split_at(to_keep.min(page.entries.len()));
            to_keep -= kept.len();
            for entries in surplus.chunks(Txn::MAX_PARTS) {
                let deletes: Vec<_> = entries.iter().map(|entry| Op::Delete(entry.key.clone())).collect();
                self.mirror
                    .commit(Txn { durability: Durability::Soon, ..Txn::new([leadership.clone()], deletes) })
                    .await?;
            }
            if !page.more {
                return Ok(());
            }
            range.after = page.entries.last().map(|entry| entry.key.clone());
        }
    }
}

#[cfg(test)]
mod tests {
    use floodwall_store::{Feed, Store};

    use super::*;

    #[tokio::test]
    async fn trimming_keeps_the_newest_entries() {
        let folder = tempfile::tempdir().unwrap();
        let mirror = Mirror::new(Store::embedded(folder.path()).await.unwrap(), &mut Default::default());
        tokio::spawn(Feed::load(mirror.clone(), Vec::new()).await.unwrap().run(CancellationToken::new()));
        let (audit, caller) = (Audit::new(mirror), Caller::system());
        for batch in 0..3 {
            let acts: Vec<_> = (0..100).map(|n| Act::new("switch.put", None, &(batch * 100 + n).to_string())).collect();
            audit.commit(&caller, acts, Txn::default()).await.unwrap();
        }
        audit.trim(Guard::absent(Key::new("none")), 3).await.unwrap();
        let left = audit.read(&caller, AuditFilter::default()).await.unwrap().items;
        assert_eq!(left.iter().map(|entry| &*entry.act.subject).collect::<Vec<_>>(), ["299", "298", "297"]);
    }
}
