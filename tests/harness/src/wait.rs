//! Waiting on real processes, whose time cannot be passed in.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

/// Far beyond what anything needs, so that a busy machine fails no test.
const PATIENCE: Duration = Duration::from_secs(40);
const POLL_EVERY: Duration = Duration::from_millis(20);

/// Polls until `holds` is true, and panics if that takes unreasonably long.
pub async fn eventually(what: &str, holds: impl AsyncFnMut() -> bool) {
    within(PATIENCE, what, holds).await;
}

/// Polls until `holds` is true, and panics if that takes longer than `limit`.
pub async fn within(limit: Duration, what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let polling = async {
        while !holds().await {
            sleep(POLL_EVERY).await;
        }
    };
    assert!(timeout(limit, polling).await.is_ok(), "not within {limit:?}: {what}");
}

/// Polls for all of `period`, and panics if `holds` is ever false.
pub async fn stays(period: Duration, what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let started = Instant::now();
    while started.elapsed() < period {
        assert!(holds().await, "no longer true after {:?}: {what}", started.elapsed());
        sleep(POLL_EVERY).await;
    }
}
