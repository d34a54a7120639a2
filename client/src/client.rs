//! The handle that a process holds.

use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::DropGuard;

use crate::link::Link;
use crate::{Builder, Status, discovery, documents, ids, stock, traffic};

const CLOSE_WITHIN: Duration = Duration::from_secs(3);

/// A process's connection to Floodwall. Clones share it, and whatever it hands out keeps it alive.
#[derive(Clone)]
pub struct Client(pub(crate) Arc<Shared>);

/// Background tasks hold a [`Link`], never this, so that dropping the last handle ends them.
pub(crate) struct Shared {
    pub(crate) link: Link,
    pub(crate) discovery: discovery::State,
    pub(crate) documents: documents::State,
    pub(crate) ids: ids::State,
    pub(crate) stock: stock::State,
    pub(crate) traffic: traffic::State,
    _close_on_drop: DropGuard,
}

impl Client {
    /// Starts to set up a client for the application named `app`.
    pub fn builder(app: impl Into<String>) -> Builder {
        Builder::new(app.into())
    }

    pub(crate) fn new(link: Link) -> Self {
        let (discovery, documents, ids, stock, traffic) = Default::default();
        let _close_on_drop = link.closing().clone().drop_guard();
        Self(Arc::new(Shared { link, discovery, documents, ids, stock, traffic, _close_on_drop }))
    }

    /// Names this process in lists of clients.
    pub fn id(&self) -> &str {
        &self.0.link.settings().client.id
    }

    /// Whether the client is connected, and to what.
    pub fn status(&self) -> Status {
        self.0.link.status()
    }

    /// Gives back what the client holds on the servers, and disconnects. Waits 3 seconds at most.
    pub async fn close(&self) {
        drop(tokio::time::timeout(CLOSE_WITHIN, self.0.link.close()).await);
    }
}

impl std::fmt::Debug for Client {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Client").field("id", &self.id()).field("status", &self.status()).finish()
    }
}
