//! One version of a document. It never changes once it is written.

use std::fmt;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use chrono::{DateTime, Utc};
use floodwall_access::Reason;
use floodwall_guard::Rule;
use floodwall_model::{DocumentName, Name, Revision};
use floodwall_store::{Entry, Error};
use serde::{Deserialize, Serialize};

use crate::{Content, Format, Kind};

/// Names a version within its document before its revision is known. Later versions have higher ones.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct VersionId(pub(crate) u64);

impl VersionId {
    /// Stands for the time before a document's first version.
    pub(crate) const NONE: Self = Self(0);

    /// It follows the clock, so that the store appends versions at one end and trims them at the other.
    pub(crate) fn next(self, now: DateTime<Utc>) -> Self {
        Self(now.timestamp_micros().unsigned_abs().max(self.0 + 1))
    }
}

/// What was done to a document.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, utoipa::ToSchema)]
#[schema(as = DocumentAction)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    /// It was written.
    Put,
    /// It was deleted.
    Delete,
    /// An earlier version was written again.
    Rollback,
    /// A timed change ran out.
    Revert,
    /// A version was staged for some clients.
    Stage,
    /// The staged version was given to more clients.
    Widen,
    /// The staged version became the live one.
    Promote,
    /// The staged version was withdrawn.
    Abort,
    /// A drill began.
    Drill,
    /// A drill ended.
    DrillEnd,
    /// A plan was applied.
    Apply,
    /// A plan was undone.
    Undo,
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// Who made a version, when and why.
#[derive(Clone, Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Note {
    /// What was done.
    pub action: Action,
    /// When, by the clock of the server that did it.
    pub time: DateTime<Utc>,
    /// The name of the token.
    pub actor: Name,
    /// Why, in the actor's words.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<Reason>,
    /// What the action alone does not say, such as which plan was applied.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
    /// Whether the document does not exist in this version.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub deleted: bool,
    /// The format set for a config.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub format: Option<Format>,
}

/// A document as one change left it.
#[derive(Debug)]
pub struct Version {
    /// The document's kind.
    pub kind: Kind,
    /// The document's name.
    pub name: DocumentName,
    /// The revision that wrote it. It is zero for a document that was never written.
    pub revision: Revision,
    /// What it holds, unless the document does not exist in this version.
    pub content: Option<Content>,
    /// When it was written.
    pub time: DateTime<Utc>,
    pub(crate) id: VersionId,
    /// The length of its stored value, if it was read from that.
    pub(crate) stored_bytes: u32,
    encoded: OnceLock<Bytes>,
    rule: OnceLock<Option<Arc<Rule>>>,
}

impl Version {
    pub(crate) fn unwritten(kind: Kind, name: DocumentName) -> Self {
        let (revision, time, id, stored_bytes, encoded, rule) = Default::default();
        Self { kind, name, revision, content: None, time, id, stored_bytes, encoded, rule }
    }

    /// The stored form: the note as one line of JSON, and then the body byte for byte.
    pub(crate) fn pack(note: &Note, body: &[u8]) -> Bytes {
        let mut value = Vec::with_capacity(128 + body.len());
        serde_json::to_writer(&mut value, note).expect("a note serialises without error");
        value.push(b'\n');
        value.extend_from_slice(body);
        value.into()
    }

    pub(crate) fn unpack(kind: Kind, name: &DocumentName, id: VersionId, entry: &Entry) -> Result<(Self, Note), Error> {
        let line_end = entry.value.iter().position(|byte| *byte == b'\n');
        let line_end = line_end.ok_or_else(|| Error::damaged(&entry.key, "it has no note"))?;
        let note = serde_json::from_slice(&entry.value[..line_end]).map_err(|why| Error::damaged(&entry.key, why))?;
        let version = Self::noted(kind, name, id, entry.modified, &note, entry.value.slice(line_end + 1..));
        Ok((Self { stored_bytes: entry.value.len() as u32, ..version }, note))
    }

    pub(crate) fn noted(
        kind: Kind,
        name: &DocumentName,
        id: VersionId,
        at: Revision,
        note: &Note,
        body: Bytes,
    ) -> Self {
        let content = (!note.deleted).then_some(Content { body, format: note.format });
        Self { revision: at, content, time: note.time, id, ..Self::unwritten(kind, name.clone()) }
    }

    /// The body, which is empty if the document does not exist in this version.
    pub fn body(&self) -> Bytes {
        self.content.as_ref().map(|content| content.body.clone()).unwrap_or_default()
    }

    /// The form in which it is pushed. `encode` runs once, however many clients get it.
    pub fn encoded(&self, encode: impl FnOnce(&Self) -> Bytes) -> &Bytes {
        self.encoded.get_or_init(|| encode(self))
    }

    /// The rule that it holds, parsed once.
    pub fn rule(&self) -> Option<&Arc<Rule>> {
        let content = self.content.as_ref().filter(|_| self.kind == Kind::Rule)?;
        let parse = || {
            let unreadable = |cause: &_| tracing::error!(%cause, rule = &*self.name, "this release cannot read a rule");
            serde_json::from_slice(&content.body).inspect_err(unreadable).ok()
        };
        self.rule.get_or_init(parse).as_ref()
    }
}
