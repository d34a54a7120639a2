//! A rule set's periodic work. It runs only while the set is in use, so that an idle namespace costs no CPU.

use std::sync::atomic::Ordering::Relaxed;

use floodwall_guard::stats::{Second, Stats};
use tokio::time::sleep;

use super::TICK;
use super::metrics::Figures;
use super::set::RuleSet;

/// Why a set is woken, as the number of ticks for which it then stays awake.
#[derive(Clone, Copy)]
pub(super) enum Wake {
    /// Enough for one whole tick.
    Event = 2,
    /// Enough for the check's second to end, and its statistics to be recorded.
    Check = 10,
}

impl RuleSet {
    /// Keeps the set awake. If it was asleep, this returns true and the caller must call [`Self::resume`].
    pub(super) fn keep_awake(&self, cause: Wake) -> bool {
        // Checks on a busy set only read. Nothing is published through the count.
        self.ticks_left.load(Relaxed) < cause as u8 && self.ticks_left.fetch_max(cause as u8, Relaxed) == 0
    }

    /// Catches up before the caller goes on, and has the ticks start again.
    pub(super) fn resume(&self) {
        self.tick();
        self.woken.notify_one();
    }

    pub(super) fn wake(&self, cause: Wake) {
        if self.keep_awake(cause) {
            self.resume();
        }
    }

    /// Returns once the set has been forgotten, for having neither rules nor use.
    pub(super) async fn keep_ticking(&self) {
        let active = &self.context.metrics.active;
        loop {
            active.inc();
            loop {
                let is_busy = self.tick();
                sleep(TICK).await;
                if !is_busy && self.ticks_left.fetch_sub(1, Relaxed) == 1 {
                    break;
                }
            }
            active.dec();
            if self.forget_if_empty() {
                return;
            }
            self.woken.notified().await;
        }
    }

    /// Returns whether there is more to do even if no call comes.
    fn tick(&self) -> bool {
        self.follow_the_fleet();
        let is_settled = self.mind_ownership();
        self.context.around.statistics.record(&self.namespace, self.finished_seconds());
        self.ticked.notify_one();
        let (member, pool) = (self.member.standing(), self.owned_now().map(|owned| owned.pool));
        let figures = Figures {
            owned: pool.is_some(),
            on_shares: member.cut_off_for.is_some(),
            silent: pool.as_ref().map_or(0, |pool| pool.silent()),
            judged_alone: member.judged_alone,
        };
        self.context.metrics.update(&mut self.figures.lock(), figures);
        !is_settled || figures.on_shares || pool.is_some_and(|pool| pool.is_in_use())
    }

    /// Callers keep a set awake under the lock that this takes, so none is left with one that is forgotten.
    fn forget_if_empty(&self) -> bool {
        if self.loaded.read().has_rules || self.owned.lock().is_some() || self.context.saved.has(&self.namespace) {
            return false;
        }
        let mut sets = self.context.sets.write();
        let is_asleep = self.ticks_left.load(Relaxed) == 0;
        if is_asleep {
            sets.remove(&self.namespace);
            self.context.metrics.namespaces.dec();
        }
        is_asleep
    }

    /// Keeps up with what this server's share depends on.
    pub(super) fn follow_the_fleet(&self) {
        self.member.set_servers(self.context.around.servers.count() as u32);
        for (rule, log) in self.context.saved.take_unread(&self.namespace) {
            let usage = log.lock().take_unread();
            self.member.learn(&rule, &usage);
        }
    }

    /// Without the latencies and breaker states that only a real call has.
    fn finished_seconds(&self) -> Vec<Second> {
        let counts_only = |Second { time, resource, stats }| {
            let Stats { passed, refused, shadowed, callers, .. } = stats;
            Second { time, resource, stats: Stats { passed, refused, shadowed, callers, ..Stats::default() } }
        };
        self.guard.drain().into_iter().map(counts_only).filter(|second| second.stats != Stats::default()).collect()
    }
}
