//! The Python examples do what they say.

use floodwall_harness::{Backing, Output, Process, Signal, eventually};

use super::{degrade, python};
use crate::start;

#[tokio::test]
#[ignore = "needs Python"]
async fn register_restores_its_instance_and_removes_it_when_stopped() {
    let server = start(&Backing::Embedded).await;
    let mut example = Process::spawn(python("examples/python/register.py", &server.url, &["shop", "127.0.0.1:80"]));
    let is_listed = async || server.admin.get("/services/shop").await.ok()["instances"][0]["address"] == "127.0.0.1:80";
    eventually("it registers", async || is_listed().await).await;
    server.admin.delete("/services/shop/instances/127.0.0.1:80").await.ok();
    eventually("it registers again", async || is_listed().await).await;
    example.signal(Signal::TERM);
    assert!(example.wait().await.success() && !is_listed().await);
}

#[tokio::test]
#[ignore = "needs Python"]
async fn ids_prints_rising_ids() {
    let server = start(&Backing::Embedded).await;
    let printed = Output::of(python("examples/python/ids.py", &server.url, &["3"])).await.ok();
    let ids: Vec<i64> = printed.lines().map(|line| line.parse().unwrap()).collect();
    assert!(ids.len() == 3 && ids.is_sorted_by(|a, b| 0 < *a && a < b), "{printed}");
}

#[tokio::test]
#[ignore = "needs Python"]
async fn switch_prints_each_change() {
    let server = start(&Backing::Embedded).await;
    let example = Process::spawn(python("examples/python/switch.py", &server.url, &["ads"]));
    eventually("it starts", async || example.log() == "normal\n").await;
    degrade(&server, "ads", true).await;
    eventually("it sees the change", async || example.log() == "normal\ndegraded\n").await;
    server.admin.delete("/switches/ads").await.ok();
    eventually("it sees the deletion", async || example.log() == "normal\ndegraded\nnormal\n").await;
}
