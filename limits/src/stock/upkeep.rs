//! What happens with nobody asking: holds lapse, and deleted sales are swept out of the store.

use std::sync::Arc;
use std::time::Duration;

use floodwall_model::{Alert, clock};
use floodwall_store::{Durability, Op, Txn};
use futures_util::future::join_all;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::Stocks;
use super::buying::frozen;
use super::records::Part;
use super::sale::Sale;

const LOOK_FOR_LAPSES_EVERY: Duration = Duration::from_millis(100);
const SWEEP_EVERY: Duration = Duration::from_secs(1);

impl Stocks {
    /// Does the upkeep until `stop`.
    pub async fn run(self: Arc<Self>, stop: CancellationToken) {
        let lapsing = async {
            loop {
                sleep(LOOK_FOR_LAPSES_EVERY).await;
                self.collect_lapses().await;
            }
        };
        let sweeping = async {
            loop {
                if !self.sweep().await {
                    sleep(SWEEP_EVERY).await;
                }
            }
        };
        stop.run_until_cancelled(async { tokio::join!(lapsing, sweeping) }).await;
    }

    /// Every server looks, since a stock whose owner has died gets a new one only when one is needed.
    async fn collect_lapses(&self) {
        let now = clock::now();
        let due = |sale: Sale<'_>| sale.lapsed(now).next().map(|_| sale.name.clone());
        let due: Vec<_> = self.shelves.read().sales().filter_map(due).collect();
        let each = due.into_iter().map(async |stock| {
            let subject = stock.subject();
            if let Err(cause) = self.servers.appoint(&subject).await {
                tracing::debug!(%cause, "cannot put lapsed tickets back on sale");
            } else if self.servers.tenure(&subject).is_some() {
                self.desks.collect_lapses(stock);
            }
        });
        join_all(each).await;
    }

    /// Removes some keys of a deleted sale, and returns whether it did. A sale's ID is never used again, so
    /// this needs no guard; the leader does it only to spare the others the work.
    async fn sweep(&self) -> bool {
        let Some(ops) = self.servers.leadership().and_then(|_| self.leavings()) else { return false };
        let swept = self.mirror.commit(Txn { durability: Durability::Soon, ..Txn::new([], ops) }).await;
        swept.inspect_err(|cause| tracing::debug!(%cause, "cannot sweep a deleted stock away")).is_ok()
    }

    fn leavings(&self) -> Option<Vec<Op>> {
        let contents = self.shelves.read();
        let (sale, ledger) = contents.deleted()?;
        let tickets = ledger.after(0).map(|(number, _)| Part::Ticket(number));
        let parts = tickets.chain(ledger.barred.iter().cloned().map(Part::Bar));
        let mut parts: Vec<_> = parts.take(Txn::MAX_PARTS).collect();
        if parts.is_empty() {
            parts = vec![Part::Tally, Part::Tombstone];
        }
        Some(parts.iter().map(|part| Op::Delete(part.key(sale))).collect())
    }

    /// One for each stock that sells nothing until an operator acts.
    pub fn alerts(&self) -> Vec<Alert> {
        let alert = |sale: Sale<'_>| {
            let (kind, message) = match &sale.ledger.damage {
                Some(cause) => ("stock_damaged", format!("The {} is not on sale: {cause}.", sale.name)),
                None => ("stock_frozen", sale.is_frozen().then(|| format!("The {}.", frozen(sale.name)))?),
            };
            let (namespace, subject) = (Some(sale.name.namespace.clone()), sale.name.name.to_string());
            Some(Alert { kind: kind.into(), namespace, subject, message })
        };
        self.shelves.read().sales().filter_map(alert).collect()
    }
}
