//! Setting a client up, from code and from `FLOODWALL_*` variables.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use floodwall_model::{ClientInfo, Namespace, pem, random_hex};

use crate::cache::{Cache, Place};
use crate::link::{Link, Settings};
use crate::{Client, Error, ErrorKind};

const DEFAULT_URL: &str = "http://127.0.0.1:7420";
/// How long the start is held up for a server when there is something on disk to start from.
const PATIENCE_WITH_FALLBACK: Duration = Duration::from_secs(1);

/// Sets up a [`Client`]. Each setting starts from the variable that its method names.
///
/// ```no_run
/// # async fn run(token: String) -> Result<(), floodwall_client::Error> {
/// let client = floodwall_client::Client::builder("shop")
///     .servers(["https://floodwall-1.internal:7420", "https://floodwall-2.internal:7420"])
///     .token(token)
///     .cache_dir("/var/cache/shop")
///     .connect()
///     .await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[must_use]
pub struct Builder {
    app: String,
    servers: Vec<String>,
    token: Option<String>,
    ca: Option<PathBuf>,
    namespace: String,
    id: Option<String>,
    labels: BTreeMap<String, String>,
    cache: CacheChoice,
    snapshot: Option<PathBuf>,
    overrides: Option<PathBuf>,
    accept_store: Option<String>,
    timeout: Duration,
}

#[derive(Clone)]
enum CacheChoice {
    Usual,
    In(PathBuf),
    None,
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

impl Builder {
    pub(crate) fn new(app: String) -> Self {
        let servers = variable("FLOODWALL_URL").unwrap_or_else(|| DEFAULT_URL.into());
        Self {
            app,
            servers: servers.split(',').map(str::to_owned).collect(),
            token: variable("FLOODWALL_TOKEN"),
            ca: variable("FLOODWALL_CA").map(PathBuf::from),
            namespace: variable("FLOODWALL_NAMESPACE").unwrap_or_default(),
            id: variable("FLOODWALL_CLIENT_ID"),
            labels: variable("FLOODWALL_ZONE").map(|zone| ("zone".into(), zone)).into_iter().collect(),
            cache: variable("FLOODWALL_CACHE_DIR").map_or(CacheChoice::Usual, |folder| CacheChoice::In(folder.into())),
            snapshot: variable("FLOODWALL_SNAPSHOT").map(PathBuf::from),
            overrides: variable("FLOODWALL_OVERRIDES").map(PathBuf::from),
            accept_store: variable("FLOODWALL_ACCEPT_STORE"),
            timeout: Duration::from_secs(5),
        }
    }

    /// The servers' URLs (`FLOODWALL_URL`, with commas between them). One is used at a time.
    pub fn servers(self, urls: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { servers: urls.into_iter().map(Into::into).collect(), ..self }
    }

    /// The token (`FLOODWALL_TOKEN`). An application wants one with the `service` role.
    pub fn token(self, token: impl Into<String>) -> Self {
        Self { token: Some(token.into()), ..self }
    }

    /// A PEM file of the authorities to trust for `https://` servers (`FLOODWALL_CA`), in place of the system's.
    pub fn ca(self, file: impl Into<PathBuf>) -> Self {
        Self { ca: Some(file.into()), ..self }
    }

    /// The namespace (`FLOODWALL_NAMESPACE`), by default `default`.
    pub fn namespace(self, namespace: impl Into<String>) -> Self {
        Self { namespace: namespace.into(), ..self }
    }

    /// Names this process among all others (`FLOODWALL_CLIENT_ID`). By default it is new at each start.
    pub fn id(self, id: impl Into<String>) -> Self {
        Self { id: Some(id.into()), ..self }
    }

    /// Adds a label, which staged rollouts can pick clients by.
    pub fn label(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.labels.insert(key.into(), value.into());
        self
    }

    /// The zone that this process runs in (`FLOODWALL_ZONE`). It is the label `zone`.
    pub fn zone(self, zone: impl Into<String>) -> Self {
        self.label("zone", zone)
    }

    /// Where to keep the last state, to restart from while no server answers (`FLOODWALL_CACHE_DIR`). By
    /// default it is below `$XDG_CACHE_HOME/floodwall` or `~/.cache/floodwall`.
    pub fn cache_dir(self, folder: impl Into<PathBuf>) -> Self {
        Self { cache: CacheChoice::In(folder.into()), ..self }
    }

    /// Keeps nothing on disk.
    pub fn no_cache(self) -> Self {
        Self { cache: CacheChoice::None, ..self }
    }

