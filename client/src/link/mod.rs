//! What every feature of the SDK reaches the servers through, and the background tasks that end with the client.

mod attendance;
mod backoff;
mod calls;
mod connection;
mod failure;
mod patience;
mod signed_revision;
mod standing;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use floodwall_model::{ClientInfo, Namespace, Revision};
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub(crate) use self::backoff::Backoff;
pub(crate) use self::calls::Repeat;
pub(crate) use self::connection::Connection;
pub(crate) use self::failure::error_of;
use self::patience::Patience;
use self::signed_revision::SignedRevision;
use self::standing::Standing;
pub use self::standing::Status;
use crate::cache::Cache;
use crate::{Error, ErrorKind};

/// What the application chose.
pub(crate) struct Settings {
    pub(crate) namespace: Namespace,
    pub(crate) client: ClientInfo,
    pub(crate) cache: Cache,
    pub(crate) snapshot: Option<PathBuf>,
    pub(crate) overrides: Option<PathBuf>,
    pub(crate) timeout: Duration,
}

impl Settings {
    pub(crate) fn zone(&self) -> Option<&str> {
        self.client.labels.get("zone").map(|zone| zone.as_str())
    }
}

/// The servers, as one. Clones share it, and do not keep the client open.
#[derive(Clone)]
pub(crate) struct Link(Arc<Shared>);

struct Shared {
    settings: Settings,
    connections: Vec<Connection>,
    standing: watch::Sender<Standing>,
    patience: Patience,
    signed_revision: SignedRevision,
    written: AtomicU64,
    closing: CancellationToken,
    tasks: TaskTracker,
}

impl Link {
    pub(crate) fn open(urls: &[&str], token: &str, ca: Option<&[u8]>, settings: Settings) -> Result<Self, Error> {
        if urls.is_empty() {
            return Err(Error::invalid("servers", "none is given; set FLOODWALL_URL"));
        }
        let connections =
            urls.iter().map(|url| Connection::new(url, token, ca, settings.cache.clone())).collect::<Result<_, _>>()?;
        let standing = watch::Sender::new(Standing::Lost { since: Instant::now(), cause: None });
        let (patience, signed_revision, written, closing, tasks) = Default::default();
        let link = Self(Arc::new(Shared {
            settings,
            connections,
            standing,
            patience,
            signed_revision,
            written,
            closing,
            tasks,
        }));
        let attending = link.clone();
        link.spawn_to_the_end(async move {
            let Shared { signed_revision, settings: Settings { cache, .. }, closing, .. } = &*attending.0;
            signed_revision.load(cache).await;
            tokio::join!(
                closing.run_until_cancelled(attendance::keep_attending(&attending)),
                signed_revision.keep_saving(cache, closing),
            );
        });
        Ok(link)
    }

    pub(crate) fn settings(&self) -> &Settings {
        &self.0.settings
    }

    /// Notes a revision that this client has written, which its later reads must show.
    pub(crate) fn wrote(&self, revision: Revision) {
        self.0.written.fetch_max(revision.0, Ordering::Relaxed);
    }

    /// The newest revision that this client has written. Reads pass it to [`Connection::at_least`].
    pub(crate) fn written(&self) -> Revision {
        Revision(self.0.written.load(Ordering::Relaxed))
    }

    /// Runs `task` until it ends or the client closes.
    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.spawn_to_the_end(self.0.closing.child_token().run_until_cancelled_owned(task));
    }

    /// Runs a task that watches [`Self::closing`] itself, to tidy up. Closing waits for it, and calls still work.
    pub(crate) fn spawn_to_the_end(&self, task: impl Future<Output: Send> + Send + 'static) {
        self.0.tasks.spawn(task);
    }

    pub(crate) fn closing(&self) -> &CancellationToken {
        &self.0.closing
    }

    /// Refuses work that needs a background task, once those have been told to end.
    pub(crate) fn ensure_open(&self) -> Result<(), Error> {
        if self.0.closing.is_cancelled() { Err(closed()) } else { Ok(()) }
    }

    pub(crate) async fn close(&self) {
        self.0.closing.cancel();
        self.0.tasks.close();
        self.0.tasks.wait().await;
        self.0.standing.send_replace(Standing::Lost { since: Instant::now(), cause: Some(closed()) });
    }
}

fn closed() -> Error {
    Error::new(ErrorKind::Unavailable, "the client is closed")
}
