//! Applications at work, through the real SDK. Each call goes into the history.

mod documents;
mod greedy;
mod ids;
mod limits;
mod registry;
mod stock;
mod strangers;
mod watching;

use std::cell::{Cell, RefCell};
use std::time::Duration;

use fastrand::Rng;
use floodwall_client::{Builder, Client, Error, ErrorKind};
use floodwall_harness::{ADMIN_TOKEN, Rest};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use reqwest::RequestBuilder;
use tempfile::TempDir;
use tokio::time::sleep;

pub(crate) use self::documents::{FIRST_MARK, twins};
pub(crate) use self::greedy::{GREEDY, GREEDY_QUOTA, GREEDY_WRITE};
pub(crate) use self::limits::{BURST, MOST_PREFETCHED, RATE, limit_rule};
pub(crate) use self::watching::is_caught_up;
use crate::cluster::Cluster;
use crate::history::History;
use crate::operator::Tokens;

/// The applications that run from start to end.
pub(crate) const STEADY: [&str; 3] = ["shop", "cart", "search"];
/// The one that lives for a moment, again and again.
const RESTARTING: &str = "job";
pub(crate) const APPLICATIONS: [&str; 4] = [STEADY[0], STEADY[1], STEADY[2], RESTARTING];
const TIMEOUT: Duration = Duration::from_secs(2);

/// Who does what, all of which must work again after a fault.
pub(crate) fn all_work() -> impl Iterator<Item = (&'static str, &'static str)> {
    let kinds =
        ["served IDs", "prefetched IDs", "local IDs", "reads", "edits", "registry", "stock", "permits", "pushes"];
    let steady = STEADY.into_iter().flat_map(move |application| kinds.map(|work| (application, work)));
    steady.chain([(RESTARTING, "starts"), (RESTARTING, "local IDs")])
}

/// The HTTP status of the reply, if one comes in time.
pub(crate) async fn status_of(request: RequestBuilder) -> Result<u16, Error> {
    let reply = request.timeout(TIMEOUT).send().await;
    let reply = reply.map_err(|cause| Error::new(ErrorKind::Unavailable, cause.to_string()))?;
    assert_ne!(reply.status(), 500, "no fault excuses an internal error, as from {}", reply.url());
    Ok(reply.status().as_u16())
}

struct Application {
    name: &'static str,
    client: Client,
    /// The servers, by this application's paths.
    urls: Vec<String>,
}

impl Application {
    fn rest(&self) -> Vec<Rest> {
        self.urls.iter().map(|url| Rest::anonymous(url).with_token(ADMIN_TOKEN)).collect()
    }
}

pub(crate) struct Load<'a> {
    history: &'a History,
    steady: Vec<Application>,
    restarting: Builder,
    sale: RefCell<String>,
    tokens: Tokens,
    is_over: Cell<bool>,
    _caches: TempDir,
}

impl<'a> Load<'a> {
    pub(crate) async fn connect(cluster: &Cluster, history: &'a History, sale: &str, tokens: Tokens) -> Self {
        let _caches = tempfile::tempdir().unwrap();
        let builder = |number: usize| {
            let builder = Client::builder(APPLICATIONS[number]).servers(cluster.urls_for(number)).token(ADMIN_TOKEN);
            builder.namespace("default").timeout(TIMEOUT)
        };
        let mut steady = Vec::new();
        for (number, name) in STEADY.into_iter().enumerate() {
            let client = insist(async || builder(number).no_cache().connect().await).await;
            steady.push(Application { name, client, urls: cluster.urls_for(number) });
        }
        let (restarting, sale) = (builder(STEADY.len()).cache_dir(_caches.path()), RefCell::new(sale.into()));
        Self { history, steady, restarting, sale, tokens, is_over: false.into(), _caches }
    }

    /// Works until [`Self::stop`], and then lets each call under way end, so that none is missing from the history.
    pub(crate) async fn run(&self, mut random: Rng) {
        let _fleet = registry::register_fleet(&self.steady[0].client).await;
        let workers = FuturesUnordered::new();
        for application in &self.steady {
            workers.push(self.take_ids(application).boxed_local());
            workers.push(self.edit(application, random.fork()).boxed_local());
            workers.push(self.watch(application).boxed_local());
            workers.push(self.visit(application).boxed_local());
            workers.push(self.buy(application, random.fork()).boxed_local());
            workers.push(self.call_limited(application).boxed_local());
        }
        workers.push(self.change_together(&self.steady[1], random.fork()).boxed_local());
        workers.push(self.check_at_gateway(&self.steady[2], random.fork()).boxed_local());
        workers.push(self.trespass(&self.steady[2], random.fork()).boxed_local());
        workers.push(self.store_greedily(&self.steady[0], random.fork()).boxed_local());
        workers.push(self.restart_again_and_again().boxed_local());
        workers.collect::<()>().await;
    }

    /// Sends the buyers to another sale.
    pub(crate) fn sell(&self, sale: &str) {
        self.sale.replace(sale.into());
    }

    pub(crate) fn stop(&self) {
        self.is_over.set(true);
    }

    /// Rests for `milliseconds`, and says whether to go on.
    async fn after(&self, milliseconds: u64) -> bool {
        sleep(Duration::from_millis(milliseconds)).await;
        !self.is_over.get()
    }
}

/// For setting up, before any fault, when only a busy machine can make a call fail.
async fn insist<T>(call: impl AsyncFn() -> Result<T, Error>) -> T {
    let mut value = None;
    floodwall_harness::eventually("an application is set up", async || {
        value = call().await.inspect_err(|cause| assert_eq!(cause.kind, ErrorKind::Unavailable, "{cause}")).ok();
        value.is_some()
    })
    .await;
    value.unwrap()
}
