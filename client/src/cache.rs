//! The last state on disk, to start from while no server answers.
//!
//! Files are replaced whole and readable by their owner only, since configs may hold secrets. The cache
//! is a help, not a need: trouble with it is logged, and stops nothing.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use floodwall_model::{Name, Namespace};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::task::spawn_blocking;
use xxhash_rust::xxh3::xxh3_128;

const STORE_ID_FILE: &str = "store-id";

/// One application's files for one namespace. Clones share them.
#[derive(Clone)]
pub(crate) struct Cache(Arc<Shared>);

struct Shared {
    folder: Option<PathBuf>,
    /// The one store that this client's state comes from.
    store_id: OnceLock<String>,
    has_warned: AtomicBool,
}

/// A name that is safe on any file system, whatever text it stands for.
fn file_name(parts: &[&str]) -> String {
    let readable =
        parts.join("-").chars().filter(|c| c.is_ascii_alphanumeric() || *c == '-').take(60).collect::<String>();
    format!("{readable}-{:032x}", xxh3_128(parts.join("\0").as_bytes()))
}

impl Cache {
    pub(crate) async fn open(
        below: Option<PathBuf>,
        namespace: &Namespace,
        app: &Name,
        accept_store: Option<&str>,
    ) -> Self {
        let folder = below.map(|below| below.join(file_name(&[namespace, app])));
        let store_id = OnceLock::new();
        if let Some(folder) = &folder
            && let Ok(cached) = tokio::fs::read_to_string(folder.join(STORE_ID_FILE)).await
            && accept_store.is_none_or(|accepted| accepted == cached)
        {
            store_id.get_or_init(|| cached);
        }
        Self(Arc::new(Shared { folder, store_id, has_warned: AtomicBool::new(false) }))
    }

    /// The store that the cache, or the first server reached, belongs to.
    pub(crate) fn store_id(&self) -> Option<&str> {
        self.0.store_id.get().map(String::as_str)
    }

    /// Binds the client to `store_id` unless it is bound already, and returns what it is bound to.
    pub(crate) fn bind(&self, store_id: &str) -> &str {
        self.0.store_id.get_or_init(|| store_id.to_owned())
    }

    /// Files are named after their store too, so that one store's are never read as another's.
    fn path(&self, kind: &str, name: &str) -> Option<(PathBuf, String)> {
        let store_id = self.store_id()?;
        Some((
            self.0.folder.as_ref()?.join(file_name(&[kind, name, store_id])).with_extension("json"),
            store_id.to_owned(),
        ))
    }

    /// What was last saved under `kind` and `name`.
    pub(crate) async fn load<T: DeserializeOwned>(&self, kind: &str, name: &str) -> Option<T> {
        let (path, _) = self.path(kind, name)?;
        let bytes = tokio::fs::read(&path).await.ok()?;
        serde_json::from_slice(&bytes)
            .inspect_err(|cause| tracing::warn!(%cause, ?path, "ignoring a damaged cache file"))
            .ok()
    }

    /// Saves `value`. Call it from one task per `kind` and `name`, off the path that applies changes.
    pub(crate) async fn save(&self, kind: &str, name: &str, value: impl Serialize + Send + 'static) {
        let Some((path, store_id)) = self.path(kind, name) else { return };
        let saved = spawn_blocking(move || {
            replace(&path, &serde_json::to_vec(&value)?)?;
            let marker = path.with_file_name(STORE_ID_FILE);
            if fs::read_to_string(&marker).is_ok_and(|saved| saved == store_id) {
                Ok(())
            } else {
                replace(&marker, store_id.as_bytes())
            }
        });
        if let Ok(Err(cause)) = saved.await
            && !self.0.has_warned.swap(true, Ordering::Relaxed)
        {
            tracing::warn!(%cause, folder = ?self.0.folder, "cannot write the cache, so a restart will need a server");
        }
    }
}

fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let folder = path.parent().expect("cache files lie in a folder");
    fs::create_dir_all(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(bytes)?;
    file.as_file().sync_data()?;
    file.persist(path)?;
    Ok(())
}
