//! A service that is limited by its CPU, and the load to flood it with.

use std::hint::black_box;
use std::time::{Duration, Instant};

use anyhow::Result;
use axum::Router;
use floodwall_client::traffic::Guard;
use futures_util::future::join_all;

use crate::Visits;
use crate::visitors::{get, http, visit};

const WORK: Duration = Duration::from_millis(5);
const PATIENCE: Duration = Duration::from_millis(250);

/// Serves on this thread for good. Each request keeps it busy for 5 ms.
pub fn serve(guard: &Guard, listener: std::net::TcpListener) -> Result<()> {
    let work = async || {
        let started = Instant::now();
        while black_box(started.elapsed()) < WORK {}
    };
    let routes = Router::new().route("/", axum::routing::get(work)).layer(guard.axum_layer());
    listener.set_nonblocking(true)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async { Ok(axum::serve(tokio::net::TcpListener::from_std(listener)?, routes).await?) })
}

/// The most that the service answers in a second, from two callers who each wait for their last answer.
pub async fn peak(url: &str, time: Duration) -> f64 {
    let (http, started) = (http(), Instant::now());
    let caller = async |_| {
        let mut served = 0.0;
        while started.elapsed() < time {
            served += f64::from(http.request(get(url)).await.is_ok_and(|reply| reply.status().is_success()));
        }
        served
    };
    join_all((0..2).map(caller)).await.into_iter().sum::<f64>() / started.elapsed().as_secs_f64()
}

/// Sends `rate` requests a second, each of which is worthless after 250 ms.
pub async fn offer(url: &str, rate: f64, time: Duration) -> Visits {
    visit(url, rate, time, PATIENCE).await
}
