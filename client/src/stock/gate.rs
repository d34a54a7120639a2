//! Turns losers away in this process, for as long as a server keeps saying that the stock is sold out.
//!
//! Anyone who may hold a ticket is let through to a server, and so is everyone while the news is in doubt.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use floodwall_proto::v1::stock_client::StockClient;
use floodwall_proto::v1::{SellOutNews, StockRequest};
use parking_lot::RwLock;
use tokio::time::sleep;

use crate::link::{Connection, Link};

/// A server repeats itself each second, so this allows for one late message.
const TRUSTED_FOR: Duration = Duration::from_millis(2500);
const FOLLOWED_WHILE_IDLE_FOR: Duration = Duration::from_secs(60);

/// Keeps a large sale small in memory. A loser who shares one with a winner just asks a server.
fn fingerprint(buyer: &str) -> u32 {
    xxhash_rust::xxh3::xxh3_64(buyer.as_bytes()) as u32
}

#[derive(Default)]
struct News {
    holders: HashSet<u32>,
    sold_out_until: Option<Instant>,
    revision: u64,
}

pub(super) struct Gate {
    name: String,
    news: RwLock<News>,
    /// The newest revision of the stock that this process has seen in a reply.
    seen: AtomicU64,
    followed: AtomicBool,
    used: AtomicBool,
}

impl Gate {
    pub(super) fn new(name: &str) -> Self {
        let (news, seen, followed, used) = Default::default();
        Self { name: name.to_owned(), news, seen, followed, used }
    }

    pub(super) fn request(&self, link: &Link) -> StockRequest {
        StockRequest { namespace: link.settings().namespace.to_string(), stock: self.name.clone() }
    }

    pub(super) fn turns_away(&self, buyer: &str) -> bool {
        // Read first, so that threads do not fight over the cache line.
        if !self.used.load(Relaxed) {
            self.used.store(true, Relaxed);
        }
        let news = self.news.read();
        news.sold_out_until.is_some_and(|until| Instant::now() < until)
            && news.revision >= self.seen.load(Relaxed)
            && !news.holders.contains(&fingerprint(buyer))
    }

    pub(super) fn distrust_before(&self, revision: u64) {
        self.seen.fetch_max(revision, Relaxed);
    }

    /// Follows the stock until no buyer has asked for a while.
    pub(super) fn follow(self: &Arc<Self>, link: &Link) {
        if self.followed.swap(true, Relaxed) {
            return;
        }
        let (gate, following) = (self.clone(), link.clone());
        link.spawn(async move {
            let idle = async {
                while gate.used.swap(false, Relaxed) {
                    sleep(FOLLOWED_WHILE_IDLE_FOR).await;
                }
            };
            gate.used.store(true, Relaxed);
            tokio::select! {
                () = following.keep_open("stock", |server| gate.listen(server, &following)) => {}
                () = idle => {}
            }
            gate.followed.store(false, Relaxed);
        });
    }

    async fn listen(&self, server: Connection, link: &Link) -> Result<(), tonic::Status> {
        let _forget = Forget(self);
        let mut stream = StockClient::new(server).watch_sell_out(self.request(link)).await?.into_inner();
        while let Some(SellOutNews { reset, holders, sold_out, revision }) = stream.message().await? {
            let mut news = self.news.write();
            if reset {
                news.holders.clear();
            }
            news.holders.extend(holders.iter().map(|buyer| fingerprint(buyer)));
            (news.sold_out_until, news.revision) = (sold_out.then(|| Instant::now() + TRUSTED_FOR), revision);
        }
        Ok(())
    }
}

/// Opens the gate however its stream ends.
struct Forget<'a>(&'a Gate);

impl Drop for Forget<'_> {
    fn drop(&mut self) {
        *self.0.news.write() = News::default();
    }
}

impl std::fmt::Debug for Gate {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.name.fmt(f)
    }
}
