//! Reading a full history of 1,000 busy resources, and the memory that it takes.

use std::time::UNIX_EPOCH;

use anyhow::{Result, ensure};
use floodwall_harness::{Backing, Server};
use floodwall_proto::v1::traffic_client::TrafficClient;
use floodwall_proto::v1::{TrafficReport, TrafficSecond};

use crate::load::{self, with_token};
use crate::report::{Goal, Role, Row};
use crate::side::Side;
use crate::stage::Stage;

const READS: [(&str, &str); 5] = [
    ("REST, 10 s", "/traffic?window=10s"),
    ("REST, 1 min", "/traffic?window=1m"),
    ("REST, 15 min", "/traffic?window=15m"),
    ("REST, one resource", "/traffic/resource-7?window=15m"),
    ("/metrics", "//metrics"),
];

pub(super) async fn read(stage: &Stage) -> Result<Row> {
    let server = &stage.floodwall(&Backing::Embedded).await?;
    let before = load::resident_mib(&server.process)?;
    fill(server).await?;
    let sides = READS.map(|(name, path)| {
        Side::timed(name, Role::Ours(Goal::None), async move || {
            ensure!(server.admin.get(path).await.text().contains("resource-7"), "{path} lacks a resource");
            Ok(())
        })
    });
    let row = stage.compare("ms", sides.into()).await?;
    Ok(row.note(format!("Their 15 minutes of history take {:.0} MiB.", load::resident_mib(&server.process)? - before)))
}

async fn fill(server: &Server) -> Result<()> {
    let (mut grpc, now) = (TrafficClient::new(load::channel(&server.url).await?), UNIX_EPOCH.elapsed()?.as_secs());
    for time in now - 900..now {
        let second = |number| TrafficSecond {
            time,
            resource: format!("resource-{number}"),
            passed: 1000,
            refused: [("a-limit".into(), 20)].into(),
            latency: (60..76).map(|bucket| (bucket, 60)).collect(),
            ..TrafficSecond::default()
        };
        let (seconds, sent_at_ms) = ((0..1000).map(second).collect(), UNIX_EPOCH.elapsed()?.as_millis() as u64);
        grpc.report(with_token(TrafficReport { seconds, sent_at_ms, ..TrafficReport::default() })).await?;
    }
    Ok(())
}
