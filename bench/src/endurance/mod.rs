//! How a server holds up: when idle, far past its capacity, under a stampede, and over a long time.

mod flood;
mod soak;

use std::time::{Duration, Instant};

use anyhow::Result;
use floodwall_client::{Client, Status};
use floodwall_harness::{ADMIN_TOKEN, Backing, Server, eventually};
use futures_util::{StreamExt, TryStreamExt, stream};

pub(crate) use self::soak::run as soak;
use crate::load;
use crate::report::{Goal, Row};
use crate::stage::{OnLoadCore, Stage};

const STAMPEDE: usize = 10_000;

async fn connect(server: &Server) -> Result<Client> {
    let builder = Client::builder("endurance").servers([&server.url]).token(ADMIN_TOKEN).no_cache();
    Ok(builder.timeout(Duration::from_secs(30)).connect().await?)
}

pub(crate) async fn run(stage: &Stage) {
    stage.row("Idle memory", idle(stage)).await;
    stage.row(flood::TITLE, flood::run(stage)).await;
    stage.row("Stampede of 10,000 clients", stampede(stage)).await;
}

async fn idle(stage: &Stage) -> Result<Row> {
    let server = stage.floodwall(&Backing::Embedded).await?;
    tokio::time::sleep(Duration::from_secs(2)).await;
    let row = Row::new("MiB").ours("resident", Goal::AtMost(10.0), load::resident_mib(&server.process)?);
    Ok(row.ours("without the program's file", Goal::None, load::own_mib(&server.process)?))
}

async fn stampede(stage: &Stage) -> Result<Row> {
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
    Ok(Row::new("s").ours("SDK", Goal::None, took.as_secs_f64()).note(format!(
        "From the restart after `kill -9` until all are back and have a new toggle. The server holds {memory:.0} MiB."
    )))
}
