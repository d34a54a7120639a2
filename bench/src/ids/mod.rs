//! Rows for IDs.

mod in_process;

use anyhow::{Result, ensure};
use floodwall_harness::{Backing, Server};
use floodwall_idgen::Preset;
use floodwall_proto::v1::NextRequest;
use floodwall_proto::v1::ids_client::IdsClient;
use http::Method;

use crate::bare::Bare;
use crate::load::{self, Workload};
use crate::report;
use crate::stage::{OnLoadCore, Side, Stage};

/// The length of a JSON reply, less its IDs, and of each ID with its quotes and comma.
const JSON_BYTES: (usize, usize) = (9, 21);

pub(crate) async fn run(stage: &Stage) -> Result<()> {
    let (bare, embedded) = (Bare::start().await?, stage.floodwall(&Backing::Embedded).await?);
    in_process::run(stage, &embedded).await?;
    served(stage, "embedded", &embedded, &bare).await?;
    drop(embedded);
    let etcd = Backing::Etcd(stage.etcd().await);
    served(stage, "etcd", &stage.floodwall(&etcd).await?, &bare).await
}

async fn served(stage: &Stage, store: &str, server: &Server, bare: &Bare) -> Result<()> {
    let floodwall = |workload| Side::new("floodwall", &server.process, workload);
    let one_over_grpc = vec![floodwall(grpc(server, 1)), bare.tonic(8)];
    stage.compare(&format!("one ID over gRPC, {store}"), one_over_grpc).await?;
    let one_over_rest = vec![floodwall(rest(server, 1)), bare.axum(JSON_BYTES.0 + JSON_BYTES.1)];
    stage.compare(&format!("one ID over REST, {store}"), one_over_rest).await?;
    let many_over_rest = vec![floodwall(rest(server, 1000)), bare.axum(JSON_BYTES.0 + 1000 * JSON_BYTES.1)];
    stage.compare(&format!("1,000 IDs over REST, {store}"), many_over_rest).await?;
    at_the_ceiling(stage, &format!("batches of 1,000 IDs over gRPC, {store}"), server).await
}

fn grpc(server: &Server, count: u32) -> Workload {
    Workload::grpc(&server.url, async move |channel, _| {
        let reply = IdsClient::new(channel).next(load::with_token(NextRequest { count, ..Default::default() })).await?;
        let ids = &reply.get_ref().ids;
        ensure!(ids.len() == count as usize && ids.is_sorted_by(|a, b| a < b), "a wrong reply");
        Ok(())
    })
}

fn rest(server: &Server, count: usize) -> Workload {
    let path = if count == 1 { "/api/v1/ids".to_owned() } else { format!("/api/v1/ids?count={count}") };
    let is_right = move |body: &[u8]| body.starts_with(br#"{"ids":[""#) && body.len() >= count * JSON_BYTES.1;
    Workload::http(&server.url, move |_| load::request(Method::POST, &path, ""), is_right)
}

async fn at_the_ceiling(stage: &Stage, title: &str, server: &Server) -> Result<()> {
    if !stage.wants(title) {
        return Ok(());
    }
    let (_pinned, ceiling) = (OnLoadCore::enter()?, Preset::Default.layout().peak_rate());
    let workload = grpc(server, 1000);
    // The first second's lead on the clock is not a rate that can be kept up.
    workload.fill(2 * ceiling / 1000).await?;
    let mut rates = Vec::new();
    for _ in 0..stage.rounds {
        rates.push(load::measure(&workload, &[&server.process], stage.turn()).await?.calls_a_second / 1e3);
    }
    report_against_ceiling(title, report::median(rates));
    Ok(())
}

fn report_against_ceiling(title: &str, millions_a_second: f64) {
    let ceiling = Preset::Default.layout().peak_rate() as f64 / 1e6;
    report::figures(title, "million IDs/s", &[("floodwall", millions_a_second), ("the layout's ceiling", ceiling)]);
}
