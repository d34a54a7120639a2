//! The service that takes the crowd.

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use floodwall_client::documents::Switch;
use floodwall_client::stock::Stock;
use floodwall_client::{Client, Error, ErrorKind};
use serde_json::{Value, json};

/// `GET /` and `POST /buy/{buyer}`, under the namespace's rules.
pub async fn routes(client: &Client) -> Result<Router, Error> {
    let routes = Router::new()
        .route("/", get(page).with_state(client.switch("recommendations").await?))
        .route("/buy/{buyer}", post(buy).with_state(client.stock(super::STOCK)));
    Ok(routes.layer(client.guard().await?.axum_layer()))
}

async fn page(State(recommendations): State<Switch>) -> Json<Value> {
    // In a real shop these would cost a call to a busy service, which is what degrading saves.
    let recommended = if recommendations.is_degraded() { vec![] } else { vec!["socks", "laces"] };
    Json(json!({"on_sale": super::STOCK, "recommended": recommended}))
}

/// A real shop would take the buyer from the session.
async fn buy(State(stock): State<Stock>, Path(buyer): Path<String>) -> (StatusCode, Json<Value>) {
    let (status, reply) = match stock.take(&buyer).await {
        Ok(Some(ticket)) => (StatusCode::OK, json!({"ticket": ticket.number})),
        Ok(None) => (StatusCode::CONFLICT, json!({"error": "sold out"})),
        Err(error) if error.kind == ErrorKind::Invalid => (StatusCode::BAD_REQUEST, json!({"error": error.detail})),
        // The buyer may have won all the same, and then gets that ticket on the next try.
        Err(_) => (StatusCode::SERVICE_UNAVAILABLE, json!({"error": "please try again"})),
    };
    (status, Json(reply))
}
