//! A service with a few workers, whose speed is set by a config file.
//!
//! A call is one connection, and its answer one byte. A caller that finds no worker in time gets none.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use floodwall_client::Client;
use floodwall_client::documents::Kind;
use serde::Deserialize;
use tokio::io::AsyncWriteExt;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use super::Instance;

const WORKERS: usize = 5;
const LONGEST_QUEUE: Duration = Duration::from_millis(400);

#[derive(Deserialize)]
struct Pace {
    milliseconds: u32,
}

fn config_name(service: &str) -> String {
    format!("demo/{service}.toml")
}

pub(super) async fn set_pace(operator: &Client, service: &str, milliseconds: u64) -> Result<()> {
    let file = format!("# How long a call to {service} takes.\nmilliseconds = {milliseconds}\n");
    operator
        .edit(Kind::Config, &config_name(service))
        .reason(format!("a call takes {milliseconds} ms"))
        .put(file)
        .await?;
    Ok(())
}

pub(super) async fn serve(service: &str, instance: Instance) -> Result<()> {
    let (pace, workers) =
        (instance.client.config::<Pace>(&config_name(service)).await?, Arc::new(Semaphore::new(WORKERS)));
    loop {
        let (mut connection, _) = instance.listener.accept().await?;
        let work = Duration::from_millis(pace.get().milliseconds.into()).mul_f64(0.8 + 0.4 * fastrand::f64());
        let workers = workers.clone();
        tokio::spawn(async move {
            if let Ok(_worker) = timeout(LONGEST_QUEUE, workers.acquire()).await {
                sleep(work).await;
                connection.write_u8(1).await.ok();
            }
        });
    }
}
