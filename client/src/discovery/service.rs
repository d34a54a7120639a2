//! The handle on a watched service.

use std::sync::Arc;

use floodwall_model::{InstanceFilter, Revision, ServiceName};
use tokio::sync::watch;
use tokio::time::timeout;

use super::feed::{Known, Source, Topic};
use super::watches::Subscription;
use super::{Instances, Watches};
use crate::{Client, Error, ErrorKind, Status};

/// A service's instances, kept up to date in memory. They stay as they are while no server answers.
#[derive(Clone)]
pub struct Service {
    pub(crate) client: Client,
    subscription: Arc<Subscription>,
    pub(crate) updates: Updates,
    /// What `changed` compares with.
    seen: Instances,
}

impl Client {
    /// Watches a service. It returns with the first list: a server's, or else the cache's.
    pub async fn service(&self, name: &str) -> Result<Service, Error> {
        self.service_where(name, InstanceFilter::default()).await
    }

    /// Watches those instances of a service that match `filter`. The servers send no others.
    ///
    /// ```no_run
    /// # async fn run(client: floodwall_client::Client) -> Result<(), floodwall_client::Error> {
    /// use floodwall_client::discovery::InstanceFilter;
    ///
    /// let filter = InstanceFilter { zone: Some("east".parse()?), ..Default::default() };
    /// let mut nearby = client.service_where("orders", filter).await?;
    /// println!("now there are {}", nearby.changed().await.len());
    /// # Ok(()) }
    /// ```
    pub async fn service_where(&self, name: &str, filter: InstanceFilter) -> Result<Service, Error> {
        let (link, topic) = (&self.0.link, Topic { service: ServiceName::new(name)?, filter });
        // A server would end the stream that all watches share.
        topic.filter.check()?;
        link.ensure_open()?;
        let subscription = self.0.discovery.watches.get_or_init(|| Watches::start(link)).subscribe(topic).await?;
        let mut known = subscription.feed.known.subscribe();
        let (patience, is_cached) = (link.settings().timeout, known.borrow().source != Source::Nowhere);
        let answer = timeout(patience, async { drop(known.wait_for(|known| known.source == Source::Server).await) });
        if is_cached {
            link.wait_briefly(answer).await;
        } else {
            drop(answer.await);
        }
        if known.borrow().source == Source::Nowhere {
            let cause = match self.status() {
                Status::Disconnected { cause: Some(cause), .. } => cause,
                _ => Error::new(ErrorKind::Unavailable, format!("no answer within {patience:?}")),
            };
            return Err(Error { detail: format!("{name:?} is not in the cache, and {cause}"), ..cause });
        }
        Ok(Service { client: self.clone(), seen: subscription.feed.instances(), subscription, updates: Updates(known) })
    }
}

impl Service {
    /// The service's name.
    pub fn name(&self) -> &str {
        &self.subscription.feed.topic.service
    }

    /// The instances now, from memory.
    pub fn instances(&self) -> Instances {
        self.subscription.feed.instances()
    }

    /// Waits until the instances differ from those that this handle last returned here, or started with.
    /// A slow reader gets the latest, not each step. It is safe to cancel.
    pub async fn changed(&mut self) -> Instances {
        loop {
            let now = self.updates.next().await;
            if !Arc::ptr_eq(&now.list, &self.seen.list) {
                self.seen = now.clone();
                return now;
            }
        }
    }

    /// Holds back the confirmation of each revision until the sender has reached it, or is dropped.
    pub(crate) fn follow(&self) -> watch::Sender<Revision> {
        self.subscription.feed.follow()
    }
}

/// A service's updates, for a background task: they do not keep the client open.
#[derive(Clone)]
pub(crate) struct Updates(watch::Receiver<Known>);

impl Updates {
    pub(crate) fn latest(&mut self) -> Instances {
        self.0.borrow_and_update().instances.clone()
    }

    /// Waits for any update, even one that only moves the revision.
    pub(crate) async fn next(&mut self) -> Instances {
        if self.0.changed().await.is_err() {
            std::future::pending::<()>().await;
        }
        self.latest()
    }
}

impl std::fmt::Debug for Service {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Service").field("name", &self.name()).field("instances", &self.instances().len()).finish()
    }
}
