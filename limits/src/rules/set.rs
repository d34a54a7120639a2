//! One namespace's rules on one server.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU8;

use floodwall_fleet::Subject;
use floodwall_guard::fleet::Member;
use floodwall_guard::rule::Kind;
use floodwall_guard::{Call, Guard, Outcome, Rule};
use floodwall_model::{Namespace, Revision};
use floodwall_switches::Selection;
use parking_lot::{Mutex, RwLock};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::Context;
use super::activity::Wake;
use super::metrics::Figures;
use super::ownership::Owned;
use crate::Verdict;

pub(super) struct RuleSet {
    pub(super) context: Arc<Context>,
    pub(super) namespace: Namespace,
    pub(super) subject: Subject,
    pub(super) guard: Guard,
    pub(super) member: Member,
    /// Locked before `owned`, where both are.
    pub(super) loaded: RwLock<Loaded>,
    pub(super) owned: Mutex<Option<Owned>>,
    /// 0 while the set is asleep.
    pub(super) ticks_left: AtomicU8,
    pub(super) woken: Notify,
    /// Has the owner look for something to save.
    pub(super) ticked: Notify,
    /// What it last added to the metrics.
    pub(super) figures: Mutex<Figures>,
}

#[derive(Default)]
pub(super) struct Loaded {
    revision: Revision,
    pub(super) has_rules: bool,
    /// The rate and concurrency rules, which need an owner.
    pub(super) counted: Arc<BTreeMap<String, Rule>>,
}

impl RuleSet {
    pub(super) fn new(context: Arc<Context>, namespace: Namespace) -> Self {
        // The same after a restart, so that the server takes its own seat again.
        let id = format!("server {} at {}", context.around.servers.node(), context.around.servers.url());
        let member = Member::server(&id, context.clock.clone(), context.around.owner_wait);
        member.charge_keys_to(context.mirrored_keys.account());
        let (guard, subject) = (Guard::in_fleet(&member), Subject::new("limits", &namespace, ""));
        let ((loaded, owned, woken, ticked, figures), ticks_left) = (Default::default(), (Wake::Event as u8).into());
        let set =
            Self { context, namespace, subject, guard, member, loaded, owned, ticks_left, woken, ticked, figures };
        set.follow_rules();
        set.follow_the_fleet();
        set
    }

    pub(super) fn follow_rules(&self) {
        let documents = &self.context.around.documents;
        let revision = documents.rules_revision(&self.namespace);
        if self.loaded.read().revision == revision {
            return;
        }
        let mut loaded = self.loaded.write();
        let (revision, mut rules) = documents.rules(&self.namespace);
        if loaded.revision == revision {
            return;
        }
        rules.retain(|(_, rule)| match rule.kind() {
            Kind::Rate(_) | Kind::Concurrency(_) | Kind::Breaker(_) | Kind::Access(_) => true,
            // The call runs elsewhere, so neither its length nor this server's CPU says anything about it.
            Kind::Timeout(_) | Kind::Overload(_) => false,
        });
        let rules = rules.iter().map(|(name, rule)| (name.to_string(), Rule::clone(rule)));
        let counted = rules.clone().filter(|(_, rule)| rule.kind().counting().is_some()).collect();
        *loaded = Loaded { revision, has_rules: rules.len() > 0, counted: Arc::new(counted) };
        self.owned.lock().iter().for_each(|owned| owned.pool.load(&loaded.counted));
        self.guard.load(rules);
    }

    pub(super) fn counted(&self) -> Arc<BTreeMap<String, Rule>> {
        self.loaded.read().counted.clone()
    }

    pub(super) fn drop_idle_keys(&self) {
        self.member.drop_idle_keys();
        self.owned_now().iter().for_each(|owned| owned.pool.drop_idle_keys());
    }

    pub(super) async fn check(&self, call: Call<'_>) -> Verdict {
        let entered = self.guard.enter(call).await;
        // It may have waited long for its turn, and is counted only now.
        self.wake(Wake::Check);
        match entered {
            Ok(permit) => {
                permit.finish(Outcome::Ignored);
                Verdict::Allowed
            }
            Err(refusal) => Verdict::Refused(refusal),
        }
    }

    pub(super) async fn run(self: Arc<Self>, stop: CancellationToken) {
        let exchanges = self.member.keep_up(async |request| {
            self.wake(Wake::Event);
            self.ask_owner(request).await.ok()
        });
        tokio::select! {
            () = stop.cancelled() => {}
            never = exchanges => match never {},
            never = self.keep_following() => never,
            () = self.keep_ticking() => return,
            never = self.keep_saving() => never,
        }
        self.leave().await;
    }

    /// Following only at each check would miss that a rule was deleted and made anew in between.
    async fn keep_following(&self) -> ! {
        loop {
            let (after, all) = (self.loaded.read().revision, Selection::Prefix(""));
            self.context.around.documents.changed(&self.namespace, floodwall_switches::Kind::Rule, all, after).await;
            self.follow_rules();
            self.wake(Wake::Event);
        }
    }
}
