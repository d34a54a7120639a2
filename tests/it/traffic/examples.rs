//! The examples, as the manual runs them but shorter.

use std::time::Duration;

use floodwall_examples::{cascade, overload};
use floodwall_harness::{Backing, eventually};
use serde_json::json;

use super::{guarded, publish};
use crate::{sdk, start};

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn pushed_rules_stop_a_cascade() {
    let server = start(&Backing::Embedded).await;
    // A stalled machine serves nobody in time, rules or not, so the story may take another try.
    eventually("the shop stays open", async || {
        let story = cascade::play(|_| sdk([&server.url]), Duration::from_secs(2)).await.unwrap();
        assert!(story.without_rules < 0.2, "{story:?}");
        story.healthy > 0.8 && story.with_rules > 0.8
    })
    .await;
}

#[tokio::test]
async fn an_overloaded_service_sheds_some_calls_and_serves_the_rest() {
    let servers = [start(&Backing::Embedded).await];
    // Other tests take most of the CPU, so any use of it has to count as too much.
    publish(&servers, "shed", json!({"kind": "overload", "cpu": 0.01})).await;
    let (_client, guard) = guarded(&servers).await;
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || overload::serve(&guard, listener));

    eventually("it both sheds and serves", async || {
        let peak = overload::peak(&url, Duration::from_secs(2)).await.max(1.0);
        let flooded = overload::offer(&url, 3.0 * peak, Duration::from_secs(2)).await;
        flooded.refused > 0.5 * peak && flooded.served > 0.5 * peak
    })
    .await;
}
