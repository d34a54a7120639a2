//! Renews any lease over a pool of open streams.
//!
//! A stream per renewal would cost several times as much. One shared stream would not do either: etcd
//! serves it a request at a time, and an expired lease blocks it until that is revoked.

use etcd_client::{Error, LeaseClient, LeaseKeepAliveStream, LeaseKeeper};
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use crate::LeaseId;

const MOST_STREAMS: usize = 256;

pub(super) struct Renewals {
    idle: Mutex<Vec<(LeaseKeeper, LeaseKeepAliveStream)>>,
    streams: Semaphore,
}

impl Default for Renewals {
    fn default() -> Self {
        Self { idle: Mutex::default(), streams: Semaphore::new(MOST_STREAMS) }
    }
}

impl Renewals {
    /// Returns whether the lease still lives. A cancelled call drops its stream, so no reply is misread.
    pub(super) async fn renew(&self, mut client: LeaseClient, lease: LeaseId) -> Result<bool, Error> {
        let _stream = self.streams.acquire().await;
        let idle = self.idle.lock().pop();
        if let Some((mut requests, mut replies)) = idle {
            requests.id = lease.0;
            // An old stream may have ended with its token; a new one then tells how things stand.
            if requests.keep_alive().await.is_ok()
                && let Ok(Some(reply)) = replies.message().await
            {
                self.idle.lock().push((requests, replies));
                return Ok(reply.ttl() > 0);
            }
        }
        match client.keep_alive(lease.0).await {
            Ok(stream) => {
                self.idle.lock().push(stream);
                Ok(true)
            }
            Err(Error::LeaseKeepAliveError(why)) if why == "lease not found" => Ok(false),
            Err(error) => Err(error),
        }
    }
}
