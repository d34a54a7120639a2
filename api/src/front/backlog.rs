//! What waits on one connection: replies that its peer has yet to read, and requests that it has yet to finish.
//!
//! A little is free, so that small calls touch nothing shared. The rest is charged. Entries are counted by the period
//! in which they last moved, which spares each a timer of its own.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use floodwall_access::{Account, Charge, Pool};
use floodwall_model::Problem;
use tokio::sync::Notify;
use tokio::time::sleep;

/// The one deadline on any reply that is not read.
pub(super) const UNREAD_FOR_AT_MOST: Duration = Duration::from_secs(60);
const PERIODS: usize = 4;
/// Enough for the streams of one SDK client.
const FREE_BYTES: usize = 96 * 1024;

#[derive(Default)]
pub(super) struct Backlog {
    period: AtomicUsize,
    bytes: [AtomicUsize; PERIODS],
    closing: Notify,
}

/// Counts in a backlog until it is dropped.
pub(super) struct Entry {
    backlog: Arc<Backlog>,
    period: usize,
    bytes: usize,
    _charge: Option<Box<Charge>>,
}

impl Backlog {
    pub(super) fn add(self: &Arc<Self>, bytes: usize, account: &Account) -> Result<Entry, Problem> {
        let waiting: usize = self.bytes.iter().map(|bytes| bytes.load(Relaxed)).sum();
        let charge = (waiting + bytes > FREE_BYTES).then(|| account.reserve(Pool::Backlog, bytes)).transpose()?;
        Ok(Entry { backlog: self.clone(), period: self.count(bytes), bytes, _charge: charge.map(Box::new) })
    }

    fn count(&self, bytes: usize) -> usize {
        let period = self.period.load(Relaxed);
        self.bytes[period].fetch_add(bytes, Relaxed);
        period
    }

    /// Has the connection closed, which frees all that waits on it.
    pub(super) fn close(&self) {
        self.closing.notify_one();
    }

    /// Completes, saying why, when the connection must be closed.
    pub(super) async fn until_closed(&self) -> &'static str {
        loop {
            tokio::select! {
                biased;
                () = self.closing.notified() => return "it had to make way for others",
                () = sleep(UNREAD_FOR_AT_MOST / (PERIODS as u32 - 1)) => {}
            }
            let oldest = (self.period.load(Relaxed) + 1) % PERIODS;
            if self.bytes[oldest].load(Relaxed) > 0 {
                return "a reply was left unread";
            }
            self.period.store(oldest, Relaxed);
        }
    }
}

impl Entry {
    /// Starts its deadline anew.
    pub(super) fn renew(&mut self) {
        self.backlog.bytes[self.period].fetch_sub(self.bytes, Relaxed);
        self.period = self.backlog.count(self.bytes);
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        self.backlog.bytes[self.period].fetch_sub(self.bytes, Relaxed);
    }
}
