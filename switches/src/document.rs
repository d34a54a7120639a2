//! A document as it stands: its head, and the versions that the head points to.

use std::fmt;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use chrono::{DateTime, Utc};
use floodwall_model::{ClientInfo, DocumentName, Namespace, Problem, ProblemKind, Revision};
use serde::{Deserialize, Serialize};

use crate::plans::Applied;
use crate::version::VersionId;
use crate::{Drill, Kind, Rollout, Version};

/// About what the head, the keys and the indexes in memory take.
pub(crate) const BYTES_PER_DOCUMENT: u64 = 512;
const BYTES_PER_VERSION: u64 = 128;

/// Which document.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Address {
    /// Its namespace.
    pub namespace: Namespace,
    /// Its kind.
    pub kind: Kind,
    /// Its name.
    pub name: DocumentName,
}

impl Address {
    /// The document of this kind and name in `namespace`.
    pub fn new(namespace: &Namespace, kind: Kind, name: &DocumentName) -> Self {
        Self { namespace: namespace.clone(), kind, name: name.clone() }
    }

    /// What a version of it takes of a quota, if its stored value has this `length`.
    pub(crate) fn bytes_of_version(&self, length: usize) -> u64 {
        BYTES_PER_VERSION + (self.name.len() + length) as u64
    }

    /// The problem of its not existing.
    pub fn not_found(&self) -> Problem {
        Problem::new(ProblemKind::NotFound, format!("there is no {self} in namespace \"{}\"", self.namespace))
    }

    /// The problem of its being in a `state`, such as "is applied", that rules a call out.
    pub(crate) fn conflict(&self, state: impl fmt::Display) -> Problem {
        Problem::new(ProblemKind::Conflict, format!("{self} {state}"))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} \"{}\"", self.kind, self.name)
    }
}

/// The one stored key of a document that changes, and so the one that writes are guarded by.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Head {
    /// The newest version. It is live, unless it is staged.
    pub(crate) version: VersionId,
    /// See [`Self::last_edit`]. It is absent if that is the newest version.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) edit: Option<VersionId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) pending: Option<Box<Pending>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) last_drill: Option<Box<Drill>>,
}

/// What is under way. It is part of the head, so whatever replaces the version ends it too.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Pending {
    Revert { at: DateTime<Utc>, to: VersionId },
    Rollout { live: VersionId, rollout: Rollout },
    Drill { live: VersionId, drill: Drill },
    Applied(Applied),
}

impl Head {
    pub(crate) fn live(&self) -> VersionId {
        match self.pending.as_deref() {
            Some(Pending::Rollout { live, .. } | Pending::Drill { live, .. }) => *live,
            _ => self.version,
        }
    }

    /// The version that stands once all that is temporary is over.
    pub(crate) fn settled(&self) -> VersionId {
        if let Some(Pending::Revert { to, .. }) = self.pending.as_deref() { *to } else { self.live() }
    }

    /// The bytes that ending what is under way will write, given those of each version. Ending is never refused, so
    /// they count against the quota from the start.
    pub(crate) fn bytes_to_end(&self, bytes_of: impl Fn(VersionId) -> u64) -> u64 {
        match self.pending.as_deref() {
            Some(Pending::Revert { to: back, .. } | Pending::Drill { live: back, .. }) => bytes_of(*back),
            Some(Pending::Rollout { live, .. }) => bytes_of(*live).max(bytes_of(self.version)),
            Some(Pending::Applied(_)) | None => 0,
        }
    }

    /// The last version that was meant to stay. All since are temporary, or have put its content back.
    pub(crate) fn last_edit(&self) -> VersionId {
        self.edit.unwrap_or(self.version)
    }
}

/// A version in the store.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Kept {
    pub(crate) id: VersionId,
    pub(crate) revision: Revision,
    /// The length of its stored value.
    pub(crate) bytes: u32,
}

