//! IDs, in all three ways.

use floodwall_client::Error;

use super::{Application, Load, insist};
use crate::history::Event;

/// A good part of a tick's 128, so that two issuers on one machine ID would overlap within a few ticks.
pub(super) const BATCH: u32 = 30;

impl Load<'_> {
    pub(super) async fn take_ids(&self, application: &Application) {
        let (name, ids) = (application.name, application.client.ids());
        let prefetched = insist(async || ids.prefetch(100).await).await;
        let local = insist(async || ids.local().await).await;
        tokio::join!(
            self.keep_taking(name, "served IDs", async || ids.batch(BATCH).await),
            self.keep_taking(name, "prefetched IDs", async || Ok(vec![prefetched.next().await?])),
            self.keep_taking(name, "local IDs", async || local.batch(BATCH).await),
        );
    }

    async fn keep_taking(
        &self,
        name: &'static str,
        way: &'static str,
        take: impl AsyncFn() -> Result<Vec<i64>, Error>,
    ) {
        while self.after(100).await {
            self.history.call(name, take(), |answer| Event::Ids { way, answer }).await;
        }
    }
}
