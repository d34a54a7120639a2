//! What a server does for its store with nobody asking, and the signed revisions that it gives to clients.

use std::convert::Infallible;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::watch;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::{Health, Mirror, WRITE_VISIBLE_WITHIN};
use crate::Error;

const MAINTAIN_EVERY: Duration = Duration::from_secs(1);
const SIGN_EVERY: Duration = Duration::from_millis(200);
/// Each new signature is sent to every client, so with many it comes less often.
const PAUSE_FOR_EACH_CLIENT: Duration = Duration::from_millis(2);

impl Mirror {
    /// Follows the newest durable revision, signed. It is empty until there is one.
    pub fn signed_revisions(&self) -> watch::Receiver<Bytes> {
        self.0.signed.subscribe()
    }

    /// Checks a client's word from [`Self::signed_revisions`]. If the store lacks that revision, it has gone back,
    /// and this returns once the views show all that a restore does.
    pub async fn check_signed_revision(&self, signed: &[u8]) -> Result<(), Error> {
        let store = self.store();
        let may_lack = self.0.lineage.read().lacks(signed, store.backend.durable().0).is_some();
        if may_lack && store.go_back_unless_it_has(signed).await? {
            self.reach_within(store.snapshot().await?.revision(), WRITE_VISIBLE_WITHIN).await?;
        }
        Ok(())
    }

    /// Looks after the store until `stop`. Only a server that `leads` compacts it.
    pub async fn maintain(self, leads: impl Fn() -> bool, stop: CancellationToken) {
        let maintaining = async {
            loop {
                sleep(MAINTAIN_EVERY).await;
                if let Err(cause) = self.maintain_once(leads()).await {
                    tracing::debug!(%cause, "cannot maintain the store");
                }
            }
        };
        stop.run_until_cancelled(async { tokio::join!(maintaining, self.keep_signing()) }).await;
    }

    async fn maintain_once(&self, leads: bool) -> Result<(), Error> {
        self.store().backend.maintain(leads).await?;
        // As after a restore, or a start on a full store.
        if self.health() != Health::Stale && self.0.lineage.read().is_empty() {
            self.store().record_start().await?;
        }
        Ok(())
    }

    async fn keep_signing(&self) -> Infallible {
        loop {
            let (revision, _) = self.store().backend.durable();
            if self.reach(revision).await.is_ok()
                && let Some(signed) = self.0.lineage.read().sign(revision)
            {
                self.0.signed.send_if_modified(|last| std::mem::replace(last, signed.clone()) != signed);
            }
            sleep(SIGN_EVERY.max(PAUSE_FOR_EACH_CLIENT * self.0.signed.receiver_count() as u32)).await;
        }
    }
}
