//! A document as people and scripts read it.

use bytes::Bytes;
use chrono::{DateTime, Utc};
use floodwall_model::{DocumentName, Revision};
use serde::Serialize;
use serde_json::{Map, Value};

use crate::document::Pending;
use crate::{Document, Drill, Format, Kind, Rollout, Usage, Version};

/// What [`Described`] adds to a body. A write ignores these, so that what was read can be written back.
pub(crate) const READ_ONLY_FIELDS: [&str; 11] = [
    "name",
    "revision",
    "deleted",
    "revert_at",
    "revert_to",
    "rollout",
    "drill",
    "applied_at",
    "discovered",
    "last_read",
    "last_exercised",
];

/// A document's own fields, and how it stands. A config has `size` and `format` in place of its bytes.
#[derive(Debug, Serialize, utoipa::ToSchema)]
#[schema(as = Document)]
pub struct Described {
    /// Its name.
    pub name: DocumentName,
    /// The revision of its live version.
    pub revision: Revision,
    /// The fields of the switch, rule or plan.
    #[serde(flatten)]
    pub fields: Map<String, Value>,
    /// Present if it has no live version.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub deleted: bool,
    /// When its timed change is undone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revert_at: Option<DateTime<Utc>>,
    /// The revision whose content it then gets back, or 0 if it was new.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revert_to: Option<Revision>,
    /// The rollout under way.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rollout: Option<StagedChange>,
    /// A switch's drill under way, or else its last.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub drill: Option<Drill>,
    /// When a plan that is in force was applied.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub applied_at: Option<DateTime<Utc>>,
    /// Present in lists for a switch that code reads, and that nobody has written.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub discovered: bool,
    /// Present in lists of switches.
    #[serde(flatten)]
    pub usage: Option<Usage>,
}

/// A version that only some clients get.
#[derive(Debug, Serialize, utoipa::ToSchema)]
pub struct StagedChange {
    /// Its revision.
    pub revision: Revision,
    /// When it was staged.
    pub started: DateTime<Utc>,
    /// Who gets it.
    #[serde(flatten)]
    pub rollout: Rollout,
}

impl Version {
    /// This version alone, whatever has happened since.
    pub fn describe(&self) -> Described {
        let fields = self.content.as_ref().map(|content| match self.kind {
            Kind::Config => {
                let format = Format::of(&self.name, content.format).as_str();
                Map::from_iter([("size".into(), content.body.len().into()), ("format".into(), format.into())])
            }
            _ => content.parse().unwrap_or_default(),
        });
        let (revert_at, revert_to, rollout, drill, applied_at, discovered, usage) = Default::default();
        let (name, revision, deleted, fields) =
            (self.name.clone(), self.revision, fields.is_none(), fields.unwrap_or_default());
        Described {
            name,
            revision,
            fields,
            deleted,
            revert_at,
            revert_to,
            rollout,
            drill,
            applied_at,
            discovered,
            usage,
        }
    }
}

impl Document {
    /// The live version, and what is under way.
    pub fn describe(&self) -> Described {
        let mut described = Described { drill: self.head.last_drill.as_deref().cloned(), ..self.live.describe() };
        match self.pending() {
            None => {}
            Some(Pending::Revert { at, to }) => {
                let earlier = self.kept.iter().find(|kept| kept.id == *to).map(|kept| kept.revision);
                (described.revert_at, described.revert_to) = (Some(*at), Some(earlier.unwrap_or_default()));
            }
            Some(Pending::Drill { drill, .. }) => described.drill = Some(drill.clone()),
            Some(Pending::Applied(plan)) => (described.applied_at, described.revert_at) = (Some(plan.at), plan.until),
            Some(Pending::Rollout { rollout, .. }) => {
                described.rollout = self.staged.as_ref().map(|staged| StagedChange {
                    revision: staged.revision,
                    started: staged.time,
                    rollout: rollout.clone(),
                });
            }
        }
        described
    }

    /// [`Self::describe`] as JSON, encoded once.
    pub fn json(&self) -> Bytes {
        let encode = || serde_json::to_vec(&self.describe()).expect("a document serialises without error").into();
        self.json.get_or_init(encode).clone()
    }
}
