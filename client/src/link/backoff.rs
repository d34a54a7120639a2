//! The waits between tries.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use tokio::time::{Instant, sleep};

/// Growing, jittered waits between tries, so that a fleet does not come back in step.
pub(crate) struct Backoff(ExponentialBackoff);

impl Default for Backoff {
    fn default() -> Self {
        let waits =
            ExponentialBuilder::new().with_min_delay(Duration::from_millis(25)).with_max_delay(Duration::from_secs(1));
        Self(waits.with_jitter().without_max_times().build())
    }
}

impl Backoff {
    /// Waits after a try that began at `started`. One that lasted a while starts the waits over.
    pub(crate) async fn wait(&mut self, started: Instant) {
        if started.elapsed() > Duration::from_secs(5) {
            *self = Self::default();
        }
        sleep(self.0.next().unwrap_or_default()).await;
    }
}
