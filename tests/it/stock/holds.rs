//! Tickets that must be confirmed.

use floodwall_harness::{Backing, eventually, on_both_stores};
use serde_json::json;

use super::{act, cluster, offer, owner, shoes, take, winners};

on_both_stores!(a_dead_buyers_ticket_goes_back_on_sale_even_if_the_owner_dies_too);

async fn a_dead_buyers_ticket_goes_back_on_sale_even_if_the_owner_dies_too(backing: Backing) {
    let mut servers = cluster(&backing).await;
    offer(&servers[0], json!({"total": 2, "hold": "1h"})).await;
    take(&servers[0], "pays").await.unwrap();
    offer(&servers[0], json!({"total": 2, "hold": "2s"})).await;
    assert_eq!(act(&servers[0], "take", "leaves").await.ok()["state"], "held");
    assert_eq!(act(&servers[0], "confirm", "pays").await.ok()["state"], "confirmed");

    let owner = owner(&servers).await;
    if backing.is_shared() {
        drop(servers.remove(owner))
    } else {
        servers[owner].restart().await
    }
    let server = &servers[0];
    eventually("the ticket lapses with no buyer asking", async || shoes(server).await["left"] == 1).await;
    act(server, "confirm", "leaves").await.problem(409);
    act(server, "confirm", "pays").await.ok();
    assert_eq!(winners(server).await, [(1, "pays".into())]);
    assert_eq!(take(server, "next").await, Some(3));
}

#[tokio::test]
async fn more_holds_than_fit_in_a_batch_all_lapse() {
    let server = crate::start(&Backing::Embedded).await;
    offer(&server, json!({"total": 500, "hold": "300ms"})).await;
    let stock = crate::sdk([&server.url]).connect().await.unwrap().stock("shoes");
    futures_util::future::join_all((0..500).map(async |n| stock.take(&n.to_string()).await.unwrap().unwrap())).await;
    let lapsed = async || server.admin.metric("floodwall_stock_tickets_total{outcome=\"lapsed\"}").await;
    eventually("all have lapsed", async || lapsed().await == 500.0).await;
    assert_eq!(shoes(&server).await["left"], 500);
}
