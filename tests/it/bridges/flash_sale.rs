//! The flash sale example, behind real nginx.

use std::collections::BTreeSet;

use floodwall_examples::flash_sale::orders::Orders;
use floodwall_examples::flash_sale::shop;
use floodwall_harness::{Backing, Reply, eventually, free_port};
use futures_util::future::join_all;
use serde_json::json;

use super::gateways::{install, nginx, visitor};
use super::{degrade, in_workspace, serve};
use crate::{sdk, start};

#[tokio::test]
#[ignore = "needs nginx"]
async fn the_sale_sells_its_stock_once_limits_each_visitor_and_degrades() {
    let server = start(&Backing::Embedded).await;
    let documents = std::fs::read(in_workspace("examples/flash-sale/sale.yaml")).unwrap();
    Reply::to(server.admin.request(reqwest::Method::POST, "/apply").body(documents)).await.ok();
    server.admin.put("/stock/sneakers", json!({"total": 10, "hold": "15m"})).await.ok();
    let token = server.token("service").await;
    let connect = async || sdk([&server.url]).token(&token).connect().await.unwrap();
    let (orders, port, folder) = (Orders::default(), free_port(), server.process.folder());
    tokio::spawn(orders.clone().work(connect().await));
    let filled_in = [
        ("127.0.0.1:8080", format!("127.0.0.1:{port}")),
        ("127.0.0.1:8081", format!("127.0.0.1:{}", serve(shop::routes(&connect().await).await.unwrap()).await)),
        ("127.0.0.1:8082", format!("127.0.0.1:{}", serve(orders.routes()).await)),
        ("127.0.0.1:7420", server.url.replace("http://", "")),
        ("SERVICE_TOKEN", token.clone()),
    ];
    for files in ["deploy/gateways/nginx", "examples/flash-sale"] {
        install(files, &folder.join(files), &filled_in);
    }
    let (mut gateway, url) = (nginx(&folder.join("examples/flash-sale")), format!("http://127.0.0.1:{port}"));
    gateway.wait_for_http(&url).await;
    let buy = async |buyer: u8| Reply::to(visitor(buyer).post(format!("{url}/buy/u{buyer}"))).await;
    let get = async |path: &str| Reply::to(visitor(1).get(format!("{url}{path}"))).await;

    let (won, lost): (Vec<_>, Vec<_>) =
        (2..32).zip(join_all((2..32).map(buy)).await).partition(|(_, it)| it.status == 200);
    assert_eq!((won.len(), lost.iter().filter(|(_, reply)| reply.status == 409).count()), (10, 20));
    let mut order_ids = BTreeSet::new();
    for (winner, _) in &won {
        eventually("the order is made", async || get(&format!("/orders/u{winner}")).await.status == 200).await;
        order_ids.insert(get(&format!("/orders/u{winner}")).await.text());
    }
    assert_eq!((order_ids.len(), get(&format!("/orders/u{}", lost[0].0)).await.status), (10, 404));

    let (winner, ticket) = &won[0];
    for _ in 1..5 {
        assert_eq!(buy(*winner).await.ok(), ticket.ok());
    }
    assert_eq!(buy(*winner).await.status, 429);

    assert_eq!(get("/").await.ok()["recommended"], json!(["socks", "laces"]));
    degrade(&server, "recommendations", true).await;
    eventually("the page is degraded", async || get("/").await.ok()["recommended"] == json!([])).await;
    degrade(&server, "sale", true).await;
    assert_eq!(buy(40).await.status, 503);
}
