//! A small shop that uses all four jobs: it registers and finds its peers, numbers its orders, obeys a
//! switch, and enforces whatever rules are pushed for `checkout` and `payments`.

use std::time::Duration;

use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use floodwall_client::Client;
use floodwall_client::discovery::{Announcement, Service};
use floodwall_client::documents::Switch;
use floodwall_client::traffic::{Call, Failure, Guard};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::net::TcpListener;

#[derive(Clone)]
struct Shop {
    client: Client,
    guard: Guard,
    recommendations: Switch,
    shops: Service,
}

/// Serves on `listener` until `stop`, and then leaves without dropping a request.
pub async fn serve(
    client: Client,
    listener: TcpListener,
    stop: impl Future<Output = ()> + Send + 'static,
) -> anyhow::Result<()> {
    let shop = Shop {
        client: client.clone(),
        guard: client.guard().await?,
        recommendations: client.switch("recommendations").await?,
        shops: client.service("shop").await?,
    };
    let routes = Router::new().route("/", get(front_page)).route("/orders", post(order)).with_state(shop);

    let registration = client.register(Announcement::new("shop", listener.local_addr()?)).await?;
    let leave = async {
        stop.await;
        // With no server in reach, callers find out by themselves.
        registration.shutdown(Duration::from_secs(10)).await.ok();
    };
    axum::serve(listener, routes).with_graceful_shutdown(leave).await?;
    client.close().await;
    Ok(())
}

async fn front_page(State(shop): State<Shop>) -> Json<Value> {
    let shelf = if shop.recommendations.is_degraded() { "best sellers" } else { "picked for you" };
    let shops: Vec<_> = shop.shops.instances().iter().map(|instance| instance.address.to_string()).collect();
    Json(json!({"shelf": shelf, "shops": shops}))
}

#[derive(Deserialize)]
struct Order {
    #[serde(default)]
    bank: String,
}

async fn order(State(shop): State<Shop>, Query(order): Query<Order>) -> Result<Json<Value>, (StatusCode, String)> {
    let _checkout =
        shop.guard.enter("checkout").await.map_err(|why| (StatusCode::TOO_MANY_REQUESTS, why.to_string()))?;
    let id = shop.client.ids().next().await.map_err(|why| (StatusCode::SERVICE_UNAVAILABLE, why.to_string()))?;
    let pay_later = |why| match why {
        Failure::Error(_) => "failed",
        Failure::Refused(_) => "deferred",
    };
    let payment = shop.guard.run(Call::to("payments").outbound(), charge(&order.bank), pay_later).await;
    Ok(Json(json!({"order": id.to_string(), "payment": payment})))
}

/// Stands for a call to a bank. `?bank=down` picks one that fails.
async fn charge(bank: &str) -> std::io::Result<&'static str> {
    if bank == "down" { Err(std::io::ErrorKind::ConnectionRefused.into()) } else { Ok("paid") }
}
