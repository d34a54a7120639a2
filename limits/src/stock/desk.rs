//! The owner's side: one batch at a time for each stock, made of the orders that came in during the last.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use chrono::SubsecRound;
use floodwall_fleet::{Peers, Question, Servers};
use floodwall_model::{Problem, ProblemKind, Revision, clock};
use floodwall_store::{Mirror, Outcome, Txn};
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

use super::batch::{Answer, Batch, MOST_TICKETS, Order};
use super::records::StockName;
use super::shelves::Shelves;

const MOST_WAITING: usize = 50_000;
/// Room is left in each batch, so that a stream of orders cannot keep holds from lapsing.
const MOST_ORDERS: usize = MOST_TICKETS - 8;
/// A batch is refused when an operator changes the stock under it.
const TRIES: usize = 5;

#[derive(Serialize, Deserialize)]
pub(super) struct Errand {
    pub(super) stock: StockName,
    pub(super) order: Order,
}

impl Question for Errand {
    const TOPIC: &'static str = "stock";
    /// With the revision that shows it.
    type Answer = (Answer, Revision);
}

struct Waiting {
    order: Order,
    reply: oneshot::Sender<Result<(Answer, Revision), Problem>>,
}

struct Plan {
    answers: Vec<Result<Answer, Problem>>,
    revision: Revision,
    txn: Option<Txn>,
    lapses: usize,
    reopens: bool,
}

pub(super) struct Desks {
    mirror: Mirror,
    servers: Arc<Servers>,
    peers: Arc<Peers>,
    shelves: Arc<Shelves>,
    lapsed: Counter,
    /// A stock has a line for just as long as a task is serving it.
    lines: Mutex<HashMap<StockName, VecDeque<Waiting>>>,
}

impl Desks {
    pub(super) fn new(
        mirror: Mirror,
        servers: Arc<Servers>,
        peers: Arc<Peers>,
        shelves: Arc<Shelves>,
        lapsed: Counter,
    ) -> Arc<Self> {
        let desks = Arc::new(Self { mirror, servers, peers, shelves, lapsed, lines: Mutex::default() });
        let answering = desks.clone();
        desks.peers.on_owned(move |_, errand| answering.clone().answer(errand));
        desks
    }

    async fn answer(self: Arc<Self>, Errand { stock, order }: Errand) -> Result<(Answer, Revision), Problem> {
        let (reply, answered) = oneshot::channel();
        self.open(stock, |line| {
            if line.len() >= MOST_WAITING {
                return Err(Problem::new(
                    ProblemKind::Exhausted,
                    format!("{MOST_WAITING} calls are waiting; try again"),
                ));
            }
            line.push_back(Waiting { order, reply });
            Ok(())
        })?;
        answered.await.unwrap_or_else(|_| Err(unavailable("this server is stopping")))
    }

    /// Puts the tickets whose hold has ended back on sale.
    pub(super) fn collect_lapses(self: &Arc<Self>, stock: StockName) {
        self.open(stock, |_| ());
    }

    fn open<T>(self: &Arc<Self>, stock: StockName, join: impl FnOnce(&mut VecDeque<Waiting>) -> T) -> T {
        match self.lines.lock().entry(stock) {
            Entry::Occupied(mut line) => join(line.get_mut()),
            Entry::Vacant(none) => {
                tokio::spawn(self.clone().serve(none.key().clone()));
                join(none.insert(VecDeque::new()))
            }
        }
    }

    async fn serve(self: Arc<Self>, stock: StockName) {
        let mut look_for_lapses = true;
        while let Some(waiting) = self.next_in_line(&stock, look_for_lapses) {
            let settled = self.settle(&stock, &waiting).await;
            look_for_lapses = settled.as_ref().is_ok_and(|plan| plan.lapses > 0);
            for (place, Waiting { reply, .. }) in waiting.into_iter().enumerate() {
                let plan = settled.as_ref().map_err(Clone::clone);
                drop(reply.send(plan.and_then(|plan| Ok((plan.answers[place].clone()?, plan.revision)))));
            }
            // Lets those who were just answered come back in time for the next batch.
            tokio::task::yield_now().await;
        }
    }

    fn next_in_line(&self, stock: &StockName, even_if_none: bool) -> Option<Vec<Waiting>> {
        let mut lines = self.lines.lock();
        let line = lines.get_mut(stock)?;
        // A ticket is not spent on a caller that has gone.
        let present = std::iter::from_fn(|| line.pop_front()).filter(|waiting| !waiting.reply.is_closed());
        let next: Vec<_> = present.take(MOST_ORDERS).collect();
        if next.is_empty() && !even_if_none {
            lines.remove(stock);
            return None;
        }
        Some(next)
    }

    /// Returns a plan that has been carried out.
    async fn settle(&self, stock: &StockName, waiting: &[Waiting]) -> Result<Plan, Problem> {
        for _ in 0..TRIES {
            let mut plan = self.plan(stock, waiting)?;
            // Checked after planning: answers that need no write are right only if no other owner has written.
            let tenure = self.servers.tenure(&stock.subject()).ok_or_else(|| unavailable("its owner has changed"))?;
            let Some(mut txn) = plan.txn.take() else { return Ok(plan) };
            txn.guards.push(tenure.fence());
            let Outcome::Written(revision) = self.mirror.commit(txn).await? else {
                self.mirror.catch_up().await?;
                continue;
            };
            self.lapsed.inc_by(plan.lapses as u64);
            if plan.reopens {
                self.peers.spread(revision).await;
            }
            return Ok(Plan { revision, ..plan });
        }
        Err(unavailable("it keeps being changed"))
    }

    fn plan(&self, stock: &StockName, waiting: &[Waiting]) -> Result<Plan, Problem> {
        let contents = self.shelves.read();
        let sale = contents.sale(stock)?;
        sale.ledger.damage.clone().map_or(Ok(()), Err)?;
        let mut batch = Batch::new(sale, clock::now().trunc_subsecs(3));
        let answers = waiting.iter().map(|waiting| batch.add(&waiting.order)).collect();
        let lapses = batch.add_lapses();
        Ok(Plan { answers, revision: sale.revision(), lapses, reopens: batch.reopens(), txn: batch.into_txn() })
    }
}

pub(super) fn unavailable(cause: &str) -> Problem {
    Problem::new(ProblemKind::Unavailable, format!("the stock cannot be reached, since {cause}; try again"))
}
