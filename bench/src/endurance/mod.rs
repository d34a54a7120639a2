//! How a server holds up: when idle, far past its capacity, under a stampede, and over a long time.

mod flood;
mod soak;

use std::time::{Duration, Instant};

use anyhow::Result;
use floodwall_client::{Client, Status};
use floodwall_harness::{ADMIN_TOKEN, Backing, Server, eventually};
use futures_util::{StreamExt, TryStreamExt, stream};

pub(crate) use self::soak::run as soak;
use crate::stage::{OnLoadCore, Stage};
use crate::{load, report};

const STAMPEDE: usize = 10_000;

async fn connect(server: &Server) -> Result<Client> {
    let builder = Client::builder("endurance").servers([&server.url]).token(ADMIN_TOKEN).no_cache();
    Ok(builder.timeout(Duration::from_secs(30)).connect().await?)
}

pub(crate) async fn run(stage: &Stage) -> Result<()> {
    if stage.wants("Idle memory") {
        let server = stage.floodwall(&Backing::Embedded).await?;
        tokio::time::sleep(Duration::from_secs(2)).await;
        let sizes = [
            ("resident", load::resident_mib(&server.process)?),
            ("of that, not the program's file", load::own_mib(&server.process)?),
        ];
        report::figures("Idle memory", "MiB", &sizes);
    }
    if stage.wants(flood::TITLE) {
        flood::run(stage).await?;
    }
    let title = format!("Stampede: {STAMPEDE} clients, each with a switch, after kill -9");
    if stage.wants(&title) {
        stampede(stage, &title).await?;
    }
    Ok(())
}

async fn stampede(stage: &Stage, title: &str) -> Result<()> {
    let mut server = stage.floodwall(&Backing::Embedded).await?;
    let _pinned = OnLoadCore::enter()?;
    let join = async |_| {
        let client = connect(&server).await?;
        anyhow::Ok((client.switch("stampede").await?, client))
    };
    let clients: Vec<_> = stream::iter(0..STAMPEDE).map(join).buffer_unordered(200).try_collect().await?;

    server.restart().await;
    let started = Instant::now();
    server.admin.put("/switches/stampede", serde_json::json!({"degraded": true})).await.ok();
    let is_back = |(switch, client): &(floodwall_client::documents::Switch, Client)| {
        switch.is_degraded() && matches!(client.status(), Status::Connected { .. })
    };
    eventually("every client has the toggle", async || clients.iter().all(is_back)).await;
    let (took, memory) = (started.elapsed(), load::resident_mib(&server.process)?);
    println!(
        "{title}\n  all are back and have a new toggle {took:.2?} after the restart; the server holds {memory:.0} MiB"
    );
    Ok(())
}