/// A document at one moment. One that was deleted or never written has a live version without content.
#[derive(Debug)]
pub struct Document {
    /// Which document it is.
    pub address: Address,
    /// What clients get, unless they are in a rollout or a drill.
    pub live: Arc<Version>,
    /// What the clients in a rollout or a drill get.
    pub staged: Option<Arc<Version>>,
    pub(crate) head: Head,
    /// The revision that last wrote the head.
    pub(crate) changed: Revision,
    /// The versions in the store, oldest first.
    pub(crate) kept: Vec<Kept>,
    pub(crate) json: OnceLock<Bytes>,
}

impl Document {
    pub(crate) fn unwritten(address: Address) -> Self {
        let live = Arc::new(Version::unwritten(address.kind, address.name.clone()));
        let (staged, head, changed, kept, json) = Default::default();
        Self { address, live, staged, head, changed, kept, json }
    }

    /// This document after a change, at revision `changed`, that wrote `head` and added and trimmed versions.
    pub(crate) fn after(&self, changed: Revision, head: Head, added: Vec<Version>, trimmed: &[VersionId]) -> Self {
        let mut kept = Vec::with_capacity(self.kept.len() + added.len());
        kept.extend(self.kept.iter().filter(|kept| !trimmed.contains(&kept.id)));
        kept.extend(added.iter().map(|version| Kept {
            id: version.id,
            revision: version.revision,
            bytes: version.stored_bytes,
        }));
        let mut at_hand: Vec<_> = added.into_iter().map(Arc::new).collect();
        at_hand.extend(self.staged.iter().chain([&self.live]).cloned());
        let find = |id| at_hand.iter().find(|version| version.id == id).cloned();
        let live = find(head.live()).unwrap_or_else(|| self.live.clone());
        let staged = find(head.version).filter(|_| head.version != head.live());
        Self { address: self.address.clone(), live, staged, head, changed, kept, json: OnceLock::new() }
    }

    /// Whether it has live content.
    pub fn exists(&self) -> bool {
        self.live.content.is_some()
    }

    /// The revision of the last change to it, be that to the live version or to what is under way.
    pub fn changed(&self) -> Revision {
        self.changed
    }

    pub(crate) fn pending(&self) -> Option<&Pending> {
        self.head.pending.as_deref()
    }

    /// The staged version, if `client` is among those that get it.
    pub(crate) fn staged_for(&self, client: Option<&ClientInfo>) -> Option<&Arc<Version>> {
        self.staged.as_ref().filter(|_| match (self.pending(), client) {
            (Some(Pending::Rollout { rollout, .. }), Some(client)) => rollout.includes(&self.address.name, client),
            (Some(Pending::Drill { drill, .. }), Some(client)) => drill.clients.contains_key(&client.id),
            _ => false,
        })
    }

    /// When what is under way ends by itself.
    pub fn due(&self) -> Option<DateTime<Utc>> {
        match self.pending()? {
            Pending::Revert { at, .. } => Some(*at),
            Pending::Drill { drill, .. } => Some(drill.until),
            Pending::Applied(applied) => applied.until,
            Pending::Rollout { .. } => None,
        }
    }

    /// What it takes of its namespace's quota, history included.
    pub(crate) fn stored_bytes(&self) -> u64 {
        let versions = self.kept.iter().map(|kept| self.address.bytes_of_version(kept.bytes as usize));
        if self.kept.is_empty() { 0 } else { BYTES_PER_DOCUMENT + versions.sum::<u64>() + self.bytes_to_end() }
    }

    pub(crate) fn bytes_to_end(&self) -> u64 {
        self.head.bytes_to_end(|id| self.bytes_of(id))
    }

    /// What version `id` takes of the quota, if it is kept.
    pub(crate) fn bytes_of(&self, id: VersionId) -> u64 {
        let kept = self.kept.iter().find(|kept| kept.id == id);
        kept.map_or(0, |kept| self.address.bytes_of_version(kept.bytes as usize))
    }

    /// The bytes of the bodies in memory.
    pub(crate) fn size(&self) -> usize {
        let contents = self.staged.iter().chain([&self.live]).filter_map(|version| version.content.as_ref());
        contents.map(|content| content.body.len()).sum()
    }
}
