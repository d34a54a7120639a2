//! Who follows each service on this server. An entry lasts only as long as its subscription, so following
//! names that do not exist leaves nothing behind.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use floodwall_model::{ClientInfo, Revision};
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::ServicePath;

/// Where one watcher learns which of its subscriptions to look at.
pub(crate) struct Inbox {
    /// A watcher that names itself is a caller of what it follows.
    client: Option<ClientInfo>,
    due: Mutex<BTreeSet<u64>>,
    filled: Notify,
}

impl Inbox {
    pub(crate) fn new(client: Option<ClientInfo>) -> Arc<Self> {
        Arc::new(Self { client, due: Mutex::default(), filled: Notify::new() })
    }

    pub(super) fn is_callers(&self) -> bool {
        self.client.is_some()
    }

    pub(super) fn put(&self, subscription: u64) {
        self.due.lock().insert(subscription);
        self.filled.notify_one();
    }

    pub(super) fn withdraw(&self, subscription: u64) {
        self.due.lock().remove(&subscription);
    }

    /// Safe to cancel.
    pub(crate) async fn take(&self) -> BTreeSet<u64> {
        self.filled.notified().await;
        std::mem::take(&mut self.due.lock())
    }
}

struct Follower {
    inbox: Arc<Inbox>,
    subscription: u64,
    /// Up to this revision, the watcher has confirmed all that it had to.
    settled: AtomicU64,
}

#[derive(Default)]
struct Table {
    by_service: HashMap<ServicePath, HashMap<u64, Arc<Follower>>>,
    count: usize,
    last_ticket: u64,
}

#[derive(Default)]
pub(crate) struct Followers(Arc<Mutex<Table>>);

/// Follows a service until it is dropped.
pub(crate) struct Following {
    table: Arc<Mutex<Table>>,
    pub(super) service: ServicePath,
    ticket: u64,
    follower: Arc<Follower>,
}

impl Followers {
    pub(crate) fn add(&self, service: ServicePath, inbox: Arc<Inbox>, subscription: u64) -> Following {
        let follower = Arc::new(Follower { inbox, subscription, settled: AtomicU64::new(0) });
        let mut table = self.0.lock();
        table.count += 1;
        table.last_ticket += 1;
        let ticket = table.last_ticket;
        table.by_service.entry(service.clone()).or_default().insert(ticket, follower.clone());
        Following { table: self.0.clone(), service, ticket, follower }
    }

    pub(crate) fn count(&self) -> usize {
        self.0.lock().count
    }

    /// Whether any follow `service`.
    pub(crate) fn follow(&self, service: &ServicePath) -> bool {
        self.0.lock().by_service.contains_key(service)
    }

    pub(crate) fn services(&self) -> Vec<ServicePath> {
        self.0.lock().by_service.keys().cloned().collect()
    }

    /// Wakes the followers of `service`, and returns how many there are.
    pub(crate) fn tell(&self, service: &ServicePath) -> usize {
        let table = self.0.lock();
        let followers = table.by_service.get(service).into_iter().flat_map(HashMap::values);
        followers.map(|follower| follower.inbox.put(follower.subscription)).count()
    }

    /// Visits each caller's subscriptions to `service`, with the revision that it has settled.
    pub(crate) fn each_caller(&self, service: &ServicePath, mut visit: impl FnMut(&ClientInfo, Revision)) {
        for follower in self.0.lock().by_service.get(service).into_iter().flat_map(HashMap::values) {
            if let Some(client) = &follower.inbox.client {
                visit(client, Revision(follower.settled.load(Ordering::Relaxed)));
            }
        }
    }
}

impl Following {
    pub(super) fn settle(&self, revision: Revision) {
        self.follower.settled.fetch_max(revision.0, Ordering::Relaxed);
    }
}

impl Drop for Following {
    fn drop(&mut self) {
        let mut table = self.table.lock();
        table.count -= 1;
        if let Some(followers) = table.by_service.get_mut(&self.service) {
            followers.remove(&self.ticket);
            if followers.is_empty() {
                table.by_service.remove(&self.service);
            }
        }
    }
}
