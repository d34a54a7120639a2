//! `floodwall serve`: starts the server, and stops it in order.

mod assembly;
mod features;
mod first_admin;
mod options;
mod resources;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use floodwall_access::{Access, Secret};
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use self::assembly::Assembly;
pub(crate) use self::options::Options;
use crate::{data_folder, output};

/// How long the rooms have to settle their claims. Past it they are left as after a crash, which is safe.
const SETTLE_WITHIN: Duration = Duration::from_secs(3);

pub(crate) async fn run(options: Options) -> Result<()> {
    run_with(options, first_admin::chosen()?, async |_, _| std::future::pending().await).await
}

/// Serves until a signal comes or `companion` ends. That starts, with the server's URL, once calls are served.
pub(crate) async fn run_with(
    options: Options,
    admin_token: Option<Secret>,
    companion: impl AsyncFnOnce(Arc<Access>, String) -> Result<()>,
) -> Result<()> {
    options.start_logging();
    resources::allow_many_connections();
    let (port, data_dir) = (options.open_port().await?, &options.store.data_dir);
    let address = options.address(&port)?;
    let (url, most_connections) = (address.url.clone(), port.most_connections);
    let store = data_folder::open_store(&options.store).await?;
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);

    let [stop_serving, stop_rooms, stop_mirror] = std::array::from_fn(|_| CancellationToken::new());
    let mut assembly = Assembly::new(store.clone(), options.node()?, address, stop_serving.clone(), stop_rooms.clone());
    if store.is_shared() {
        assembly.task(|stop| data_folder::keep_saving_progress(store.clone(), data_dir.clone(), stop));
    }
    if let Some(tls) = &port.tls {
        features::tls::add(&mut assembly, tls.clone());
    }
    let server = assembly.finish(&options).await?;
    let mut mirror = tokio::spawn(server.feed.run(stop_mirror.clone()));
    match server.servers.join().await {
        // Reads need no write, and it joins once there is space.
        Err(cause) if store.space().free == 0 => tracing::warn!(%cause, "the store is full; serving what it holds"),
        joined => joined?,
    }
    first_admin::ensure(&server.access, admin_token, data_dir, &url).await?;
    for step in server.before_serving {
        step.await?;
    }
    let mut rooms: JoinSet<()> = server.tasks.into_iter().collect();
    let mut serving = tokio::spawn(server.front.serve(port, stop_serving.clone()));
    output::line(format!("Floodwall is serving on {url}"))?;
    tracing::info!(url, node = %server.servers.node(), store = store.id(), most_connections, "serving");

    // A server that has lost one of its tasks would go wrong in silence; its supervisor can start a new one.
    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
        ended = companion(server.access, url) => ended?,
        ended = &mut mirror => bail!("the mirror stopped: {ended:?}"),
        ended = &mut serving => bail!("the listener stopped: {ended:?}"),
        Some(ended) = rooms.join_next() => bail!("a background task stopped: {ended:?}"),
    }

    tracing::info!("stopping");
    stop_serving.cancel();
    serving.await?;
    stop_rooms.cancel();
    if timeout(SETTLE_WITHIN, rooms.join_all()).await.is_err() {
        tracing::warn!("the store did not answer in time; claims will lapse by themselves");
    }
    stop_mirror.cancel();
    mirror.await?;
    store.close().await.context("cannot close the store")
}
