//! The task behind a balancer: it feeds the pool with updates, probes and time, and publishes its plans.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use floodwall_model::{Address, InstanceId, Revision};
use tokio::sync::watch;
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{Instant, MissedTickBehavior, interval, sleep};

use super::plan::Plan;
use super::pool::Pool;
use super::{Canary, Strategy};
use crate::discovery::Updates;

const ROUND: Duration = Duration::from_millis(250);
/// How often to look whether the last calls to a departed instance have ended.
const SETTLE_EVERY: Duration = Duration::from_millis(5);

pub(super) struct Upkeep {
    pub(super) pool: Pool,
    pub(super) updates: Updates,
    pub(super) canary: watch::Receiver<Option<Arc<Canary>>>,
    pub(super) plan: Arc<ArcSwap<Plan>>,
    pub(super) settled: watch::Sender<Revision>,
}

impl Upkeep {
    pub(super) async fn run(mut self) {
        let (alarm, mut probes) = (self.pool.alarm.clone(), JoinSet::new());
        let mut rounds = interval(ROUND.min(self.pool.options.probe_every));
        rounds.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            self.settled.send_replace(self.pool.settled(Instant::now()));
            tokio::select! {
                instances = self.updates.next() => self.pool.list(instances, Instant::now()),
                Ok(()) = self.canary.changed() => self.pool.replan(),
                () = alarm.notified() => {}
                _ = rounds.tick() => self.start_probes(&mut probes),
                Some(Ok((passed, id, address))) = probes.join_next() => {
                    self.pool.probed(&id, &address, passed, Instant::now());
                    // Good news can wait for the next round.
                    if passed {
                        continue;
                    }
                }
                () = sleep(SETTLE_EVERY), if self.pool.has_leavers() => continue,
            }
            self.publish().await;
        }
    }

    fn start_probes(&mut self, probes: &mut JoinSet<(bool, InstanceId, Address)>) {
        let Some(probe) = self.pool.options.probe.clone() else { return };
        for (id, address) in self.pool.start_probes(Instant::now()) {
            let probe = probe.clone();
            probes.spawn(async move { (probe.run(address.as_str()).await.is_ok(), id, address) });
        }
    }

    /// Replaces the plan, if it no longer holds.
    pub(super) async fn publish(&mut self) {
        let Some(candidates) = self.pool.review(Instant::now()) else { return };
        let (strategy, canary, plan) = (self.pool.options.strategy, self.canary.borrow().clone(), self.plan.clone());
        let replace = move || plan.store(Arc::new(Plan::new(&candidates, strategy, canary.as_ref(), &plan.load())));
        // A ring for thousands of instances takes too long for the runtime's threads.
        if strategy == Strategy::ConsistentHash { drop(spawn_blocking(replace).await) } else { replace() }
    }
}
