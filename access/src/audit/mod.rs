//! One trail of who changed what. An entry is written in the transaction of its change, so neither
//! exists without the other.

mod index;
mod surplus;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use chrono::{DateTime, Utc};
use floodwall_fleet::Servers;
use floodwall_model::{Name, Namespace, Problem, Revision, clock};
use floodwall_store::{Durability, Error, Guard, Key, Mirror, Op, Outcome, Range, Txn, View};
use futures_util::{StreamExt, TryStreamExt, stream};
use prometheus_client::registry::Registry;
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use self::index::{Index, Position};
use crate::{Caller, Role};

const TRAIL: &str = "audit";
const LONGEST_PAGE: usize = 1000;
/// How soon a new leader looks at a trail that nobody writes to, and a failed round is tried again.
const LOOK_EVERY: Duration = Duration::from_secs(5);
/// They share syncs, so that trimming keeps up with many writers.
const DELETIONS_AT_ONCE: usize = 16;
/// What a page takes for each entry, at most, as it is read and parsed.
const BYTES_PER_ENTRY: usize = 6 * 1024;
const USUAL_PAGE: usize = 100;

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

/// The kind of thing that an action is done to.
fn kind_of(action: &str) -> &str {
    action.split_once('.').map_or(action, |(kind, _)| kind)
}

impl AuditFilter {
    fn matches(&self, entry: &AuditEntry) -> bool {
        let Act { action, namespace, subject, .. } = &entry.act;
        self.namespace.as_ref().is_none_or(|wanted| Some(wanted) == namespace.as_ref())
            && self.actor.as_ref().is_none_or(|wanted| *wanted == entry.actor)
            && self.action.as_ref().is_none_or(|wanted| wanted == action || kind_of(action) == wanted)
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
    index: Arc<Index>,
}

impl Audit {
    /// The trail in the store behind `mirror`. Reading and trimming it need its [`Self::view`].
    pub fn new(mirror: Mirror) -> Self {
        Self { mirror, counter: Arc::new(fastrand::u64(..1 << 63).into()), index: Arc::default() }
    }

    /// What the mirror keeps up to date. It shows the trail's size in `metrics`.
    pub fn view(&self, metrics: &mut Registry) -> Arc<dyn View> {
        metrics.register("audit_bytes", "The size of the audit trail", self.index.bytes.clone());
        self.index.clone()
    }

    /// Commits `txn` together with an entry for each of `acts`, and logs them. Each takes one of its writes.
    pub async fn commit(&self, caller: &Caller, acts: impl Into<Vec<Act>>, mut txn: Txn) -> Result<Outcome, Error> {
        let (time, actor, request_id) = (clock::now(), caller.name(), caller.request_id());
        let entry = |act| AuditEntry {
            revision: Revision::ZERO,
            time,
            actor: actor.clone(),
            request_id: request_id.to_string(),
            act,
        };
        let entries: Vec<_> = acts.into().into_iter().map(entry).collect();
        txn.ops.extend(entries.iter().map(|entry| {
            Op::put_json(Position::at(time, !self.counter.fetch_add(1, Ordering::Relaxed)).key(), entry, None)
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
        let limit = filter.limit.unwrap_or(USUAL_PAGE);
        if !(1..=LONGEST_PAGE).contains(&limit) {
            return Err(Problem::invalid("limit", format!("must be from 1 to {LONGEST_PAGE}")));
        }
        let _charge = caller.memory().charge(limit.saturating_sub(USUAL_PAGE) * BYTES_PER_ENTRY)?;
        let (store, at_once) = (self.mirror.store(), limit.max(USUAL_PAGE) + 1);
        // The newest come from the store, since the index may lack what another server has just written.
        let after = filter.page.as_deref().map(|position| Key::new(TRAIL).join(position));
        let newest = store.range(&Range { after, ..Range::new(Key::new(TRAIL), at_once) }).await?;
        let mut read_to = newest.entries.last().filter(|_| newest.more).and_then(|last| Position::of(&last.key));
        let (mut candidates, mut items, mut last_position) = (newest.entries, Vec::new(), None);
        loop {
            for stored in &candidates {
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
            let Some(after) = read_to else { return Ok(AuditPage { items, next: None }) };
            let after = filter.until.map_or(after, |until| after.max(Position::at(until, 0)));
            let older = self.index.state.read().candidates(&filter, caller.namespace(), after, at_once);
            read_to = older.last().filter(|_| older.len() == at_once).copied();
            let keys: Vec<_> = older.into_iter().map(Position::key).collect();
            candidates = store.get_all(&keys).await?.into_iter().flatten().collect();
        }
    }

    /// While this server leads, trims the trail whenever it has grown past `most_bytes`.
    pub async fn run(self, servers: Arc<Servers>, most_bytes: usize, stop: CancellationToken) {
        let keep_trimming = async {
            loop {
                drop(timeout(LOOK_EVERY, self.index.changed.notified()).await);
                let Some(leadership) = servers.leadership() else { continue };
                if let Err(cause) = self.trim(leadership, most_bytes).await {
                    tracing::warn!(%cause, "cannot trim the audit trail");
                    sleep(LOOK_EVERY).await;
                }
            }
        };
        stop.run_until_cancelled(keep_trimming).await;
    }

    async fn trim(&self, leadership: Guard, most_bytes: usize) -> Result<(), Error> {
        let surplus = self.index.state.read().surplus(most_bytes);
        let delete = |from: usize| {
            let some = surplus[from..].iter().take(Txn::MAX_PARTS);
            let deletes: Vec<_> = some.map(|position| Op::Delete(position.key())).collect();
            self.mirror.commit(Txn { durability: Durability::Soon, ..Txn::new([leadership.clone()], deletes) })
        };
        let deletions = stream::iter((0..surplus.len()).step_by(Txn::MAX_PARTS)).map(delete);
        deletions.buffer_unordered(DELETIONS_AT_ONCE).try_for_each(async |_| Ok(())).await
    }
}
