//! Wires the check of this server's clock against the others'.

use floodwall_fleet::ClusterTime;
use futures_util::FutureExt;

use crate::serve::Assembly;

/// Add it first, so that the other features start on the agreed time.
pub(crate) fn add(server: &mut Assembly) {
    let time = ClusterTime::new(server.peers.clone());
    let (starting, watched) = (time.clone(), time.clone());
    server.before_serving.push(async move { starting.agree().await }.map(Ok).boxed());
    server.alerts.push(Box::new(move || watched.alerts()));
    server.task(|stop| time.run(stop));
}
