//! What a room gives the mirror, so that the mirror can keep the room's state in memory.

use async_trait::async_trait;
use floodwall_model::Revision;

use crate::{Error, Event, Snapshot};

/// A room's in-memory picture of its keys. Only the mirror's one task calls these.
#[async_trait]
pub trait View: Send + Sync {
    /// The first part of every key that this view follows.
    fn root(&self) -> &'static str;

    /// Replaces the whole state: at the start, and whenever changes were missed. Build the new state
    /// aside and swap it in whole, since a load can fail half way.
    async fn load(&self, snapshot: &Snapshot) -> Result<(), Error>;

    /// Takes the events of one transaction that lie under the root. Readers must see all or none.
    fn apply(&self, revision: Revision, events: &[Event]);

    /// Ends a run of `apply` calls. Waking watchers here turns a burst into one push.
    fn publish(&self) {}
}
