//! The SDK turning losers away by itself.

use floodwall_client::ErrorKind;
use floodwall_client::stock::Stock;
use floodwall_harness::{Backing, Server, Signal, eventually, on_both_stores};
use serde_json::json;

use super::{act, cluster, offer, take};
use crate::{sdk, start};

on_both_stores!(losers_are_turned_away_locally_until_stock_comes_back);

async fn until_losers_stay_local(stock: &Stock, server: &Server) {
    let asked = async || server.admin.metric("floodwall_stock_takes_total").await;
    eventually("no loser reaches the server", async || {
        let before = asked().await;
        for loser in 0..100 {
            assert_eq!(stock.take(&format!("loser-{loser}")).await.unwrap(), None);
        }
        asked().await == before
    })
    .await;
}

async fn losers_are_turned_away_locally_until_stock_comes_back(backing: Backing) {
    let servers = cluster(&backing).await;
    let (here, elsewhere) = (&servers[0], servers.last().unwrap());
    offer(elsewhere, json!({"total": 2})).await;
    take(elsewhere, "ann").await.unwrap();
    take(elsewhere, "bob").await.unwrap();
    let stock = sdk([&here.url]).connect().await.unwrap().stock("shoes");
    let ticket = async |buyer| stock.take(buyer).await.unwrap().map(|ticket| ticket.number);
    until_losers_stay_local(&stock, here).await;
    assert_eq!(ticket("bob").await, Some(2), "a winner may retry through any process");

    stock.release("bob").await.unwrap();
    assert_eq!(ticket("cy").await, Some(3), "its own release opens the gate at once");
    assert_eq!(ticket("bob").await, None);

    until_losers_stay_local(&stock, here).await;
    offer(elsewhere, json!({"total": 3})).await;
    eventually("a raised total opens the gate", async || ticket("dee").await == Some(4)).await;

    until_losers_stay_local(&stock, here).await;
    act(elsewhere, "release", "ann").await.ok();
    assert_eq!(take(elsewhere, "eve").await, Some(5));
    until_losers_stay_local(&stock, here).await;
    assert_eq!(ticket("eve").await, Some(5), "so may the winner of an item that came back");

    elsewhere.admin.delete("/stock/shoes").await.ok();
    offer(elsewhere, json!({"total": 1})).await;
    eventually("a new sale opens the gate", async || ticket("fay").await == Some(1)).await;
}

#[tokio::test]
async fn a_silent_server_is_not_believed_for_long() {
    let server = start(&Backing::Embedded).await;
    offer(&server, json!({"total": 0})).await;
    let stock = sdk([&server.url]).timeout(std::time::Duration::from_secs(2)).connect().await.unwrap().stock("shoes");
    until_losers_stay_local(&stock, &server).await;
    server.process.signal(Signal::STOP);
    let in_doubt = async || stock.take("ann").await.is_err_and(|error| error.kind == ErrorKind::Unavailable);
    eventually("the SDK no longer says sold out", in_doubt).await;
}

#[tokio::test]
async fn every_winner_of_a_large_sale_gets_through() {
    let server = start(&Backing::Embedded).await;
    // More than one message's worth.
    let items = 5500;
    offer(&server, json!({"total": items})).await;
    let stock = sdk([&server.url]).connect().await.unwrap().stock("shoes");
    let won = super::rush::buy(&stock, 0..items, 200).await;
    until_losers_stay_local(&stock, &server).await;
    for (number, buyer) in won.iter().filter(|(number, _)| number % 500 <= 1) {
        assert_eq!(stock.take(buyer).await.unwrap().unwrap().number, *number);
    }
}
