//! Earlier versions, which are read from the store.

use std::sync::Arc;

use floodwall_access::{Caller, Role};
use floodwall_model::{Problem, ProblemKind, Revision};
use serde::Serialize;

use crate::content::off_runtime;
use crate::version::{Note, VersionId};
use crate::{Action, Address, Content, Document, Documents, Version, keys, unified_diff};

const LONGEST_PAGE: usize = 100;

/// One version in a document's history.
#[derive(Debug, Serialize, utoipa::ToSchema)]
pub struct HistoryEntry {
    /// The revision that wrote it.
    pub revision: Revision,
    /// Who, when and why.
    #[serde(flatten)]
    pub note: Note,
    /// How it differs from the version that was live before it. Absent if that one is no longer kept.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub diff: Option<String>,
}

/// Versions, newest first.
#[derive(Debug)]
pub struct History {
    /// The versions.
    pub items: Vec<HistoryEntry>,
    /// Whether older ones are kept.
    pub more: bool,
}

fn not_kept(address: &Address, which: &str) -> Problem {
    Problem::new(ProblemKind::NotFound, format!("the history of {address} does not hold {which}")).in_field("revision")
}

impl Documents {
    /// Up to `limit` of the versions before revision `before`.
    pub async fn history(
        &self,
        caller: &Caller,
        address: &Address,
        before: Option<Revision>,
        limit: Option<usize>,
    ) -> Result<History, Problem> {
        let document = self.get(caller, address)?;
        let limit = limit.unwrap_or(LONGEST_PAGE);
        if !(1..=LONGEST_PAGE).contains(&limit) {
            return Err(Problem::invalid("limit", format!("must be from 1 to {LONGEST_PAGE}")));
        } else if document.kept.is_empty() {
            return Err(address.not_found());
        }
        let older = document.kept.iter().rev().filter(|kept| before.is_none_or(|before| kept.revision < before));
        // Two more, since the last one's predecessor may be a staged version.
        let ids: Vec<_> = older.take(limit + 2).map(|kept| kept.id).collect();
        let versions = self.read(address, &ids).await?;
        let is_whole = document.kept.len() < crate::batch::KEPT_VERSIONS;
        off_runtime(move || {
            let items = (0..versions.len().min(limit)).map(|at| entry(&versions[at..], is_whole)).collect();
            History { items, more: versions.len() > limit }
        })
        .await
    }

    /// The version that `revision` wrote.
    pub async fn version(
        &self,
        caller: &Caller,
        address: &Address,
        revision: Revision,
    ) -> Result<Arc<Version>, Problem> {
        caller.require(Role::Viewer, &address.namespace)?;
        Ok(self.read_revision(address, revision).await?.0.into())
    }

    pub(crate) async fn read_revision(
        &self,
        address: &Address,
        revision: Revision,
    ) -> Result<(Version, Note), Problem> {
        let find =
            |document: &Document| document.kept.iter().find(|kept| kept.revision == revision).map(|kept| kept.id);
        let missing = || not_kept(address, &format!("revision {revision}"));
        let id = find(&self.current(address)).ok_or_else(missing)?;
        self.read(address, &[id]).await?.pop().ok_or_else(missing)
    }

    pub(crate) async fn read_content(&self, address: &Address, id: VersionId) -> Result<Option<Content>, Problem> {
        if id == VersionId::NONE {
            return Ok(None);
        }
        Ok(self
            .read(address, &[id])
            .await?
            .pop()
            .ok_or_else(|| not_kept(address, "the version to go back to"))?
            .0
            .content)
    }

    /// Those of the versions that are still kept.
    async fn read(&self, address: &Address, ids: &[VersionId]) -> Result<Vec<(Version, Note)>, Problem> {
        let keys: Vec<_> = ids.iter().map(|id| keys::version(address, *id)).collect();
        let found = ids.iter().zip(self.mirror.store().get_all(&keys).await?);
        let unpacked = found.filter_map(|(id, entry)| Some(Version::unpack(address.kind, &address.name, *id, &entry?)));
        Ok(unpacked.collect::<Result<_, _>>()?)
    }
}

/// Describes the first of `versions`, which go from newer to older.
fn entry(versions: &[(Version, Note)], is_whole: bool) -> HistoryEntry {
    let (version, note) = &versions[0];
    let was_live = versions[1..].iter().find(|(_, note)| !matches!(note.action, Action::Stage | Action::Drill));
    let diff = (was_live.is_some() || is_whole).then(|| {
        unified_diff(version.kind, was_live.and_then(|(old, _)| old.content.as_ref()), version.content.as_ref())
    });
    HistoryEntry { revision: version.revision, note: note.clone(), diff }
}