    /// A file from `floodwall export`, to start from with no server and no cache (`FLOODWALL_SNAPSHOT`).
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let (folder, silent) = (tempfile::tempdir()?, std::net::TcpListener::bind("127.0.0.1:0")?);
    /// # let (file, url) = (folder.path().join("export.yaml"), format!("http://{}", silent.local_addr()?));
    /// # let builder = floodwall_client::Client::builder("shop").servers([url]).token("any").no_cache();
    /// let export = r#"
    /// switches:
    ///   reviews: {degraded: true}
    /// rules:
    ///   mail-quota: {kind: rate, resource: mail, limit: 1, per: 1d}
    /// configs:
    ///   retries.json: {text: "3"}
    /// "#;
    /// std::fs::write(&file, export)?;
    ///
    /// // No server answers.
    /// let client = builder.snapshot(file).connect().await?;
    /// assert!(client.switch("reviews").await?.is_degraded());
    /// assert_eq!(*client.config::<u32>("retries.json").await?.get(), 3);
    /// let guard = client.guard().await?;
    /// assert!(guard.try_enter("mail").is_ok() && guard.try_enter("mail").is_err());
    /// # Ok(()) }
    /// ```
    pub fn snapshot(self, file: impl Into<PathBuf>) -> Self {
        Self { snapshot: Some(file.into()), ..self }
    }

    /// A local file whose switches, rules and configs win over the servers' (`FLOODWALL_OVERRIDES`).
    pub fn overrides(self, file: impl Into<PathBuf>) -> Self {
        Self { overrides: Some(file.into()), ..self }
    }

    /// Uses neither a snapshot nor an override file, whatever the variables say.
    #[doc(hidden)]
    pub fn no_local_files(self) -> Self {
        Self { snapshot: None, overrides: None, ..self }
    }

    /// Gives up a cache from any other store for the store with this ID (`FLOODWALL_ACCEPT_STORE`).
    pub fn accept_store(self, store_id: impl Into<String>) -> Self {
        Self { accept_store: Some(store_id.into()), ..self }
    }

    /// How long a call may take, over all the servers that it tries. By default 5 seconds.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Connects. If no server will serve it, the client still starts when it has a cache, a snapshot or an
    /// override file, and keeps trying in the background.
    pub async fn connect(self) -> Result<Client, Error> {
        let missing =
            || Error::new(ErrorKind::Unauthenticated, "there is no token: set FLOODWALL_TOKEN").in_field("token");
        let token = self.token.ok_or_else(missing)?;
        let namespace = Namespace::or_default(&self.namespace)?;
        let host = gethostname::gethostname();
        let id = self.id.unwrap_or_else(|| format!("{}-{}-{}", host.display(), std::process::id(), random_hex::<3>()));
        let client = ClientInfo::new(&id, &self.app, &self.labels)?;

        let mut servers: Vec<_> = self.servers.iter().map(|url| url.trim()).filter(|url| !url.is_empty()).collect();
        servers.sort_unstable();
        servers.dedup();
        let place = match self.cache {
            CacheChoice::In(folder) => Place::Below(folder),
            CacheChoice::Usual => {
                usual_cache_dir().map_or(Place::Nowhere, |root| Place::Usual { root, servers: &servers })
            }
            CacheChoice::None => Place::Nowhere,
        };
        let cache = Cache::open(place, &namespace, &client.app, self.accept_store.as_deref()).await;

        let read = |file: PathBuf| {
            let refuse = |cause: &str| Error::invalid("ca", format!("{}: {cause}", file.display()));
            let bytes = std::fs::read(&file).map_err(|cause| refuse(&cause.to_string()))?;
            pem::certificates(&bytes).map(Vec::from).map_err(refuse)
        };
        let ca = self.ca.map(read).transpose()?;

        let is_overridden = self.overrides.as_ref().is_some_and(|file| file.exists());
        let has_fallback = cache.store_id().is_some() || self.snapshot.is_some() || is_overridden;
        let (snapshot, overrides, timeout) = (self.snapshot, self.overrides, self.timeout);
        let link = Link::open(
            &servers,
            &token,
            ca.as_deref(),
            Settings { namespace, client, cache, snapshot, overrides, timeout },
        )?;
        let client = Client::new(link.clone());
        match link.first_contact(if has_fallback { PATIENCE_WITH_FALLBACK } else { timeout }).await {
            // A refused token counts too: a server that has come back on an empty store knows none.
            Err(cause) if has_fallback => tracing::warn!(%cause, "starting from the state on disk"),
            contact => contact?,
        }
        Ok(client)
    }
}

fn usual_cache_dir() -> Option<PathBuf> {
    let caches = variable("XDG_CACHE_HOME").map(PathBuf::from).or_else(|| Some(std::env::home_dir()?.join(".cache")));
    Some(caches?.join("floodwall"))
}
