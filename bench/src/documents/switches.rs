//! Reading a switch, and the time from a toggle to a client.

use std::hint::black_box;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Result, ensure};
use floodwall_client::documents::Kind;
use floodwall_proto::v1::{Document, DocumentKind, GetDocumentRequest};
use http::Method;
use serde_json::json;
use tokio::sync::Mutex;

use crate::cast::{Cast, Door, ETCD, GRPC, OVER_ETCD, REST, REST_ON_ETCD, SDK, SDK_ON_ETCD, Work};
use crate::load::{Workload, occurrences, request};
use crate::report::{Goal, Role, Row};
use crate::side::Side;
use crate::stage::OnLoadCore;
use crate::threads;

const OFREP: Door = Door { name: "OFREP", ..REST };
const ATOMIC: &str = "an atomic load";

pub(super) async fn run(cast: &Cast<'_>) {
    let reads = cast.compare(&[REST, GRPC, OFREP, REST_ON_ETCD], Work::Read, async |door| read(cast, door).await);
    cast.stage.row("Switch read", reads).await;
    for (ending, threads) in threads::ONE_AND_TWO {
        cast.stage.row(&format!("Switch read in process{ending}"), in_process(cast, threads)).await;
    }
    cast.stage.row("Toggle to one client", toggles(cast)).await;
}

async fn read(cast: &Cast<'_>, door: Door) -> Result<Workload> {
    let server = cast.floodwall(door).await?;
    server.admin.put("/switches/reviews", json!({"degraded": true, "percent": 50})).await.ok();
    let is_right = |reply: &[u8]| occurrences(reply, r#""degraded":true"#) == 1;
    Ok(match door {
        GRPC => {
            let kind = DocumentKind::Switch.into();
            let call = move |_| GetDocumentRequest { kind, name: "reviews".into(), ..Default::default() };
            Workload::grpc(&server.url, "/floodwall.v1.Documents/Get", call, move |reply: &Document| {
                is_right(&reply.body)
            })
        }
        OFREP => {
            let context = |n| format!(r#"{{"context":{{"targetingKey":"user-{n}"}}}}"#);
            let call = move |n| request(Method::POST, "/ofrep/v1/evaluate/flags/reviews", context(n));
            Workload::http(&server.url, call, |reply| occurrences(reply, "SPLIT") == 1)
        }
        _ => Workload::http(&server.url, |_| request(Method::GET, "/api/v1/switches/reviews", ""), is_right),
    })
}

async fn in_process(cast: &Cast<'_>, threads: usize) -> Result<Row> {
    cast.floodwall(SDK).await?.admin.put("/switches/half", json!({"degraded": true, "percent": 50})).await.ok();
    let (client, flag) = (cast.client(SDK).await?, AtomicBool::new(false));
    let (whole, half) = (client.switch("whole").await?, client.switch("half").await?);
    let by_key = |key: u64| {
        black_box(black_box(&half).is_degraded_for(key.to_le_bytes()));
        true
    };
    let sides = vec![
        threads::side("SDK", Role::Ours(Goal::same_as(ATOMIC)), threads, |_| !black_box(&whole).is_degraded()),
        threads::side("SDK, by key", Role::Ours(Goal::None), threads, by_key),
        threads::side(ATOMIC, Role::Yardstick, threads, |_| !black_box(&flag).load(Ordering::Acquire)),
    ];
    threads::compare(cast.stage, sides).await
}

/// Each side is timed until both the reply to its write and the pushed change are in.
async fn toggles(cast: &Cast<'_>) -> Result<Row> {
    let toggling = async |door: Door, times| {
        let client = cast.client(door).await?;
        let switch = client.switch("toggled").await?;
        anyhow::Ok(Side::timed(door.name, Role::Ours(Goal::Within(times, ETCD.name.into())), async move || {
            let degraded = !switch.is_degraded();
            client.edit(Kind::Switch, "toggled").degrade(degraded).await?;
            ensure!(switch.is_degraded() == degraded, "the toggle has not arrived");
            Ok(())
        }))
    };
    let mut etcd = etcd_client::Client::connect([cast.url(ETCD).await?], None).await?;
    let changes = Mutex::new(etcd.watch("toggled", None).await?);
    changes.lock().await.message().await?;
    let put_to_watch = Side::timed(ETCD.name, Role::SyncingPeer, async || {
        let (mut keys, mut changes) = (etcd.kv_client(), changes.lock().await);
        let (_, change) =
            tokio::try_join!(keys.put("toggled", fastrand::u64(..).to_string(), None), changes.message())?;
        ensure!(change.is_some_and(|change| change.events().len() == 1), "the put has not arrived");
        Ok(())
    });
    let sides = vec![toggling(SDK, 1.0).await?, toggling(SDK_ON_ETCD, OVER_ETCD).await?, put_to_watch];
    let _pinned = OnLoadCore::enter()?;
    cast.stage.take_turns("ms", 100, sides).await
}
