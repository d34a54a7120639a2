//! The keys under `ids/`, and what they hold. Times are milliseconds since 1970.

use chrono::{DateTime, Utc};
use floodwall_model::{Name, NodeName};
use floodwall_store::{Key, Op};
use serde::{Deserialize, Serialize};

use crate::time::{Millis, millis};
use crate::{IssuerKind, LONGEST_WINDOW};

pub(super) const ROOT: &str = "ids";
const LAYOUTS: &str = "ids/layouts";
const RESERVATIONS: &str = "ids/reservations";
const HOLDERS: &str = "ids/holders";
const REPORTS: &str = "ids/reports";
const BLOCK: &str = "ids/block";

/// What a key is for.
pub(super) enum Place {
    /// A generator's layout. Written once, and never deleted.
    Layout(Name),
    /// A machine ID's [`Reservation`]. It has no lease, and is never deleted.
    Reservation(Name, u32),
    /// Exists, under a lease, while a machine ID's holder lives.
    Holder(Name, u32),
    /// A node's [`Report`].
    Report(NodeName),
    /// The [`Block`] of the last restore.
    Block,
}

impl Place {
    pub(super) fn key(&self) -> Key {
        match self {
            Self::Layout(generator) => Key::new(LAYOUTS).join(generator),
            Self::Reservation(generator, machine) => Key::new(RESERVATIONS).join(generator).join(&machine.to_string()),
            Self::Holder(generator, machine) => Key::new(HOLDERS).join(generator).join(&machine.to_string()),
            Self::Report(node) => Key::new(REPORTS).join(node),
            Self::Block => Key::new(BLOCK),
        }
    }

    pub(super) fn of(key: &Key) -> Option<Self> {
        if let Some([generator, machine]) = key.below(RESERVATIONS) {
            Some(Self::Reservation(generator.parse().ok()?, machine.parse().ok()?))
        } else if let Some([generator, machine]) = key.below(HOLDERS) {
            Some(Self::Holder(generator.parse().ok()?, machine.parse().ok()?))
        } else if let Some([node]) = key.below(REPORTS) {
            node.parse().ok().map(Self::Report)
        } else if let Some([generator]) = key.below(LAYOUTS) {
            generator.parse().ok().map(Self::Layout)
        } else {
            (key.as_str() == BLOCK).then_some(Self::Block)
        }
    }

    pub(super) fn put(&self, value: &impl Serialize) -> Op {
        Op::put_json(self.key(), value, None)
    }
}

/// No ID of this machine ID has a timestamp above `until`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Reservation {
    /// Where the latest claim starts. `until` never goes below it.
    pub(super) after: Millis,
    pub(super) until: Millis,
    /// The latest claim's secret, until it is released.
    pub(super) holder: Option<Name>,
    pub(super) node: NodeName,
    pub(super) kind: IssuerKind,
    /// The block that the claim was made under. A later one ends the claim.
    pub(super) block: Block,
}

/// A node's time, when it last told.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Report {
    pub(super) time: Millis,
}

/// Reservations that the store has forgotten may reach up to `until`, on any machine ID.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Block {
    pub(super) until: Millis,
}

/// The write that makes a restored store safe. It ends every claim, and blocks new ones on every generator
/// until all reservations made before `now` have passed. Write it after the restored keys, before any server runs.
pub fn block_claims(now: DateTime<Utc>) -> Op {
    Place::Block.put(&Block { until: now.timestamp_millis() + millis(LONGEST_WINDOW) })
}
