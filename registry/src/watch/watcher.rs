//! One client's subscriptions.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use bytes::Bytes;
use floodwall_access::{Caller, Role};
use floodwall_model::{ClientInfo, InstanceFilter, Namespace, Problem, ProblemKind, Revision, ServiceName};

use super::followers::{Following, Inbox};
use crate::state::{Asked, Effect, Encoded, Service};
use crate::{Registry, ServicePath, Update};

const MOST_PER_WATCHER: usize = 10_000;
const MOST_PER_SERVER: usize = 1_000_000;

/// An update for one subscription.
pub struct Push {
    /// The ID that the client gave the subscription.
    pub subscription: u64,
    /// The encoded [`Update`], shared with all who need the same one.
    pub update: Bytes,
    /// Whether the client must answer with [`Watcher::confirm`].
    pub confirm: bool,
}

struct Subscription {
    following: Following,
    filter: InstanceFilter,
    /// The revision that the client holds once it has applied all that was sent.
    cursor: Revision,
    answered: bool,
    /// The latest update that awaits confirmation.
    owed: Option<Revision>,
}

/// Follows any number of services in one namespace, until it is dropped.
pub struct Watcher {
    registry: Arc<Registry>,
    namespace: Namespace,
    inbox: Arc<Inbox>,
    subscriptions: HashMap<u64, Subscription>,
    /// Taken from the inbox together, so that a busy service cannot starve the others.
    round: BTreeSet<u64>,
}

impl Registry {
    /// A watcher with no subscriptions yet. If it names its `client`, drains wait for its confirmations.
    pub fn watcher(
        self: &Arc<Self>,
        caller: &Caller,
        namespace: Namespace,
        client: Option<ClientInfo>,
    ) -> Result<Watcher, Problem> {
        caller.require(Role::Viewer, &namespace)?;
        let (subscriptions, round) = Default::default();
        Ok(Watcher { registry: self.clone(), namespace, inbox: Inbox::new(client), subscriptions, round })
    }
}

impl Watcher {
    /// Starts or replaces subscription `id`. `after` is the revision that the client holds, or zero.
    pub async fn subscribe(
        &mut self,
        id: u64,
        name: ServiceName,
        filter: InstanceFilter,
        after: Revision,
    ) -> Result<(), Problem> {
        filter.check()?;
        let followers = &self.registry.catalog.followers;
        let full = self.subscriptions.len() >= MOST_PER_WATCHER || followers.count() >= MOST_PER_SERVER;
        if full && !self.subscriptions.contains_key(&id) {
            let detail = format!("a watch holds at most {MOST_PER_WATCHER} subscriptions, a server {MOST_PER_SERVER}");
            return Err(Problem::new(ProblemKind::Exhausted, detail));
        }
        self.registry.mirror.reach(after).await?;
        let following = followers.add(ServicePath { namespace: self.namespace.clone(), name }, self.inbox.clone(), id);
        self.subscriptions.insert(id, Subscription { following, filter, cursor: after, answered: false, owed: None });
        self.inbox.put(id);
        Ok(())
    }

    /// Ends subscription `id`, if there is one.
    pub fn unsubscribe(&mut self, id: u64) {
        self.subscriptions.remove(&id);
        self.inbox.withdraw(id);
    }

    /// Notes that the client sends no more calls to what the updates up to `revision` took away.
    pub fn confirm(&mut self, id: u64, revision: Revision) {
        let Some(subscription) = self.subscriptions.get_mut(&id).filter(|it| it.answered) else { return };
        subscription.owed.take_if(|owed| *owed <= revision);
        subscription.following.settle(if subscription.owed.is_none() { subscription.cursor } else { revision });
    }

    /// Waits for the next update. `format` must tell this `encode` from all others. Safe to cancel.
    pub async fn next(&mut self, format: &str, encode: fn(Update) -> Bytes) -> Push {
        loop {
            while let Some(id) = self.round.pop_first() {
                let Some(subscription) = self.subscriptions.get_mut(&id) else { continue };
                let state = self.registry.catalog.state.read();
                let path = &subscription.following.service;
                let news = state.read(path, |service| subscription.news(service, format, encode));
                drop(state);
                if let Some((update, confirm)) = news.and_then(|news| subscription.advance(news)) {
                    self.registry.metrics.pushes.inc();
                    return Push { subscription: id, update, confirm: confirm && self.inbox.is_callers() };
                }
            }
            self.round = self.inbox.take().await;
        }
    }
}

impl Subscription {
    fn news(&self, service: &Service, format: &str, encode: fn(Update) -> Bytes) -> Option<(Revision, Encoded)> {
        if self.answered && service.revision <= self.cursor {
            return None;
        }
        let (since, revision) = (service.resumable(self.cursor), service.revision.max(self.cursor));
        let encode = || {
            let update = service.update(since, &self.filter);
            Encoded { effect: effect_of(&update), bytes: encode(update) }
        };
        let asked = Asked { format, filter: &self.filter, span: (since, revision) };
        Some((revision, service.replies.get_or_encode(asked, encode)))
    }

    /// Returns what to send, if anything, and whether it must be confirmed.
    fn advance(&mut self, (revision, Encoded { bytes, effect }): (Revision, Encoded)) -> Option<(Bytes, bool)> {
        // A client that resumes may not yet have acted on what its last server told it.
        let first = !std::mem::replace(&mut self.answered, true);
        let confirm = first || effect == Effect::TakesAway;
        self.cursor = revision;
        if confirm {
            self.owed = Some(revision);
        } else if self.owed.is_none() {
            self.following.settle(revision);
        }
        (first || effect != Effect::Nothing).then_some((bytes, confirm))
    }
}

fn effect_of(update: &Update) -> Effect {
    let stops_calls = update.instances.iter().any(|instance| instance.isolated || instance.weight == 0);
    if update.snapshot || !update.removed.is_empty() || stops_calls {
        Effect::TakesAway
    } else if update.instances.is_empty() {
        Effect::Nothing
    } else {
        Effect::Adds
    }
}
