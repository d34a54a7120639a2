//! Taking up a namespace's counts, and laying them down.

use std::sync::Arc;
use std::time::{Duration, Instant};

use floodwall_fleet::Tenure;
use floodwall_guard::fleet::{Pool, Succession};
use floodwall_guard::rule::Kind;
use tokio::time::timeout;

use super::set::RuleSet;

const FAREWELL_WITHIN: Duration = Duration::from_millis(300);

/// The counts of one term.
#[derive(Clone)]
pub(super) struct Owned {
    pub(super) tenure: Tenure,
    pub(super) pool: Arc<Pool>,
    /// The server is stopping, and the counts are final.
    is_closed: bool,
}

impl RuleSet {
    /// The pool for `tenure`, which grants until that runs out.
    pub(super) fn pool(&self, tenure: Tenure) -> Arc<Pool> {
        let (loaded, mut owned) = (self.loaded.read(), self.owned.lock());
        if owned.as_ref().is_none_or(|owned| owned.tenure.term < tenure.term) {
            let succession = self.context.saved.succession(&self.namespace);
            let (keys, clock) = (self.context.counted_keys.account(), self.context.clock.clone());
            let pool = Arc::new(Pool::charged_to(Some(keys), clock, tenure.term.0, succession, &loaded.counted));
            let is_quota = |rule: &str| matches!(loaded.counted.get(rule).map(|rule| rule.kind()), Some(Kind::Rate(rate)) if rate.is_quota());
            // Other rules' counts are only right straight after the handover that wrote them.
            let mut logs = self.context.saved.logs(&self.namespace);
            logs.retain(|rule, _| succession == Succession::Handover || is_quota(rule));
            logs.iter().for_each(|(rule, log)| pool.restore(rule, &log.lock().usage(self.context.unix_millis())));
            tracing::info!(namespace = %self.namespace, ?succession, "counting this namespace's limits");
            self.member.set_pool(Some(pool.clone()));
            *owned = Some(Owned { tenure: tenure.clone(), pool, is_closed: false });
        }
        let owned = owned.as_ref().expect("it has just been set");
        if owned.tenure.term == tenure.term && !owned.is_closed {
            owned.pool.stay_open(tenure.until.saturating_duration_since(Instant::now()));
        }
        owned.pool.clone()
    }

    /// The counts, while this server is sure to own them.
    pub(super) fn owned_now(&self) -> Option<Owned> {
        let term = self.context.around.servers.tenure(&self.subject)?.term;
        self.owned.lock().clone().filter(|owned| owned.tenure.term == term)
    }

    /// Follows the lease, and sees that counted rules have an owner. Returns whether that is settled.
    pub(super) fn mind_ownership(&self) -> bool {
        let servers = &self.context.around.servers;
        if let Some(tenure) = servers.tenure(&self.subject) {
            self.pool(tenure).tidy();
            return true;
        }
        // A lease that is only late may yet be renewed, and then the counts still hold.
        if let Some(owned) = self.owned.lock().take_if(|_| !servers.is_owner(&self.subject)) {
            owned.pool.stay_open(Duration::ZERO);
            self.member.set_pool(None);
        }
        if servers.owner(&self.subject).is_none()
            && (!self.counted().is_empty() || self.context.saved.has(&self.namespace))
        {
            // The choice goes on by itself once it has been started.
            drop(futures_util::FutureExt::now_or_never(servers.appoint(&self.subject)));
            return false;
        }
        !servers.is_owner(&self.subject)
    }

    /// Tells the owner that this server's share is free. If that is this one, saves all counts for the next.
    pub(super) async fn leave(&self) {
        let Some(owned) = self.owned_now() else {
            if let Some(farewell) = self.member.farewell() {
                drop(timeout(FAREWELL_WITHIN, self.ask_owner(farewell)).await);
            }
            return;
        };
        self.owned.lock().iter_mut().for_each(|owned| owned.is_closed = true);
        owned.pool.stay_open(Duration::ZERO);
        if let Err(cause) = self.hand_over(&owned).await {
            tracing::warn!(%cause, namespace = %self.namespace, "cannot hand the counts over");
        }
    }
}
