//! Rows for guarded calls, checks, statistics and fleet-wide limits.

mod checks;
mod fleet;
mod in_process;
#[cfg(feature = "sentinel")]
mod sentinel;

use anyhow::Result;
use floodwall_client::Client;
use floodwall_harness::{ADMIN_TOKEN, Server};

use crate::stage::Stage;

pub(crate) async fn run(stage: &Stage) -> Result<()> {
    in_process::run(stage).await?;
    checks::run(stage).await?;
    fleet::run(stage).await
}

async fn connect(servers: &[Server]) -> Result<Client> {
    let urls = servers.iter().map(|server| &server.url);
    Ok(Client::builder("bench").servers(urls).token(ADMIN_TOKEN).namespace("default").no_cache().connect().await?)
}
