//! What a client knows of one service, and who must have acted on a change before it is confirmed.

use std::sync::Arc;
use std::time::Duration;

use floodwall_model::{InstanceFilter, Revision, ServiceName};
use floodwall_proto::v1::{ServiceSubscription, ServiceUpdate};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::Instances;
use crate::cache::Cache;

const CACHE_KIND: &str = "service";
const SAVE_AT_MOST_EVERY: Duration = Duration::from_secs(1);

/// What is watched.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Topic {
    pub(super) service: ServiceName,
    pub(super) filter: InstanceFilter,
}

impl Topic {
    fn cache_name(&self) -> String {
        serde_json::to_string(&(&self.service, &self.filter)).expect("names and text are JSON")
    }

    pub(super) async fn cached(&self, cache: &Cache) -> Option<Instances> {
        cache.load(CACHE_KIND, &self.cache_name()).await
    }
}

/// Where a feed's instances come from, from worst to best.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum Source {
    Nowhere,
    Disk,
    Server,
}

pub(super) struct Known {
    pub(super) instances: Instances,
    pub(super) source: Source,
}

pub(super) struct Feed {
    pub(super) topic: Topic,
    pub(super) known: watch::Sender<Known>,
    /// The newest revision that a server wants confirmed.
    asked: watch::Sender<Revision>,
    /// For each balancer, the revision up to which it has let go of what was removed.
    followers: Mutex<Vec<watch::Receiver<Revision>>>,
}

impl Feed {
    pub(super) fn new(topic: Topic, cached: Option<Instances>) -> Self {
        let source = if cached.is_some() { Source::Disk } else { Source::Nowhere };
        let known = watch::Sender::new(Known { instances: cached.unwrap_or_default(), source });
        Self { topic, known, asked: watch::Sender::default(), followers: Mutex::default() }
    }

    pub(super) fn instances(&self) -> Instances {
        self.known.borrow().instances.clone()
    }

    pub(super) fn subscription(&self, id: u64) -> ServiceSubscription {
        let Topic { service, filter } = self.topic.clone();
        let after = self.instances().revision().0;
        ServiceSubscription { id, service: service.to_string(), filter: Some(filter.into()), after }
    }

    /// Applies `update` whole. Returns false, having changed nothing, if it would be a step back.
    pub(super) fn apply(&self, update: ServiceUpdate) -> bool {
        let confirm = update.confirm;
        let Some(instances) = self.instances().after(update) else { return false };
        let revision = instances.revision();
        self.known.send_replace(Known { instances, source: Source::Server });
        if confirm {
            self.asked.send_replace(revision);
        }
        true
    }

    pub(super) fn follow(&self) -> watch::Sender<Revision> {
        let (settled, follower) = watch::channel(Revision::ZERO);
        let mut followers = self.followers.lock();
        followers.retain(|follower| follower.has_changed().is_ok());
        followers.push(follower);
        settled
    }

    /// Calls `confirm` with each revision asked about, once every follower has settled it. It never returns.
    pub(super) fn keep_confirming<F: Fn(Revision)>(self: Arc<Self>, confirm: F) -> impl Future<Output = ()> {
        // Now, and not on the first poll, by when an update may have come.
        let mut asked = self.asked.subscribe();
        async move {
            while asked.changed().await.is_ok() {
                let revision = *asked.borrow_and_update();
                let followers = self.followers.lock().clone();
                for mut follower in followers {
                    drop(follower.wait_for(|settled| *settled >= revision).await);
                }
                confirm(revision);
            }
        }
    }

    /// Keeps the cache up to date, and saves once more when `ended`.
    pub(super) async fn keep_saving(&self, cache: &Cache, ended: &CancellationToken) {
        let (mut known, name) = (self.known.subscribe(), self.topic.cache_name());
        let mut saved = None;
        loop {
            let last_round = ended.is_cancelled();
            let (instances, source) = {
                let known = known.borrow_and_update();
                (known.instances.clone(), known.source)
            };
            if source == Source::Server && saved.replace(instances.revision()) != Some(instances.revision()) {
                cache.save(CACHE_KIND, &name, instances).await;
                ended.run_until_cancelled(sleep(SAVE_AT_MOST_EVERY)).await;
            }
            if last_round {
                return;
            }
            ended.run_until_cancelled(known.changed()).await;
        }
    }
}
