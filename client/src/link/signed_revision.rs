//! The newest revision that a server has signed for this client. A store that has been rolled back learns so from it.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::cache::Cache;

const CACHE_KIND: &str = "signed-revision";
const SAVE_AT_MOST_EVERY: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct SignedRevision(watch::Sender<Vec<u8>>);

impl SignedRevision {
    pub(super) fn latest(&self) -> Vec<u8> {
        self.0.borrow().clone()
    }

    pub(super) fn note(&self, signed: &[u8]) {
        if !signed.is_empty() {
            self.0.send_replace(signed.to_vec());
        }
    }

    pub(super) async fn load(&self, cache: &Cache) {
        self.0.send_replace(cache.load(CACHE_KIND, "").await.unwrap_or_default());
    }

    /// Keeps the cache up to date, and saves once more when `closing`.
    pub(super) async fn keep_saving(&self, cache: &Cache, closing: &CancellationToken) {
        let mut signed = self.0.subscribe();
        while closing.run_until_cancelled(signed.changed()).await.is_some() || signed.has_changed().is_ok_and(|it| it) {
            let latest = signed.borrow_and_update().clone();
            cache.save(CACHE_KIND, "", latest).await;
            closing.run_until_cancelled(sleep(SAVE_AT_MOST_EVERY)).await;
        }
    }
}
