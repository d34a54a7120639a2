//! Spreads the probes over the servers, and runs this one's share.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use floodwall_model::{Address, Namespace, Revision};
use floodwall_store::{Guard, Health, Op, Txn};
use tokio::sync::Semaphore;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{sleep, timeout};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::state::Slot;
use crate::{CheckStatus, InstancePath, Probe, Prober, Registry, Verdict};

const REVIEW_EVERY: Duration = Duration::from_millis(250);
/// One turn in this many is out of any one namespace's reach, so that its slow probes cannot hold up all others.
const SPARE_ONE_IN: usize = 5;

/// What is probed, and how.
struct Target {
    path: InstancePath,
    address: Address,
    probe: Probe,
}

impl Target {
    fn is_that_of(&self, slot: &Slot) -> bool {
        slot.record.address == self.address && slot.record.probe.as_deref() == Some(&self.probe)
    }
}

struct Running {
    target: Arc<Target>,
    /// The latest registration that it has been reviewed for.
    written: Revision,
    task: AbortHandle,
}

impl Running {
    /// Registering again does not put off the next probe of an instance that passes. Any other is probed at
    /// once, since it has probably been restarted.
    fn goes_on_for(&self, slot: &Slot) -> bool {
        let passes = slot.verdict().is_some_and(|verdict| verdict.status != CheckStatus::Critical);
        self.target.is_that_of(slot) && (passes || self.written == slot.written)
    }
}

struct Runner {
    registry: Arc<Registry>,
    prober: Prober,
    turns: Semaphore,
}

pub(crate) async fn schedule(registry: &Arc<Registry>, prober: Prober) -> Infallible {
    let (all, most_of_one) = (prober.most_at_once, prober.most_at_once - prober.most_at_once / SPARE_ONE_IN);
    let runner = Arc::new(Runner { registry: registry.clone(), prober, turns: Semaphore::new(all) });
    let mut shares = HashMap::<Namespace, Arc<Semaphore>>::new();
    let (mut tasks, mut running) = (JoinSet::new(), HashMap::<InstancePath, Running>::new());
    let mut reviewed = None;
    loop {
        sleep(REVIEW_EVERY).await;
        while let Some(ended) = tasks.try_join_next() {
            if let Some(panic) = ended.err().filter(|error| error.is_panic()) {
                tracing::error!(%panic, "a health check failed to run");
            }
        }
        let servers: Vec<_> = registry.servers.list().iter().map(|server| xxh3_64(server.node.as_bytes())).collect();
        let state = registry.catalog.state.read();
        let basis = (state.indexes.probed_edits, servers);
        if reviewed.as_ref() == Some(&basis) {
            continue;
        }
        let me = xxh3_64(registry.servers.node().as_bytes());
        let mine = state.indexes.probed.iter().filter(|path| owner(path, &basis.1) == Some(me));
        let mut earlier = std::mem::take(&mut running);
        for (path, slot) in mine.filter_map(|path| Some((path, state.slot(path)?))) {
            if earlier.get(path).is_some_and(|before| before.goes_on_for(slot)) {
                running.extend(
                    earlier.remove_entry(path).map(|(path, it)| (path, Running { written: slot.written, ..it })),
                );
            } else if let Some(probe) = slot.record.probe.as_deref().cloned() {
                // A server that takes over thousands must not probe them all in the same instant.
                let taken_over = slot.verdict.is_some() && !earlier.contains_key(path);
                let delay = if taken_over { probe.interval.mul_f64(fastrand::f64()) } else { Duration::ZERO };
                let target = Arc::new(Target { path: path.clone(), address: slot.record.address.clone(), probe });
                let share =
                    shares.entry(path.service.namespace.clone()).or_insert_with(|| Semaphore::new(most_of_one).into());
                let task = tasks.spawn(runner.clone().run(target.clone(), share.clone(), delay));
                running.insert(path.clone(), Running { target, written: slot.written, task });
            }
        }
        earlier.values().for_each(|ended| ended.task.abort());
        shares.retain(|_, share| Arc::strong_count(share) > 1);
        reviewed = Some(basis);
    }
}

/// Rendezvous hashing: when a server comes or goes, only its own share moves.
fn owner(path: &InstancePath, servers: &[u64]) -> Option<u64> {
    let key = path.record_key();
    servers.iter().copied().max_by_key(|server| xxh3_64_with_seed(key.as_str().as_bytes(), *server))
}

impl Runner {
    async fn run(self: Arc<Self>, target: Arc<Target>, share: Arc<Semaphore>, delay: Duration) {
        let Target { address, probe, .. } = &*target;
        sleep(delay).await;
        loop {
            let turn = (share.acquire().await, self.turns.acquire().await);
            let verdict = timeout(probe.timeout, (self.prober.run)(address.clone(), probe.clone())).await;
            drop(turn);
            match verdict.unwrap_or_else(|_| Some(Verdict::critical("timed out"))) {
                Some(verdict) => Box::pin(self.record(&target, verdict)).await,
                None => _ = self.registry.metrics.skipped_probes.inc(),
            }
            sleep(probe.interval).await;
        }
    }

    async fn record(&self, target: &Target, verdict: Verdict) {
        let Registry { catalog, mirror, metrics, .. } = &*self.registry;
        metrics.probes.inc();
        metrics.failed_probes.inc_by((verdict.status == CheckStatus::Critical).into());
        let path = &target.path;
        let is_news = |slot: &&Slot| target.is_that_of(slot) && slot.verdict() != Some(&verdict);
        let written = catalog.state.read().slot(path).filter(is_news).map(|slot| slot.written);
        // A server that has lost the store may have lost the rest of the network too.
        let Some(written) = written.filter(|_| mirror.health() != Health::Stale) else { return };
        let txn =
            Txn::new([Guard::Modified(path.record_key(), written)], [Op::put_json(path.verdict_key(), &verdict, None)]);
        if let Err(cause) = mirror.commit(txn).await {
            tracing::debug!(%cause, "cannot store a health check's verdict; the next one will");
        }
    }
}
