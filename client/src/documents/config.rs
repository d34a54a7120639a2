//! A config file as a live, typed value.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arc_swap::ArcSwap;
use floodwall_model::DocumentName;
use serde::de::DeserializeOwned;
use tokio::sync::watch;

use super::gate::{Gate, Update};
use super::held::Version;
use super::{Format, Kind};
use crate::{Client, Error, ErrorKind, Revision};

type Parse<T> = Box<dyn Fn(&Version) -> Result<T, String> + Send + Sync>;

/// One handle's reading of a config, whatever its type.
pub(super) trait Reader: Send + Sync {
    /// Parses `version`, unless the value came from the same bytes.
    fn prepare(self: Arc<Self>, version: &Version) -> Result<Box<dyn Update>, String>;
}

struct Live<T> {
    parse: Parse<T>,
    value: ArcSwap<T>,
    is_changing: AtomicBool,
    /// What the value was parsed from.
    source: watch::Sender<Version>,
    gate: Arc<Gate>,
}

/// A parser's panic must not end the task that all documents arrive on.
fn parse_safely<T>(parse: &Parse<T>, version: &Version) -> Result<Arc<T>, String> {
    catch_unwind(AssertUnwindSafe(|| parse(version).map(Arc::new)))
        .unwrap_or_else(|_| Err("its parser panicked".into()))
}

impl<T: Send + Sync + 'static> Reader for Live<T> {
    fn prepare(self: Arc<Self>, version: &Version) -> Result<Box<dyn Update>, String> {
        let is_new = !self.source.borrow().has_content_of(version);
        let value = is_new.then(|| parse_safely(&self.parse, version)).transpose()?;
        Ok(Box::new(Parsed { live: self, version: version.clone(), value }))
    }
}

struct Parsed<T> {
    live: Arc<Live<T>>,
    version: Version,
    value: Option<Arc<T>>,
}

impl<T: Send + Sync> Update for Parsed<T> {
    fn mark(&self) {
        self.live.is_changing.store(true, Ordering::Release);
    }

    fn write(self: Box<Self>) {
        let Self { live, version, value } = *self;
        let is_new = value.map(|value| live.value.store(value)).is_some();
        live.source.send_if_modified(|source| {
            *source = version;
            is_new
        });
        live.is_changing.store(false, Ordering::Release);
    }
}

/// A config file's latest good value. A version that does not parse is reported to the servers, and changes nothing.
pub struct Config<T> {
    live: Arc<Live<T>>,
    seen: watch::Receiver<Version>,
    name: DocumentName,
    client: Client,
}

impl<T> Config<T> {
    /// The value now.
    pub fn get(&self) -> Arc<T> {
        let _waited = self.live.is_changing.load(Ordering::Acquire).then(|| self.live.gate.pass());
        self.live.value.load_full()
    }

    /// Waits until the file differs from when this handle last did so, and gives the latest value.
    pub async fn changed(&mut self) -> Arc<T> {
        self.seen.changed().await.expect("the handle holds the sender");
        self.get()
    }

    /// The revision of the value. It is zero for one from a snapshot or an override.
    pub fn revision(&self) -> Revision {
        self.seen.borrow().revision
    }

    /// Why the servers' latest version is not in use, if it is not.
    pub fn rejection(&self) -> Option<String> {
        self.client.feed().held.lock().rejection(Kind::Config, &self.name)
    }
}

impl<T> Clone for Config<T> {
    fn clone(&self) -> Self {
        Self { live: self.live.clone(), seen: self.seen.clone(), name: self.name.clone(), client: self.client.clone() }
    }
}

impl<T> fmt::Debug for Config<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Config").field("name", &self.name).field("revision", &self.revision()).finish()
    }
}

impl Client {
    /// Follows a JSON, YAML or TOML config as a `T`. This fails unless a version that parses is found: in the
    /// override file, on a server, in the cache or in the snapshot.
    pub async fn config<T: DeserializeOwned + Send + Sync + 'static>(&self, name: &str) -> Result<Config<T>, Error> {
        let file = name.to_owned();
        self.follow_config(name, Box::new(move |version| Format::of(&file, version.format).parse(&version.body))).await
    }

    /// As [`Self::config`], with a parser of your own. It can also refuse values that make no sense. It runs on
    /// the client's task, and must not call the client.
    ///
    /// ```no_run
    /// # async fn run(client: floodwall_client::Client) -> Result<(), floodwall_client::Error> {
    /// let banner = client.config_with("banner.txt", |bytes| String::from_utf8(bytes.to_vec())).await?;
    /// # Ok(()) }
    /// ```
    pub async fn config_with<T: Send + Sync + 'static, E: fmt::Display>(
        &self,
        name: &str,
        parse: impl Fn(&[u8]) -> Result<T, E> + Send + Sync + 'static,
    ) -> Result<Config<T>, Error> {
        self.follow_config(name, Box::new(move |version| parse(&version.body).map_err(|why| why.to_string()))).await
    }

    async fn follow_config<T: Send + Sync + 'static>(&self, name: &str, parse: Parse<T>) -> Result<Config<T>, Error> {
        let (name, feed) = (DocumentName::new(name)?, self.feed());
        feed.fetch_config(&name).await?;
        let config = self.read_config(name, parse);
        if config.is_err() {
            // Most applications exit on this error.
            feed.until_rejections_are_heard().await;
        }
        config
    }

    fn read_config<T: Send + Sync + 'static>(&self, name: DocumentName, parse: Parse<T>) -> Result<Config<T>, Error> {
        let feed = self.feed();
        let mut held = feed.held.lock();
        let (version, value) = match held.first_usable(&name, |version| parse_safely(&parse, version)) {
            Ok(usable) => usable,
            Err(Some(why)) => {
                held.reject(&name, why.clone());
                feed.announce();
                return Err(Error::new(ErrorKind::Invalid, format!("config \"{name}\" cannot be used: {why}")));
            }
            Err(None) => {
                let namespace = &feed.link.settings().namespace;
                return Err(Error::new(
                    ErrorKind::NotFound,
                    format!("there is no config \"{name}\" in namespace \"{namespace}\""),
                ));
            }
        };
        let (source, seen) = watch::channel(version);
        let live = Arc::new(Live { parse, value: value.into(), is_changing: false.into(), source, gate: held.gate() });
        held.add_reader(&name, Arc::<Live<T>>::downgrade(&live));
        drop(held);
        feed.announce();
        Ok(Config { live, seen, name, client: self.clone() })
    }
}
