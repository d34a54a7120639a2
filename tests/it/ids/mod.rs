//! IDs.

mod claims;
mod clock;
mod doors;
mod generators;
mod outages;
mod sdk;
mod storm;

use floodwall_harness::{Reply, Rest, eventually};
use serde_json::Value;

pub(crate) use self::clock::is_from_now;

/// `POST /ids{query}`, which must succeed.
pub(crate) async fn take(rest: &Rest, query: &str) -> Vec<i64> {
    ids_in(&rest.post(&format!("/ids{query}"), Value::Null).await.ok())
}

fn ids_in(reply: &Value) -> Vec<i64> {
    reply["ids"].as_array().unwrap().iter().map(|id| id.as_str().unwrap().parse().unwrap()).collect()
}

#[track_caller]
fn assert_rising(ids: &[i64]) {
    assert_eq!(ids.windows(2).find(|pair| pair[0] >= pair[1]), None);
}

/// Asks for IDs until the reply has `status`.
async fn until_status(rest: &Rest, status: u16) -> Reply {
    let mut last = None;
    eventually(&format!("IDs get {status}"), async || {
        last.insert(rest.post("/ids", Value::Null).await).status == status
    })
    .await;
    last.unwrap()
}

/// The machine IDs of `generator` that are not free.
async fn taken_machines(rest: &Rest, generator: &str) -> Vec<Value> {
    rest.get(&format!("/generators/{generator}/machines")).await.ok()["items"].as_array().unwrap().clone()
}

pub(crate) async fn has_alert(rest: &Rest, kind: &str) -> bool {
    rest.get("/alerts").await.ok()["items"].as_array().unwrap().iter().any(|alert| alert["kind"] == kind)
}

#[track_caller]
fn assert_distinct(mut ids: Vec<i64>) {
    ids.sort_unstable();
    assert_rising(&ids);
}
