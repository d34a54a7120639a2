//! A cascade: the storefront calls the offers service, which calls the scoring service, and that turns slow.
//!
//! Each service has a fixed number of workers, as a thread pool or a connection pool would give it. With no rules
//! they all end up waiting for scores. With a timeout and a breaker, offers come unscored and the shop stays open.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::Result;
use axum::Router;
use axum::http::StatusCode;
use floodwall_client::documents::Kind;
use floodwall_client::traffic::{Guard, Serving};
use floodwall_client::{Builder, Client};
use serde_json::json;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::sleep;
use tower::{Layer, ServiceExt};

use crate::visitors::{get, http, visit};

const WORKERS: usize = 32;
const VISITORS_A_SECOND: f64 = 100.0;
const PATIENCE: Duration = Duration::from_secs(1);
const SLOW_MILLIS: u64 = 2000;

/// The share of the storefront's visitors who were served in time.
#[derive(Clone, Copy, Debug)]
pub struct Story {
    /// Before anything goes wrong.
    pub healthy: f64,
    /// With slow scores.
    pub without_rules: f64,
    /// With scores still slow, after the rules were pushed.
    pub with_rules: f64,
}

/// Plays each part of the story for `time`. `client` sets up each service's client, with a token that may edit rules.
pub async fn play(client: impl Fn(&str) -> Builder, time: Duration) -> Result<Story> {
    let guard_for = async |app| client(app).connect().await?.guard().await;
    let (mut services, delay) = (JoinSet::new(), Arc::new(AtomicU64::new(5)));

    let millis = delay.clone();
    let score = move || {
        let working = sleep(Duration::from_millis(millis.load(Relaxed)));
        async {
            working.await;
            StatusCode::OK
        }
    };
    let scoring = start(&mut services, &guard_for("scoring").await?, "/scores", score).await?;

    let guard = guard_for("offers").await?;
    let scores = guard.http_client_layer("scoring").layer(http());
    let offer = move || {
        let asking = scores.clone().oneshot(get(&scoring));
        async {
            // The fallback: whatever became of the scores, there are offers to show.
            drop(asking.await);
            StatusCode::OK
        }
    };
    let offers = start(&mut services, &guard, "/offers", offer).await?;

    let guard = guard_for("storefront").await?;
    let to_offers = guard.http_client_layer("offers").layer(http());
    let show = move || {
        let asking = to_offers.clone().oneshot(get(&offers));
        async { asking.await.map_or(StatusCode::BAD_GATEWAY, |reply| reply.status()) }
    };
    let storefront = start(&mut services, &guard, "/", show).await?;

    let served = async |time| visit(&storefront, VISITORS_A_SECOND, time, PATIENCE).await.served / VISITORS_A_SECOND;
    let healthy = served(time).await;
    delay.store(SLOW_MILLIS, Relaxed);
    let without_rules = served(time).await;
    let operator = client("operator").connect().await?;
    push_rules(&operator).await?;
    // Calls that began before the rules came have no timeout.
    served(Duration::from_millis(SLOW_MILLIS)).await;
    let with_rules = served(time).await;
    for rule in ["cascade-timeout", "cascade-breaker"] {
        operator.edit(Kind::Rule, rule).delete().await?;
    }
    Ok(Story { healthy, without_rules, with_rules })
}

async fn push_rules(operator: &Client) -> Result<()> {
    let timeout = json!({"kind": "timeout", "resource": "scoring", "after": "100ms"});
    let breaker = json!({"kind": "breaker", "resource": "scoring", "error_ratio": 0.5, "open_for": "1s"});
    operator.edit(Kind::Rule, "cascade-timeout").put(timeout.to_string()).await?;
    operator.edit(Kind::Rule, "cascade-breaker").put(breaker.to_string()).await?;
    Ok(())
}

/// Serves `work` at `path` behind the guard, and returns its URL.
async fn start<F: Future<Output = StatusCode> + Send>(
    services: &mut JoinSet<std::io::Result<()>>,
    guard: &Guard,
    path: &str,
    work: impl Fn() -> F + Clone + Send + Sync + 'static,
) -> Result<String> {
    let workers = Arc::new(Semaphore::new(WORKERS));
    let handler = async move || {
        let worker = workers.acquire_owned().await;
        // Like a thread, a worker goes on when its caller has left.
        let working = Serving::current().expect("the layer is in front").scope(async move {
            let _busy = worker;
            work().await
        });
        tokio::spawn(working).await.unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
    };
    let routes = Router::new().route(path, axum::routing::get(handler)).layer(guard.axum_layer());
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}{path}", listener.local_addr()?);
    services.spawn(axum::serve(listener, routes).into_future());
    Ok(url)
}
