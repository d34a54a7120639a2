//! IDs.

mod doors;

use floodwall_harness::Rest;
use serde_json::Value;

/// `POST /ids{query}`, which must succeed.
async fn take(rest: &Rest, query: &str) -> Vec<i64> {
    ids_in(&rest.post(&format!("/ids{query}"), Value::Null).await.ok())
}

fn ids_in(reply: &Value) -> Vec<i64> {
    reply["ids"].as_array().unwrap().iter().map(|id| id.as_str().unwrap().parse().unwrap()).collect()
}

#[track_caller]
fn assert_rising(ids: &[i64]) {
    assert_eq!(ids.windows(2).find(|pair| pair[0] >= pair[1]), None);
}
