//! Spreads the probes over the servers, and runs this one's share.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use floodwall_model::Revision;
use floodwall_store::{Guard, Health, Op, Txn};
use tokio::sync::Semaphore;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{sleep, timeout};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::{CheckStatus, InstancePath, Prober, Registry, Verdict};

const REVIEW_EVERY: Duration = Duration::from_millis(250);
const MOST_AT_ONCE: usize = 512;

/// One registration of an instance.
type Target = (InstancePath, Revision);

struct Runner {
    registry: Arc<Registry>,
    prober: Prober,
    turns: Semaphore,
}

pub(crate) async fn schedule(registry: &Arc<Registry>, prober: Prober) -> Infallible {
    let runner = Arc::new(Runner { registry: registry.clone(), prober, turns: Semaphore::new(MOST_AT_ONCE) });
    let (mut tasks, mut running) = (JoinSet::new(), HashMap::<Target, AbortHandle>::new());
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
        for target in mine.filter_map(|path| Some((path.clone(), state.slot(path)?.written))) {
            let task = earlier.remove(&target).unwrap_or_else(|| tasks.spawn(runner.clone().run(target.clone())));
            running.insert(target, task);
        }
        earlier.values().for_each(AbortHandle::abort);
        reviewed = Some(basis);
    }
}

/// Rendezvous hashing: when a server comes or goes, only its own share moves.
fn owner(path: &InstancePath, servers: &[u64]) -> Option<u64> {
    let key = path.record_key();
    servers.iter().copied().max_by_key(|server| xxh3_64_with_seed(key.as_str().as_bytes(), *server))
}

impl Runner {
    async fn run(self: Arc<Self>, (path, written): Target) {
        let found =
            self.registry.catalog.state.read().slot(&path).filter(|slot| slot.written == written).and_then(|slot| {
                Some((slot.record.address.clone(), *slot.record.probe.clone()?, slot.verdict.is_some()))
            });
        let Some((address, probe, has_verdict)) = found else { return };
        if has_verdict {
            // A server that takes over thousands must not probe them all in the same instant.
            sleep(probe.interval.mul_f64(fastrand::f64())).await;
        }
        loop {
            let turn = self.turns.acquire().await;
            let verdict = timeout(probe.timeout, (self.prober)(address.clone(), probe.clone())).await;
            drop(turn);
            Box::pin(self.record(&path, written, verdict.unwrap_or_else(|_| Verdict::critical("timed out")))).await;
            sleep(probe.interval).await;
        }
    }

    async fn record(&self, path: &InstancePath, written: Revision, verdict: Verdict) {
        let Registry { catalog, mirror, metrics, .. } = &*self.registry;
        metrics.probes.inc();
        metrics.failed_probes.inc_by((verdict.status == CheckStatus::Critical).into());
        let is_news = catalog.state.read().slot(path).is_some_and(|slot| slot.verdict() != Some(&verdict));
        // A server that has lost the store may have lost the rest of the network too.
        if !is_news || mirror.health() == Health::Stale {
            return;
        }
        let txn =
            Txn::new([Guard::Modified(path.record_key(), written)], [Op::put_json(path.verdict_key(), &verdict, None)]);
        if let Err(cause) = mirror.commit(txn).await {
            tracing::debug!(%cause, "cannot store a health check's verdict; the next one will");
        }
    }
}
