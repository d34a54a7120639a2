//! Servers that have one name, as those on one host do without `--node`.

use floodwall_harness::{Backing, Signal, eventually};
use futures_util::future::join_all;
use serde_json::json;

use super::{check, owner, publish};
use crate::launch;

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_silent_server_keeps_its_share_while_its_namesake_speaks() {
    let backing = Backing::etcd().await;
    let twin = || launch(&backing).env("FLOODWALL_NODE", "twin").env("FLOODWALL_OWNER_WAIT", "5s").start();
    let servers = join_all([twin(), twin()]).await;
    publish(&servers, "pay", json!({"kind": "rate", "resource": "pay", "limit": 1000})).await;
    check(&servers[0], "pay").await.ok();
    let owner = owner(&servers).await;
    let (speaking, frozen) = (&servers[owner], &servers[1 - owner]);
    check(frozen, "pay").await.ok();
    frozen.process.signal(Signal::STOP);
    eventually("the owner misses it", async || {
        check(speaking, "pay").await;
        speaking.admin.metric("floodwall_limits_silent_members").await == 1.0
    })
    .await;
}
