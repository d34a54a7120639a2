//! Rows for IDs.

mod in_process;

use std::time::Duration;

use anyhow::{Result, ensure};
use floodwall_idgen::Preset;
use floodwall_proto::v1::{NextRequest, NextResponse};
use http::Method;

use crate::cast::{Cast, Door, GRPC, GRPC_ON_ETCD, Protocol, REST, REST_ON_ETCD, SDK, Work};
use crate::load::{self, Workload};
use crate::report::{Goal, Role, Row};
use crate::side::Side;
use crate::stage::Stage;

/// The least length of an ID in JSON, with its quotes and comma.
const JSON_BYTES: usize = 20;
const BATCH: u32 = 1000;

pub(crate) async fn run(stage: &Stage) {
    let cast = Cast::new(stage);
    in_process::run(&cast).await;
    for (title, count, doors, work) in [
        ("One ID", 1, &[REST, GRPC, SDK, REST_ON_ETCD, GRPC_ON_ETCD][..], Work::Read),
        ("10 IDs", 10, &[REST, GRPC], Work::Read),
        // The layout's ceiling sets the pace of these, so the goal is the next row's.
        ("1,000 IDs", BATCH, &[REST, GRPC], Work::Occasional),
    ] {
        stage.row(title, cast.compare(doors, work, async |door| take(&cast, door, count).await)).await;
    }
    stage.row("IDs sustained", sustained(&cast)).await;
}

async fn take(cast: &Cast<'_>, door: Door, count: u32) -> Result<Workload> {
    let is_right = move |ids: &[i64]| ids.len() == count as usize && ids.is_sorted_by(|a, b| a < b);
    let url = cast.url(door).await?;
    Ok(if door == SDK {
        let client = cast.client(door).await?;
        Workload::new(
            async || Ok(()),
            async move |(), _| {
                ensure!(is_right(&client.ids().batch(count).await?), "a wrong reply");
                Ok(())
            },
        )
    } else if door.protocol == Protocol::Grpc {
        let call = move |_| NextRequest { count, ..Default::default() };
        Workload::grpc(url, "/floodwall.v1.Ids/Next", call, move |reply: &NextResponse| is_right(&reply.ids))
    } else {
        let path = if count == 1 { "/api/v1/ids".to_owned() } else { format!("/api/v1/ids?count={count}") };
        let is_right =
            move |body: &[u8]| body.starts_with(br#"{"ids":[""#) && body.len() >= count as usize * JSON_BYTES;
        Workload::http(url, move |_| load::request(Method::POST, &path, ""), is_right)
    })
}

/// Millions a second, in each way to take many.
async fn sustained(cast: &Cast<'_>) -> Result<Row> {
    let ceiling = Preset::Default.layout().peak_rate();
    let role = || Role::Ours(Goal::AtLeast(0.95 * ceiling as f64 / 1e6));
    // An issuer may run a second ahead of the clock, and does not keep up that rate. So each turn first uses that up.
    let lead = ceiling * 2;
    let client = cast.client(SDK).await?;
    let (local, prefetched) = (client.ids().local().await?, client.ids().prefetch(10_000).await?);
    let mut sides = vec![
        Side::new("SDK, in process", role(), async |turn| {
            in_process::rate(lead, turn, async || local.next().await).await
        }),
        Side::new("SDK, prefetched", role(), async |turn| {
            in_process::rate(lead, turn, async || prefetched.next().await).await
        }),
    ];
    for door in [GRPC, GRPC_ON_ETCD] {
        let (workload, processes) = (take(cast, door, BATCH).await?, cast.behind(door).await?.processes());
        sides.push(Side::new(door.name, role(), async move |turn: Duration| {
            workload.fill(lead / u64::from(BATCH)).await?;
            Ok(workload.rate(&processes, turn).await? * f64::from(BATCH) / 1e6)
        }));
    }
    let row = cast.stage.compare("million/s", sides).await?;
    Ok(row.note("The goal is 95% of the default layout's ceiling. Over gRPC, in batches of 1,000."))
}
