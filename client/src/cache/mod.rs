//! The last state on disk, to start from while no server answers.
//!
//! Files are replaced whole and readable by their owner only, since configs may hold secrets. The cache
//! is a help, not a need: trouble with it is logged, and stops nothing.

mod usual;

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use floodwall_model::{Name, Namespace};
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::task::spawn_blocking;
use xxhash_rust::xxh3::xxh3_128;

const STORE_ID_FILE: &str = "store-id";
const SERVERS_FILE: &str = "servers";

/// Where a cache is kept.
pub(crate) enum Place<'a> {
    /// Below `root`, which serves any number of clusters, in the folder of the one that has these `servers`.
    Usual {
        root: PathBuf,
        servers: &'a [&'a str],
    },
    Below(PathBuf),
    Nowhere,
}

/// One application's files for one namespace. Clones share them.
#[derive(Clone)]
pub(crate) struct Cache(Arc<Shared>);

struct Shared {
    folder: Option<PathBuf>,
    /// The one store that this client's state comes from.
    store_id: OnceLock<String>,
    /// The servers to list in a usual folder, until that is done.
    unlisted: Mutex<Option<String>>,
    has_warned: AtomicBool,
}

/// A name that is safe on any file system, whatever text it stands for.
fn file_name(parts: &[&str]) -> String {
    let readable =
        parts.join("-").chars().filter(|c| c.is_ascii_alphanumeric() || *c == '-').take(60).collect::<String>();
    format!("{readable}-{:032x}", xxh3_128(parts.join("\0").as_bytes()))
}

impl Cache {
    pub(crate) async fn open(place: Place<'_>, namespace: &Namespace, app: &Name, accept_store: Option<&str>) -> Self {
        let application = file_name(&[namespace, app]);
        let (folder, unlisted) = match place {
            Place::Usual { root, servers } => {
                let listed = usual::listing(servers);
                let sought = listed.clone();
                (spawn_blocking(move || usual::folder(&root, &application, &sought)).await.ok(), Some(listed))
            }
            Place::Below(below) => (Some(below.join(application)), None),
            Place::Nowhere => (None, None),
        };
        let store_id = OnceLock::new();
        if let Some(folder) = &folder
            && let Ok(cached) = tokio::fs::read_to_string(folder.join(STORE_ID_FILE)).await
            && accept_store.is_none_or(|accepted| accepted == cached)
        {
            store_id.get_or_init(|| cached);
        }
        Self(Arc::new(Shared { folder, store_id, unlisted: unlisted.into(), has_warned: AtomicBool::new(false) }))
    }

    /// The store that the cache, or the first server reached, belongs to.
    pub(crate) fn store_id(&self) -> Option<&str> {
        self.0.store_id.get().map(String::as_str)
    }

    /// Binds the client to `store_id` unless it is bound already, and returns what it is bound to.
    pub(crate) fn bind(&self, store_id: &str) -> &str {
        self.0.store_id.get_or_init(|| store_id.to_owned())
    }

    /// Whether anything is kept on disk.
    pub(crate) fn is_on(&self) -> bool {
        self.0.folder.is_some()
    }

    /// Files are named after their store too, so that one store's are never read as another's.
    fn path(&self, kind: &str, name: &str) -> Option<PathBuf> {
        Some(self.0.folder.as_ref()?.join(file_name(&[kind, name, self.store_id()?])))
    }

    /// What was last saved under `kind` and `name`.
    pub(crate) async fn load<T: DeserializeOwned + Send + 'static>(&self, kind: &str, name: &str) -> Option<T> {
        self.read(kind, name, |path| Ok(serde_json::from_slice(&fs::read(path)?)?)).await
    }

    /// Saves `value`. Call it from one task per `kind` and `name`, off the path that applies changes.
    pub(crate) async fn save(&self, kind: &str, name: &str, value: impl Serialize + Send + 'static) {
        self.write(kind, name, move |path| replace(path, &serde_json::to_vec(&value)?)).await;
    }

    /// Runs `read`, off the runtime, on the path of `kind` and `name`.
    pub(crate) async fn read<T: Send + 'static>(
        &self,
        kind: &str,
        name: &str,
        read: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
    ) -> Option<T> {
        let path = self.path(kind, name)?;
        let found = spawn_blocking(move || (read(&path), path)).await.ok()?;
        if let (Err(cause), path) = &found
            && cause.kind() != io::ErrorKind::NotFound
        {
            tracing::warn!(%cause, ?path, "ignoring a damaged part of the cache");
        }
        found.0.ok()
    }

    /// Runs `write`, off the runtime, on the path of `kind` and `name`. It may make a file or a folder there.
    pub(crate) async fn write<T: Send + 'static>(
        &self,
        kind: &str,
        name: &str,
        write: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
    ) -> Option<T> {
        let (path, store_id) = (self.path(kind, name)?, self.store_id()?.to_owned());
        let shared = self.0.clone();
        let writing = spawn_blocking(move || {
            let (written, marker) = (write(&path)?, path.with_file_name(STORE_ID_FILE));
            if !fs::read_to_string(&marker).is_ok_and(|saved| saved == store_id) {
                replace(&marker, store_id.as_bytes())?;
            }
            let mut unlisted = shared.unlisted.lock();
            if let Some(servers) = &*unlisted {
                usual::list(&path.with_file_name(SERVERS_FILE), servers)?;
                *unlisted = None;
            }
            Ok::<_, io::Error>(written)
        });
        let written = writing.await.ok()?;
        if let Err(cause) = &written
            && !self.0.has_warned.swap(true, Ordering::Relaxed)
        {
            tracing::warn!(%cause, folder = ?self.0.folder, "cannot write the cache, so a restart may need a server");
        }
        written.ok()
    }
}

/// Opens a file for writing as it is, or makes it.
pub(crate) fn private_file(path: &Path) -> io::Result<fs::File> {
    let mut options = fs::File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.create(true).append(true).open(path)
}

pub(crate) fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let folder = path.parent().expect("cache files lie in a folder");
    fs::create_dir_all(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(bytes)?;
    file.as_file().sync_data()?;
    file.persist(path)?;
    Ok(())
}
