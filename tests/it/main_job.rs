//! All four jobs at once, with the example shop as the application and Chromium as the operator.

use std::collections::HashSet;

use floodwall_client::Status;
use floodwall_harness::{ADMIN_TOKEN, Backing, Browser, Rest, Server, eventually};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::oneshot;

use crate::{sdk, start};

#[tokio::test]
#[ignore = "needs Chromium"]
async fn on_the_embedded_store() {
    all_four_jobs(vec![start(&Backing::Embedded).await]).await;
}

#[tokio::test]
#[ignore = "needs etcd and Chromium"]
async fn on_two_servers_of_which_one_is_killed() {
    let backing = Backing::etcd().await;
    all_four_jobs(vec![start(&backing).await, start(&backing).await]).await;
}

async fn all_four_jobs(mut servers: Vec<Server>) {
    let token = servers[0].token("service").await;
    let client = sdk(servers.iter().map(|server| &server.url)).token(token).connect().await.unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let (stop, stopped) = oneshot::channel::<()>();
    let running =
        tokio::spawn(floodwall_examples::shop::serve(client.clone(), listener, async { drop(stopped.await) }));
    let shop = Rest::anonymous(&format!("http://{address}"));

    // The operator uses a server that the shop is not connected to, where there is one.
    let Status::Connected { url, .. } = client.status() else { panic!("the shop is not connected") };
    servers.sort_by_key(|server| server.url == url);
    let operator = servers[0].admin.clone();
    operator.put("/switches/recommendations", json!({"degraded": false})).await.ok();
    let browser = Browser::open().await;
    browser.sign_in(&servers[0].url, ADMIN_TOKEN).await;
    browser.click("Switches").await;

    let mut orders = HashSet::new();
    for shelf in ["best sellers", "picked for you"] {
        let listed = async || operator.get("/services/shop").await.ok()["instances"][0].clone();
        eventually("the shop is up", async || listed().await["state"] == "up").await;
        assert_eq!(listed().await["address"], *address);
        eventually("it finds itself", async || shop.get("//").await.ok()["shops"] == json!([address])).await;

        for _ in 0..20 {
            assert!(orders.insert(shop.post("//orders", Value::Null).await.ok()["order"].clone()));
        }

        let was_degraded = shelf != "best sellers";
        let toggle = format!("//*[@role='switch'][@aria-label='recommendations'][@aria-checked='{was_degraded}']");
        browser.press(&toggle).await;
        eventually("the shop follows the toggle", async || shop.get("//").await.ok()["shelf"] == shelf).await;

        rules_are_enforced(&operator, &shop).await;
        if let Some(shops_own) = servers.get_mut(1) {
            shops_own.process.kill();
        }
    }
    assert_eq!(browser.console_errors().await, [""; 0]);

    drop(stop);
    running.await.unwrap().unwrap();
    assert_eq!(operator.get("/services/shop").await.ok()["instances"], json!([]));
}

async fn rules_are_enforced(operator: &Rest, shop: &Rest) {
    let order = async |bank: &str| shop.post(&format!("//orders?bank={bank}"), Value::Null).await;
    operator.put("/rules/limit", json!({"kind": "rate", "resource": "checkout", "limit": 3, "per": "1h"})).await.ok();
    eventually("orders are limited", async || order("up").await.status == 429).await;
    operator.delete("/rules/limit").await.ok();
    eventually("orders pass again", async || order("up").await.status == 200).await;

    let breaker =
        json!({"kind": "breaker", "resource": "payments", "error_ratio": 0.5, "min_calls": 5, "open_for": "1h"});
    operator.put("/rules/breaker", breaker).await.ok();
    eventually("the breaker opens", async || order("down").await.ok()["payment"] == "deferred").await;
    assert_eq!(order("up").await.ok()["payment"], "deferred");
    operator.delete("/rules/breaker").await.ok();
    eventually("payments go through again", async || order("up").await.ok()["payment"] == "paid").await;
}
