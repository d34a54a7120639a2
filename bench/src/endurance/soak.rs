//! Twenty minutes of churn, with the server's memory and data file printed each minute.

use std::time::{Duration, Instant};

use anyhow::Result;
use floodwall_harness::{Backing, Server};
use http::Method;
use tokio::time::interval;

use crate::load::{self, Http};
use crate::stage::Stage;

const MINUTES: u64 = 20;
const ROUND_EVERY: Duration = Duration::from_millis(10);

/// Instances under new names, half of which leave and half of which die; edits; IDs; checks under new keys.
async fn round(http: &Http, n: u64) -> Result<()> {
    let send = async |method, path: String, body: String| {
        http.send(load::request(method, &format!("/api/v1{path}"), body)).await
    };
    let instance = format!("/services/service-{n}/instances/{n}?namespace=churn-{n}");
    send(Method::PUT, instance.clone(), r#"{"address": "127.0.0.1:1", "ttl": "2s"}"#.into()).await?;
    if n.is_multiple_of(2) {
        send(Method::DELETE, instance, String::new()).await?;
    }
    send(Method::PUT, format!("/configs/config-{}", n % 20), format!("{n:1000}")).await?;
    send(Method::POST, "/ids?count=100".into(), String::new()).await?;
    send(Method::POST, "/check".into(), format!(r#"{{"resource": "soak", "key": "user-{n}"}}"#)).await?;
    Ok(())
}

async fn pass_by(server: &Server, n: u64) -> Result<()> {
    let client = super::connect(server).await?;
    let _watching = (client.service(&format!("service-{n}")).await?, client.switch("soak").await?);
    client.close().await;
    Ok(())
}

pub(crate) async fn run(stage: &Stage) -> Result<()> {
    let server = stage.floodwall(&Backing::Embedded).await?;
    let rule = serde_json::json!({"kind": "rate", "resource": "soak", "limit": 1000, "per_key": true});
    server.admin.put("/rules/soak", rule).await.ok();
    let (http, file) = (Http::connect(&server.url).await?, server.process.folder().join("floodwall-data/store.redb"));
    let (started, mut ticks, mut rounds) = (Instant::now(), interval(ROUND_EVERY), 0);
    println!("Soak");
    for minute in 1..=MINUTES {
        while started.elapsed().as_secs() < minute * 60 {
            ticks.tick().await;
            rounds += 1;
            round(&http, rounds).await?;
            if rounds.is_multiple_of(20) {
                pass_by(&server, rounds).await?;
            }
        }
        let (memory, file) = (load::own_mib(&server.process)?, file.metadata()?.len() as f64 / f64::from(1 << 20));
        println!("  minute {minute:>2}: {rounds:>6} rounds, {memory:>6.1} MiB of memory, {file:>6.1} MiB on disk");
    }
    Ok(())
}
