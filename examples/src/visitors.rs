//! Visitors who come at a steady rate whatever happens to the others, and who leave after a while.

use std::time::Duration;

use axum::body::Body;
use axum::http::{Request, StatusCode};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use tokio::task::JoinSet;
use tokio::time::{interval, timeout};

pub(crate) type Http = Client<HttpConnector, Body>;

/// What became of the visitors, each as a number a second.
#[derive(Clone, Copy, Debug)]
pub struct Visits {
    /// Got a good answer in time.
    pub served: f64,
    /// Got an error in time.
    pub refused: f64,
    /// Gave up waiting.
    pub gave_up: f64,
}

pub(crate) fn http() -> Http {
    Client::builder(TokioExecutor::new()).build_http()
}

pub(crate) fn get(url: &str) -> Request<Body> {
    Request::get(url).body(Body::empty()).expect("the URL is made here")
}

/// Sends `rate` visitors a second to `url` for `time`, each of whom waits for at most `patience`.
pub(crate) async fn visit(url: &str, rate: f64, time: Duration, patience: Duration) -> Visits {
    let (http, mut visitors, mut arrivals) = (http(), JoinSet::new(), interval(Duration::from_secs_f64(1.0 / rate)));
    for _ in 0..(rate * time.as_secs_f64()) as u64 {
        arrivals.tick().await;
        let asking = timeout(patience, http.request(get(url)));
        visitors.spawn(async { asking.await.ok().map(|reply| reply.is_ok_and(|it| it.status() == StatusCode::OK)) });
    }
    let outcomes = visitors.join_all().await;
    let rate_of = |outcome| outcomes.iter().filter(|it| **it == outcome).count() as f64 / time.as_secs_f64();
    Visits { served: rate_of(Some(true)), refused: rate_of(Some(false)), gave_up: rate_of(None) }
}
