//! Sends each finished second to a server.

use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use floodwall_guard::Guard;
use floodwall_guard::stats::Second;
use floodwall_proto::v1::traffic_client::TrafficClient;
use floodwall_proto::v1::{TrafficReport, TrafficSecond};
use parking_lot::Mutex;
use prost::Message;
use tokio::time::sleep;

use crate::link::{Link, Repeat};
use crate::{ErrorKind, Status};

const MOST_SECONDS: usize = 2_000;
const MOST_BYTES: usize = 1 << 20;

/// Also keeps `totals` of the calls that ran and of those that failed.
pub(super) async fn keep_reporting(link: Link, guard: Guard, totals: Arc<Mutex<(u64, u64)>>) {
    // A fleet spreads its reports over the time that servers allow for them.
    let offset = Duration::from_millis(fastrand::u64(20..250));
    let mut has_warned = false;
    let mut is_open = true;
    while is_open {
        let to_next_second = Duration::from_secs(1) - Duration::from_nanos(unix_time().subsec_nanos().into());
        is_open = link.closing().run_until_cancelled(sleep(to_next_second + offset)).await.is_some();
        // The guard keeps its last minute meanwhile.
        if matches!(link.status(), Status::Disconnected { .. }) {
            continue;
        }
        let seconds = if is_open { guard.drain() } else { guard.drain_all() };
        for Second { stats, .. } in &seconds {
            let (calls, failed) = &mut *totals.lock();
            *calls += stats.latency.count();
            *failed += stats.errors + stats.timeouts;
        }
        for seconds in batches(seconds) {
            match send(&link, seconds).await {
                Ok(()) => continue,
                Err(cause) if cause.kind == ErrorKind::Unavailable => tracing::debug!(%cause, "statistics were lost"),
                Err(_) if has_warned => {}
                Err(cause) => {
                    has_warned = true;
                    tracing::warn!(%cause, "the server refuses this client's statistics");
                }
            }
            break;
        }
    }
}

async fn send(link: &Link, seconds: Vec<TrafficSecond>) -> Result<(), crate::Error> {
    let report = TrafficReport { namespace: link.settings().namespace.to_string(), sent_at_ms: 0, seconds };
    // A report that is sent twice counts twice.
    let sending = link.call(Repeat::IfNotSent, |connection| {
        let report = TrafficReport { sent_at_ms: unix_time().as_millis() as u64, ..report.clone() };
        async move { TrafficClient::new(connection).report(report).await }
    });
    sending.await.map(drop)
}

fn batches(seconds: Vec<Second>) -> impl Iterator<Item = Vec<TrafficSecond>> {
    let mut seconds = seconds.into_iter().map(TrafficSecond::from);
    std::iter::from_fn(move || {
        let (mut batch, mut bytes) = (Vec::new(), 0);
        while batch.len() < MOST_SECONDS
            && bytes < MOST_BYTES
            && let Some(second) = seconds.next()
        {
            bytes += second.encoded_len();
            batch.push(second);
        }
        (!batch.is_empty()).then_some(batch)
    })
}

fn unix_time() -> Duration {
    UNIX_EPOCH.elapsed().unwrap_or_default()
}
