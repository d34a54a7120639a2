//! The handle that a process holds.

use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::DropGuard;

use crate::link::Link;
use crate::{Builder, Status};

const CLOSE_WITHIN: Duration = Duration::from_secs(3);

/// A process's connection to Floodwall. Clones share it, and whatever it hands out keeps it alive.
#[derive(Clone)]
pub struct Client(pub(crate) Arc<Shared>);

/// Background tasks hold a [`Link`], never this, so that dropping the last handle ends them.
pub(crate) struct Shared {
    pub(crate) link: Link,
    #[cfg(feature = "discovery")]
    pub(crate) discovery: crate::discovery::State,
    #[cfg(feature = "documents")]
    pub(crate) documents: crate::documents::State,
    #[cfg(feature = "ids")]
    pub(crate) ids: crate::ids::State,
    #[cfg(feature = "stock")]
    pub(crate) stock: crate::stock::State,
    #[cfg(feature = "traffic")]
    pub(crate) traffic: crate::traffic::State,
    _close_on_drop: DropGuard,
}

impl Client {
    /// Starts to set up a client for the application named `app`.
    pub fn builder(app: impl Into<String>) -> Builder {
        Builder::new(app.into())
    }

    pub(crate) fn new(link: Link) -> Self {
        Self(Arc::new(Shared {
            #[cfg(feature = "discovery")]
            discovery: Default::default(),
            #[cfg(feature = "documents")]
            documents: Default::default(),
            #[cfg(feature = "ids")]
            ids: Default::default(),
            #[cfg(feature = "stock")]
            stock: Default::default(),
            #[cfg(feature = "traffic")]
            traffic: Default::default(),
            _close_on_drop: link.closing().clone().drop_guard(),
            link,
        }))
    }

    /// Names this process in lists of clients.
    pub fn id(&self) -> &str {
        &self.0.link.settings().client.id
    }

    /// Whether the client is connected, and to what.
    ///
    /// ```no_run
    /// # async fn run(client: floodwall_client::Client) -> Result<(), floodwall_client::Error> {
    /// if let floodwall_client::Status::Disconnected { duration, .. } = client.status() {
    ///     eprintln!("working from the last state for {duration:?}");
    /// }
    /// # Ok(()) }
    /// ```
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
