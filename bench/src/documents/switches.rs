//! Reading a switch, and the time from a toggle to a client.

use std::hint::black_box;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use anyhow::{Result, ensure};
use floodwall_client::Client;
use floodwall_client::documents::Kind;
use floodwall_harness::{ADMIN_TOKEN, Backing, Server};
use floodwall_proto::v1::documents_client::DocumentsClient;
use floodwall_proto::v1::{DocumentKind, GetDocumentRequest};
use http::Method;
use serde_json::json;

use crate::bare::Bare;
use crate::load::{self, Workload, with_token};
use crate::report;
use crate::stage::{OnLoadCore, Side, Stage};

const IN_THE_SDK: &str = "Switch read in the SDK";
const TOGGLE: &str = "Switch toggle to client, median";

async fn client_of(server: &Server) -> Result<Client> {
    Ok(Client::builder("bench")
        .servers([&server.url])
        .token(ADMIN_TOKEN)
        .namespace("default")
        .no_cache()
        .connect()
        .await?)
}

pub(super) async fn run(stage: &Stage) -> Result<()> {
    let (server, bare) = (stage.floodwall(&Backing::Embedded).await?, Bare::start().await?);
    let document = server.admin.put("/switches/reviews", json!({"degraded": true, "percent": 50})).await.body;
    let length = document.len();
    let rest = Workload::http(
        &server.url,
        |_| load::request(Method::GET, "/api/v1/switches/reviews", ""),
        move |body| body == document,
    );
    stage.compare("Switch read, REST", vec![Side::new("Floodwall", &server.process, rest), bare.axum(length)]).await?;
    let grpc = Workload::grpc(&server.url, async |channel, _| {
        let request =
            GetDocumentRequest { kind: DocumentKind::Switch.into(), name: "reviews".into(), ..Default::default() };
        ensure!(DocumentsClient::new(channel).get(with_token(request)).await?.get_ref().revision > 0, "a wrong reply");
        Ok(())
    });
    stage.compare("Switch read, gRPC", vec![Side::new("Floodwall", &server.process, grpc), bare.tonic(length)]).await?;
    if stage.wants(IN_THE_SDK) {
        let (switch, flag) = (client_of(&server).await?.switch("reviews").await?, AtomicBool::new(true));
        let sides = [
            ("is_degraded", nanoseconds(|_| black_box(&switch).is_degraded())),
            ("is_degraded_for, at 50%", nanoseconds(|key| black_box(&switch).is_degraded_for(key.to_le_bytes()))),
            ("a bare atomic load", nanoseconds(|_| black_box(&flag).load(Ordering::Acquire))),
        ];
        report::figures(IN_THE_SDK, "ns", &sides);
    }
    if stage.wants(TOGGLE) {
        toggles(stage, &server).await?;
    }
    Ok(())
}

fn nanoseconds(read: impl Fn(u32) -> bool) -> f64 {
    const READS: u32 = 20_000_000;
    let started = Instant::now();
    (0..READS).for_each(|key| _ = black_box(read(key)));
    started.elapsed().as_secs_f64() * 1e9 / f64::from(READS)
}

/// Each side is timed until both the reply to its write and the pushed change are in.
async fn toggles(stage: &Stage, embedded: &Server) -> Result<()> {
    let backing = Backing::Etcd(stage.etcd().await);
    let (Backing::Etcd(etcd), on_etcd) = (&backing, stage.floodwall(&backing).await?) else { unreachable!() };
    let _pinned = OnLoadCore::enter()?;
    let clients = [client_of(embedded).await?, client_of(&on_etcd).await?];
    let mut peer = etcd_client::Client::connect(&etcd.urls, None).await?;
    let mut changes = peer.watch("toggled", None).await?;
    changes.message().await?;
    let mut took = [const { Vec::new() }; 3];
    for round in 0..100 * u32::from(stage.rounds) {
        let degraded = round % 2 == 0;
        for (client, took) in clients.iter().zip(&mut took) {
            let (switch, started) = (client.switch("toggled").await?, Instant::now());
            client.edit(Kind::Switch, "toggled").degrade(degraded).await?;
            ensure!(switch.is_degraded() == degraded, "the toggle has not arrived");
            took.push(started.elapsed().as_secs_f64() * 1e3);
        }
        let started = Instant::now();
        let (_, change) = tokio::try_join!(peer.put("toggled", degraded.to_string(), None), changes.message())?;
        ensure!(change.is_some_and(|change| change.events().len() == 1), "the put has not arrived");
        took[2].push(started.elapsed().as_secs_f64() * 1e3);
    }
    let [embedded, on_etcd, peer] = took.map(report::median);
    report::figures(
        TOGGLE,
        "ms",
        &[("Floodwall", embedded), ("Floodwall on etcd", on_etcd), ("etcd, put to watch", peer)],
    );
    Ok(())
}
