//! Earlier versions, which are read from the store.

use std::sync::Arc;

use floodwall_access::Caller;
use floodwall_model::{Problem, ProblemKind, Revision};
use serde::Serialize;

use crate::content::{off_runtime, runs};
use crate::difference::LONGEST_DIFF;
use crate::version::{Note, VersionId};
use crate::{Action, Address, Content, Document, Documents, Version, keys, unified_diff};

const LONGEST_PAGE: usize = 100;
/// The versions that are read together have this many bytes.
const BYTES_PER_READ: usize = 2 << 20;
/// As the store sends them, as they are kept, and the one before.
const COPIES: usize = 3;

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
        let mut wanted: Vec<_> = older.take(limit + 2).map(|kept| (kept.id, kept.bytes as usize)).collect();
        wanted.reverse();
        let sizes = || wanted.iter().map(|(_, size)| *size);
        let diff_bytes: usize = sizes().map(|size| LONGEST_DIFF.min(2 * size)).sum();
        let _charge = caller.memory().charge(COPIES * sizes().sum::<usize>().min(BYTES_PER_READ) + diff_bytes)?;

        let is_whole = document.kept.len() < crate::batch::KEPT_VERSIONS;
        let mut walk = Walk { was_live: is_whole.then_some(None), entries: Vec::new() };
        let runs: Vec<_> = runs(&wanted, BYTES_PER_READ, |(_, size)| *size).collect();
        for run in runs {
            let versions = self.read(address, &Vec::from_iter(run.iter().map(|(id, _)| *id))).await?;
            walk = off_runtime(move || versions.into_iter().fold(walk, Walk::step)).await?;
        }
        let more = walk.entries.len() > limit;
        Ok(History { items: walk.entries.into_iter().rev().take(limit).collect(), more })
    }

    /// The version that `revision` wrote.
    pub async fn version(
        &self,
        caller: &Caller,
        address: &Address,
        revision: Revision,
    ) -> Result<Arc<Version>, Problem> {
        let kept = self.get(caller, address)?.kept.iter().find(|kept| kept.revision == revision).copied();
        let _charge = caller.memory().charge(COPIES * kept.map_or(0, |kept| kept.bytes as usize))?;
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

/// Describes versions from older to newer, and keeps the body of only one.
struct Walk {
    /// The content that was last live, if that is known.
    was_live: Option<Option<Content>>,
    entries: Vec<HistoryEntry>,
}

impl Walk {
    fn step(mut self, (version, note): (Version, Note)) -> Self {
        let diff = self.was_live.as_ref().map(|old| unified_diff(version.kind, old.as_ref(), version.content.as_ref()));
        if !matches!(note.action, Action::Stage | Action::Drill) {
            self.was_live = Some(version.content);
        }
        self.entries.push(HistoryEntry { revision: version.revision, note, diff });
        self
    }
}
