//! The service that turns tickets into orders. It never sees the buyers who lost.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Json, Router};
use floodwall_client::{Client, Error, ErrorKind};
use serde_json::{Value, json};
use tokio::sync::Mutex;

/// Each buyer's order ID. The map stands in for a database.
#[derive(Clone, Default)]
pub struct Orders(Arc<Mutex<HashMap<String, i64>>>);

impl Orders {
    /// `GET /orders/{buyer}`.
    pub fn routes(&self) -> Router {
        Router::new().route("/orders/{buyer}", get(order)).with_state(self.clone())
    }

    /// Makes an order for each winner. After a failure it resumes at the first that it has not acknowledged.
    pub async fn work(self, client: Client) {
        loop {
            let Err(error) = self.follow_winners(&client).await;
            eprintln!("will try again: {error}");
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }

    async fn follow_winners(&self, client: &Client) -> Result<Infallible, Error> {
        let (stock, ids) = (client.stock(super::STOCK), client.ids());
        let mut winners = stock.winners();
        loop {
            let ticket = winners.next().await?;
            match stock.confirm_ticket(&ticket).await {
                Ok(()) => {
                    let id = ids.next().await?;
                    // A winner may come twice, and must not get a second order.
                    self.0.lock().await.entry(ticket.buyer).or_insert(id);
                }
                // Its hold has run out, so the item is back on sale.
                Err(error) if error.kind == ErrorKind::Conflict => {}
                Err(error) => return Err(error),
            }
            winners.acknowledge(ticket.number).await?;
        }
    }
}

async fn order(State(orders): State<Orders>, Path(buyer): Path<String>) -> Result<Json<Value>, StatusCode> {
    let id = orders.0.lock().await.get(&buyer).copied().ok_or(StatusCode::NOT_FOUND)?;
    // As text, since JavaScript rounds 64-bit numbers.
    Ok(Json(json!({"order": id.to_string()})))
}
