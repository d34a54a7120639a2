//! The order service's line of winners.

use floodwall_client::ErrorKind;
use floodwall_harness::{Backing, on_both_stores};
use serde_json::json;

use super::{act, cluster, offer, take};
use crate::{sdk, start};

on_both_stores!(winners_come_in_order_through_restarts_of_reader_and_server);

async fn winners_come_in_order_through_restarts_of_reader_and_server(backing: Backing) {
    let mut servers = cluster(&backing).await;
    offer(&servers[0], json!({"total": 9})).await;
    for buyer in ["a", "b", "c", "d", "e"] {
        take(servers.last().unwrap(), buyer).await.unwrap();
    }
    act(&servers[0], "release", "b").await.ok();
    let stock = sdk([&servers[0].url]).connect().await.unwrap().stock("shoes");
    let ahead = async |buyer| stock.standing(buyer).await.unwrap().map(|place| (place.ahead, place.acknowledged));
    assert_eq!(ahead("e").await, Some((3, false)));

    let mut crashed = stock.winners();
    for buyer in ["a", "c", "d"] {
        assert_eq!(crashed.next().await.unwrap().buyer, buyer);
    }
    crashed.acknowledge(3).await.unwrap();
    crashed.acknowledge(1).await.unwrap();
    assert_eq!(crashed.acknowledge(6).await.unwrap_err().kind, ErrorKind::Conflict);
    assert_eq!([ahead("c").await, ahead("e").await], [Some((0, true)), Some((1, false))]);

    let mut winners = stock.winners();
    assert_eq!(winners.next().await.unwrap().buyer, "d", "what was not acknowledged comes again");
    assert_eq!(winners.next().await.unwrap().buyer, "e");
    servers[0].stop().await;
    servers[0].restart().await;
    take(&servers[0], "f").await.unwrap();
    assert_eq!(winners.next().await.unwrap().buyer, "f");
    assert_eq!(stock.winners_after(0).next().await.unwrap().buyer, "a");

    servers[0].admin.delete("/stock/shoes").await.ok();
    offer(&servers[0], json!({"total": 9})).await;
    take(&servers[0], "new").await.unwrap();
    assert!(winners.next().await.is_err(), "its place in the old sale means nothing in the new one");
    assert_eq!(winners.acknowledge(1).await.unwrap_err().field.as_deref(), Some("sale"));
}

#[tokio::test]
async fn a_long_poll_ends_with_the_next_winner() {
    let server = start(&Backing::Embedded).await;
    offer(&server, json!({"total": 9})).await;
    let read =
        async |query: &str| server.admin.get(&format!("/stock/shoes/winners?{query}")).await.ok()["items"].take();
    let (held, ()) = tokio::join!(read("wait=50s"), async {
        assert_eq!(read("wait=200ms").await, json!([]));
        take(&server, "ann").await.unwrap();
    });
    assert_eq!(held[0]["buyer"], "ann");
    take(&server, "bob").await.unwrap();
    assert_eq!(read("limit=1").await, held);
    assert_eq!(server.admin.get("/stock/shoes/buyers/bob").await.ok()["ahead"], 1);
    server.admin.post("/stock/shoes/acknowledge", json!({"ticket": 1})).await.ok();
    assert_eq!(read("").await[0]["buyer"], "bob");
    server.admin.get("/stock/shoes/buyers/cy").await.problem(404);
}
