//! The one stream that carries all of a client's watches.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use floodwall_proto::v1::registry_client::RegistryClient;
use floodwall_proto::v1::{UpdateConfirmation, WatchServicesRequest};
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tokio_util::sync::DropGuard;
use tonic::Status;

use super::Instances;
use super::feed::{Feed, Topic};
use crate::link::{Connection, Link};
use crate::{Error, ErrorKind};

/// What a server allows on one stream.
const MAX_SUBSCRIPTIONS: usize = 10_000;
const LARGEST_SNAPSHOT: usize = 1 << 30;

pub(super) struct Watches {
    link: Link,
    table: Mutex<Table>,
}

#[derive(Default)]
struct Table {
    feeds: HashMap<u64, Arc<Feed>>,
    subscriptions: HashMap<Topic, Weak<Subscription>>,
    next_id: u64,
    /// Into the open stream. What is sent while there is none is not missed: the next starts from `feeds`.
    requests: Option<mpsc::UnboundedSender<WatchServicesRequest>>,
}

impl Table {
    fn send(&self, request: WatchServicesRequest) {
        if let Some(requests) = &self.requests {
            drop(requests.send(request));
        }
    }
}

/// Keeps a feed fed, until it is dropped.
pub(super) struct Subscription {
    pub(super) feed: Arc<Feed>,
    id: u64,
    watches: Arc<Watches>,
    _end_tasks: DropGuard,
}

impl Watches {
    pub(super) fn start(link: &Link) -> Arc<Self> {
        let watches = Arc::new(Self { link: link.clone(), table: Mutex::default() });
        let this = watches.clone();
        link.spawn(async move { this.link.keep_open("discovery", |connection| this.stream(connection)).await });
        watches
    }

    /// The subscription to `topic`, which all of its watchers share.
    pub(super) async fn subscribe(self: &Arc<Self>, topic: Topic) -> Result<Arc<Subscription>, Error> {
        let existing = |table: &Table| table.subscriptions.get(&topic).and_then(Weak::upgrade);
        if let Some(subscription) = existing(&self.table.lock()) {
            return Ok(subscription);
        }
        let cached = topic.cached(&self.link.settings().cache).await;
        let mut table = self.table.lock();
        existing(&table).map_or_else(|| self.add(&mut table, topic.clone(), cached), Ok)
    }

    fn add(
        self: &Arc<Self>,
        table: &mut Table,
        topic: Topic,
        cached: Option<Instances>,
    ) -> Result<Arc<Subscription>, Error> {
        if table.feeds.len() >= MAX_SUBSCRIPTIONS {
            let detail = format!("a client may watch at most {MAX_SUBSCRIPTIONS} services; drop those it is done with");
            return Err(Error::new(ErrorKind::Exhausted, detail));
        }
        table.next_id += 1;
        let (id, feed) = (table.next_id, Arc::new(Feed::new(topic.clone(), cached)));
        let ended = self.link.closing().child_token();

        let this = self.clone();
        let confirming = feed.clone().keep_confirming(move |revision| {
            let confirm = vec![UpdateConfirmation { subscription: id, revision: revision.0 }];
            this.table.lock().send(WatchServicesRequest { confirm, ..Default::default() });
        });
        let (saved, cache, end) = (feed.clone(), self.link.settings().cache.clone(), ended.clone());
        self.link.spawn_to_the_end(async move {
            tokio::join!(end.run_until_cancelled(confirming), saved.keep_saving(&cache, &end))
        });

        table.send(WatchServicesRequest { subscribe: vec![feed.subscription(id)], ..Default::default() });
        table.feeds.insert(id, feed.clone());
        let subscription = Arc::new(Subscription { feed, id, watches: self.clone(), _end_tasks: ended.drop_guard() });
        table.subscriptions.insert(topic, Arc::downgrade(&subscription));
        Ok(subscription)
    }

    /// Starts the requests of a new stream, which resume each feed from the revision that it holds.
    fn resume(&self) -> UnboundedReceiverStream<WatchServicesRequest> {
        let (settings, (requests, outgoing)) = (self.link.settings(), mpsc::unbounded_channel());
        let mut table = self.table.lock();
        table.requests = Some(requests);
        let (namespace, client) = (settings.namespace.to_string(), Some((&settings.client).into()));
        table.send(WatchServicesRequest { namespace, client, ..Default::default() });
        for (id, feed) in &table.feeds {
            table.send(WatchServicesRequest { subscribe: vec![feed.subscription(*id)], ..Default::default() });
        }
        outgoing.into()
    }

    async fn stream(&self, connection: Connection) -> Result<(), Status> {
        let mut registry = RegistryClient::new(connection).max_decoding_message_size(LARGEST_SNAPSHOT);
        let mut updates = registry.watch(self.resume()).await?.into_inner();
        while let Some(update) = updates.message().await? {
            let feed = self.table.lock().feeds.get(&update.subscription).cloned();
            if feed.is_some_and(|feed| !feed.apply(update)) {
                return Err(Status::unavailable("the server is behind this client"));
            }
        }
        Ok(())
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let mut table = self.watches.table.lock();
        table.feeds.remove(&self.id);
        // A new subscription to the topic may have taken this one's place already.
        if table.subscriptions.get(&self.feed.topic).is_some_and(|current| current.strong_count() == 0) {
            table.subscriptions.remove(&self.feed.topic);
        }
        table.send(WatchServicesRequest { unsubscribe: vec![self.id], ..Default::default() });
    }
}
