//! One client's subscriptions.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use floodwall_access::{Account, Buffer, Buffered, Caller, Charge, Pool, Role};
use floodwall_model::{ClientInfo, Instance, InstanceFilter, Namespace, Problem, ProblemKind, Revision, ServiceName};

use super::followers::{Following, Inbox};
use crate::state::{Asked, Effect, Encoded, Service, filter_bytes};
use crate::{Registry, ServicePath, Update};

const MOST_PER_WATCHER: usize = 10_000;
/// What a subscription takes beside its name and its filter.
const SUBSCRIPTION_BYTES: usize = 512;

/// Encodes an update. Several in a row must read as one, since a large one is encoded an instance at a time.
type Encode = fn(Update) -> Vec<u8>;

/// An update for one subscription.
pub struct Push {
    /// The ID that the client gave the subscription.
    pub subscription: u64,
    /// The encoded [`Update`], shared with all who need the same one.
    pub update: Buffered,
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
    _charge: Charge,
}

/// Follows any number of services in one namespace, until it is dropped.
pub struct Watcher {
    registry: Arc<Registry>,
    account: Account,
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
        Ok(Watcher {
            registry: self.clone(),
            account: caller.memory().clone(),
            namespace,
            inbox: Inbox::new(client),
            subscriptions,
            round,
        })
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
        if self.subscriptions.len() >= MOST_PER_WATCHER && !self.subscriptions.contains_key(&id) {
            let detail = format!("a watch holds at most {MOST_PER_WATCHER} subscriptions");
            return Err(Problem::new(ProblemKind::Exhausted, detail));
        }
        let _charge = self.account.reserve(Pool::Calls, SUBSCRIPTION_BYTES + 2 * name.len() + filter_bytes(&filter))?;
        self.registry.mirror.reach(after).await?;
        let following = followers.add(ServicePath { namespace: self.namespace.clone(), name }, self.inbox.clone(), id);
        self.subscriptions
            .insert(id, Subscription { following, filter, cursor: after, answered: false, owed: None, _charge });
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
    pub async fn next(&mut self, format: &str, encode: Encode) -> Result<Push, Problem> {
        loop {
            while let Some(id) = self.round.pop_first() {
                let Some(subscription) = self.subscriptions.get_mut(&id) else { continue };
                let state = self.registry.catalog.state.read();
                let path = &subscription.following.service;
                let news = state.read(path, |service| subscription.news(service, &self.account, format, encode))?;
                drop(state);
                if let Some((update, confirm)) = news.and_then(|news| subscription.advance(news)) {
                    self.registry.metrics.pushes.inc();
                    return Ok(Push { subscription: id, update, confirm: confirm && self.inbox.is_callers() });
                }
            }
            self.round = self.inbox.take().await;
        }
    }
}

impl Subscription {
    fn news(
        &self,
        service: &Service,
        account: &Account,
        format: &str,
        encode: Encode,
    ) -> Result<Option<(Revision, Encoded)>, Problem> {
        if self.answered && service.revision <= self.cursor {
            return Ok(None);
        }
        let (since, revision) = (service.resumable(self.cursor), service.revision.max(self.cursor));
        let encode = |reply: &mut Buffer| {
            let mut effect = Effect::Nothing;
            let rest = service.update(since, &self.filter, |instance| {
                effect = effect.max(effect_of(&instance));
                reply.push(encode(Update { instances: vec![instance], ..Update::default() }))
            })?;
            let takes_away = rest.snapshot || !rest.removed.is_empty();
            reply.push(encode(rest)).map(|()| if takes_away { Effect::TakesAway } else { effect })
        };
        let asked = Asked { format, filter: &self.filter, span: (since, revision) };
        Ok(Some((revision, service.replies.get_or_encode(asked, account, encode)?)))
    }

    /// Returns what to send, if anything, and whether it must be confirmed.
    fn advance(&mut self, (revision, Encoded { bytes, effect }): (Revision, Encoded)) -> Option<(Buffered, bool)> {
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

fn effect_of(instance: &Instance) -> Effect {
    if instance.isolated || instance.weight == 0 { Effect::TakesAway } else { Effect::Adds }
}
