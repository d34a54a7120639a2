//! Switches, config files and rules, followed live and read from memory.
//!
//! ```no_run
//! # async fn run(client: floodwall_client::Client) -> Result<(), floodwall_client::Error> {
//! #[derive(serde::Deserialize)]
//! struct Pricing {
//!     discount: f64,
//! }
//!
//! let recommendations = client.switch("recommendations").await?;
//! let pricing = client.config::<Pricing>("pricing.yaml").await?;
//!
//! // On each request. Neither touches the network.
//! let show_bestsellers = recommendations.is_degraded();
//! let discount = pricing.get().discount;
//! # Ok(()) }
//! ```

mod config;
mod disk;
mod feed;
mod gate;
mod held;
mod local;
mod manifest;
mod remote;
mod stream;
mod switch;

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use floodwall_guard::Rule;
use floodwall_model::DocumentName;
pub use floodwall_model::documents::{Format, Kind};

pub use self::config::Config;
use self::feed::Feed;
pub use self::remote::{Document, Edit};
pub use self::switch::Switch;
use crate::{Client, Error, Revision};

/// The rules in force, by name.
pub(crate) type Rules = BTreeMap<DocumentName, Arc<Rule>>;

/// What a client keeps for this, made on first use.
#[derive(Default)]
pub(crate) struct State {
    feed: OnceLock<Arc<Feed>>,
}

/// Where a client's switches, rules and configs come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// A server has sent them to this process.
    Server,
    /// An earlier run left them on disk.
    Cache,
    /// The exported file that the client was given.
    Snapshot,
}

/// How far a client's switches, rules and configs can be trusted.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Freshness {
    /// Where they come from.
    pub source: Source,
    /// The revision that they are as of. It is zero for a snapshot.
    pub revision: Revision,
    /// How long ago they were last known to be right, unless changes are arriving now.
    pub stale_for: Option<Duration>,
    /// Why the override file cannot be used as it is now. Its last good content stays in force.
    pub override_error: Option<String>,
}

impl Client {
    fn feed(&self) -> &Arc<Feed> {
        self.0.documents.feed.get_or_init(|| Feed::start(self.0.link.clone()))
    }

    /// Says how stale the switches, rules and configs are. There is nothing to say until the first is in use.
    ///
    /// ```no_run
    /// # async fn run(client: floodwall_client::Client) -> Result<(), floodwall_client::Error> {
    /// if let Some(age) = client.freshness().and_then(|freshness| freshness.stale_for) {
    ///     eprintln!("the switches may be {age:?} old");
    /// }
    /// # Ok(()) }
    /// ```
    pub fn freshness(&self) -> Option<Freshness> {
        self.0.documents.feed.get()?.freshness()
    }

    /// Waits for the first switches and rules, from a server or else from disk.
    pub(crate) async fn documents_ready(&self) -> Result<(), Error> {
        self.feed().ready(None).await
    }

    /// Calls `listener` with all rules: now if they are known, and on each change, before it is acknowledged.
    /// It must not call the client, nor read a switch or a config.
    pub(crate) fn follow_rules(&self, listener: impl Fn(&Rules) + Send + 'static) {
        self.feed().held.lock().follow_rules(Box::new(listener));
    }

    /// Takes the process's running totals of calls and errors from `totals`, for rollouts to be judged by.
    pub(crate) fn count_calls_with(&self, totals: impl Fn() -> (u64, u64) + Send + Sync + 'static) {
        self.feed().totals.get_or_init(|| Box::new(totals));
    }
}
