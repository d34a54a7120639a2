//! What an issuer and the store say to each other.

use std::time::Duration;

use async_trait::async_trait;
use floodwall_model::{Name, NodeName, Problem};
use serde::{Deserialize, Serialize};

use crate::Layout;
use crate::time::{Millis, between};

/// How far ahead a process asks to reserve when it has just started. While machine IDs are scarce it gets no
/// more, so that a crash loop wastes little.
pub(crate) const SHORTEST_WINDOW: Duration = Duration::from_secs(10);
/// No reservation reaches further than this past the clock of the server that made it.
pub const LONGEST_WINDOW: Duration = Duration::from_secs(300);

/// Whether a reservation to `until` still has four fifths of `window` left, so that moving it is not worth a write.
pub(crate) fn is_ample(until: Millis, now: Millis, window: Duration) -> bool {
    between(now, until) > window * 4 / 5
}

/// What sort of process issues.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "store", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum IssuerKind {
    /// A Floodwall server. Some machine IDs are kept for these.
    Server,
    /// An application.
    Sdk,
}

/// An issuer, and how far it wants its reservation to reach.
#[derive(Clone, Debug)]
pub struct Request {
    /// The generator.
    pub generator: Name,
    /// The layout that the issuer has. It must be the stored one.
    pub layout: Layout,
    /// What sort of process asks.
    pub kind: IssuerKind,
    /// The name that its time is reported under.
    pub node: NodeName,
    /// A secret that is new for each claim. By it, a call that is sent again finds its own earlier write.
    pub holder: Name,
    /// The issuer's time.
    pub now: Millis,
    /// The last time to reserve. More may be granted.
    pub until: Millis,
}

/// The sole right to the ticks of one machine ID that start in a span of time. It is never taken back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grant {
    /// The machine ID.
    pub machine: u32,
    /// The span starts just after this.
    pub after: Millis,
    /// The span ends with this.
    pub until: Millis,
}

/// Where reservations are kept. Any call may be lost, delayed or made twice.
#[async_trait]
pub trait Reservations: Send + Sync {
    /// Takes a free machine ID.
    async fn claim(&self, request: &Request) -> Result<Grant, Problem>;

    /// Shows that the holder lives, and moves its reservation on if `until` is later. `None` means that the
    /// claim is lost.
    async fn extend(&self, machine: u32, request: &Request) -> Result<Option<Grant>, Problem>;

    /// Gives the machine ID back. `until` is the last timestamp used, so the issuer must be sealed first.
    async fn release(&self, machine: u32, request: &Request) -> Result<(), Problem>;
}
