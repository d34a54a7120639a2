//! IDs that are fetched in batches, ahead of need.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use floodwall_proto::v1::NextRequest;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{Ids, fetch};
use crate::link::{Backoff, Link};
use crate::{Client, Error, ErrorKind};

/// Older IDs are replaced while a server answers, so that the time in an ID stays near the time of its use.
const FRESH_FOR: Duration = Duration::from_secs(5);

impl Ids {
    /// Fetches `batch` IDs now, and another batch in the background whenever half of one is left.
    ///
    /// ```no_run
    /// # async fn run(client: floodwall_client::Client) -> Result<(), floodwall_client::Error> {
    /// let ids = client.ids().prefetch(1000).await?;
    /// let id = ids.next().await?;
    /// # Ok(()) }
    /// ```
    pub async fn prefetch(&self, batch: u32) -> Result<PrefetchedIds, Error> {
        if batch == 0 {
            return Err(Error::invalid("batch", "must be at least 1"));
        }
        let (link, request) = (&self.client.0.link, self.request(batch));
        let ids = Mutex::new(Batches { current: fetch(link, &request).await?.into(), next: VecDeque::new() });
        let stock = Arc::new(Stock { ids, low: batch as usize / 2, running_low: Notify::new() });
        let (outcomes, fetched) = watch::channel(Ok(()));
        let dropped = CancellationToken::new();
        let refill = dropped.clone().run_until_cancelled_owned(stock.clone().refill(link.clone(), request, outcomes));
        link.spawn(async move { refill.await.unwrap_or_default() });
        Ok(PrefetchedIds { stock, fetched, _alive: Arc::new((self.client.clone(), dropped.drop_guard())) })
    }
}

/// IDs from memory. With no server in reach it hands out those that it has left. Clones share them.
#[derive(Clone, Debug)]
pub struct PrefetchedIds {
    stock: Arc<Stock>,
    /// How the last fetch went.
    fetched: watch::Receiver<Result<(), Error>>,
    _alive: Arc<(Client, DropGuard)>,
}

impl PrefetchedIds {
    /// An ID. It waits only when none is left.
    pub async fn next(&self) -> Result<i64, Error> {
        if let Some(id) = self.try_next() {
            return Ok(id);
        }
        let mut fetched = self.fetched.clone();
        loop {
            let last_fetch = fetched.borrow_and_update().clone();
            if let Some(id) = self.try_next() {
                return Ok(id);
            }
            last_fetch?;
            fetched.changed().await.map_err(|_| Error::new(ErrorKind::Unavailable, "the client is closed"))?;
        }
    }

    /// For code that cannot await: an ID, unless none is left.
    pub fn try_next(&self) -> Option<i64> {
        let mut batches = self.stock.ids.lock();
        if batches.current.is_empty() {
            batches.current = std::mem::take(&mut batches.next);
        }
        let id = batches.current.pop_front();
        if batches.current.len() == self.stock.low || id.is_none() {
            self.stock.running_low.notify_one();
        }
        id
    }
}

#[derive(Debug)]
struct Batches {
    current: VecDeque<i64>,
    next: VecDeque<i64>,
}

#[derive(Debug)]
struct Stock {
    ids: Mutex<Batches>,
    low: usize,
    running_low: Notify,
}

impl Stock {
    async fn refill(self: Arc<Self>, link: Link, request: NextRequest, outcomes: watch::Sender<Result<(), Error>>) {
        let (mut backoff, mut stale_at) = (Backoff::default(), Instant::now() + FRESH_FOR);
        loop {
            let is_stale = timeout_at(stale_at, self.run_low()).await.is_err();
            let started = Instant::now();
            match fetch(&link, &request).await {
                Ok(ids) => {
                    let mut batches = self.ids.lock();
                    if is_stale {
                        batches.current.clear();
                    }
                    batches.next = ids.into();
                    drop(batches);
                    (backoff, stale_at) = (Backoff::default(), started + FRESH_FOR);
                    drop(outcomes.send_replace(Ok(())));
                }
                Err(cause) => {
                    drop(outcomes.send_replace(Err(cause)));
                    backoff.wait(started).await;
                }
            }
        }
    }

    async fn run_low(&self) {
        let is_low = |batches: &Batches| batches.next.is_empty() && batches.current.len() <= self.low;
        while !is_low(&self.ids.lock()) {
            self.running_low.notified().await;
        }
    }
}
