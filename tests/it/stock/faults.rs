//! Who owns a stock as servers come and go, and what is answered without the store.

use std::collections::BTreeSet;
use std::time::Duration;

use floodwall_harness::{Backing, Server, Signal, eventually, within};
use serde_json::{Value, json};

use super::{act, cluster, offer, owner, shoes, take};
use crate::start;

#[tokio::test]
#[ignore = "needs etcd"]
async fn stocks_are_spread_over_servers_and_only_a_leavers_move() {
    let backing = Backing::etcd().await;
    let mut servers = cluster(&backing).await;
    let owners = async |server: &Server, buyer: &str| {
        for stock in 0..40 {
            server.admin.post(&format!("/stock/{stock}/take"), json!({"buyer": buyer})).await.ok();
        }
        let listed = server.admin.get("/stock").await.ok();
        listed["items"].as_array().unwrap().iter().map(|stock| stock["owner"].to_string()).collect::<Vec<_>>()
    };
    for stock in 0..40 {
        servers[0].admin.put(&format!("/stock/{stock}"), json!({"total": 9})).await.ok();
    }
    let before = owners(&servers[0], "ann").await;
    assert_eq!(before.iter().collect::<BTreeSet<_>>().len(), 3);
    servers.push(start(&backing).await);
    assert_eq!(owners(&servers[3], "bob").await, before);

    servers[0].stop().await;
    let leaver = Value::from(format!("node-{}", servers[0].url.rsplit(':').next().unwrap())).to_string();
    for (old, new) in before.iter().zip(owners(&servers[1], "cy").await) {
        assert_eq!(*old == leaver, *old != new, "{old} to {new}");
    }
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_frozen_owner_is_replaced_within_15_seconds_and_sells_nothing_when_it_thaws() {
    let backing = Backing::etcd().await;
    let servers = cluster(&backing).await;
    offer(&servers[0], json!({"total": 2})).await;
    take(&servers[0], "ann").await.unwrap();
    let owner = owner(&servers).await;
    let (frozen, other) = (&servers[owner], &servers[(owner + 1) % 3]);
    frozen.process.signal(Signal::STOP);
    let (late, ()) = tokio::join!(act(frozen, "take", "late"), async {
        within(Duration::from_secs(15), "another takes over", async || act(other, "take", "bob").await.status == 200)
            .await;
        frozen.process.signal(Signal::CONT);
    });
    assert!([409, 503].contains(&late.status), "{}", late.text());
    eventually("it knows that it has sold out", async || act(frozen, "take", "late").await.status == 409).await;
    assert_eq!(shoes(frozen).await["last_ticket"], 2);
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn without_the_store_losers_are_answered_and_no_ticket_is_given_out() {
    let backing = Backing::etcd().await;
    let (servers, Backing::Etcd(etcd)) = (cluster(&backing).await, &backing) else { unreachable!() };
    let take_hat = async || servers[0].admin.post("/stock/hats/take", json!({"buyer": "ann"})).await;
    servers[0].admin.put("/stock/hats", json!({"total": 1})).await.ok();
    offer(&servers[0], json!({"total": 1})).await;
    take(&servers[0], "ann").await.unwrap();
    for server in &servers {
        eventually("each has seen the ticket", async || shoes(server).await["left"] == 0).await;
    }
    etcd.members[0].signal(Signal::STOP);
    for server in &servers {
        assert_eq!(take(server, "bob").await, None);
    }
    let refused = take_hat().await;
    assert_eq!((refused.status, refused.header("retry-after")), (503, Some("1")));
    etcd.members[0].signal(Signal::CONT);
    eventually("the buyer's retry wins", async || take_hat().await.json()["ticket"] == 1).await;
}
