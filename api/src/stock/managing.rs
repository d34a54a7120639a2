//! Operators' calls over REST.

use std::sync::Arc;

use axum::extract::State;
use floodwall_access::Reason;
use floodwall_limits::stock::{Offer, Recount, StockName, StockStatus, Stocks};
use floodwall_model::{Name, Namespace};
use http::StatusCode;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::{BuyerPath, Named, StockPath};
use crate::Doors;
use crate::rest::{Authenticated, InNamespace, Items, Json, Path, Query, Reply};

pub(super) fn mount(doors: &mut Doors, stocks: Arc<Stocks>) {
    let routes = OpenApiRouter::new()
        .routes(routes!(list_stock))
        .routes(routes!(read_stock, put_stock, delete_stock))
        .routes(routes!(recount_stock))
        .routes(routes!(list_barred_buyers))
        .routes(routes!(bar_buyer, unbar_buyer));
    doors.rest(routes.with_state(stocks));
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Change {
    /// `default` unless given.
    #[serde(default)]
    namespace: Namespace,
    /// Goes into the audit trail.
    reason: Option<Reason>,
}

#[derive(Serialize, ToSchema)]
struct BarredBuyer {
    buyer: Name,
}

/// Lists all stock.
#[utoipa::path(get, path = "/stock", tag = "stock", params(InNamespace), responses((status = 200, body = Items<StockStatus>)))]
async fn list_stock(
    State(stocks): State<Arc<Stocks>>,
    Authenticated(caller): Authenticated,
    Query(InNamespace { namespace }): Query<InNamespace>,
) -> Reply<Json<Items<StockStatus>>> {
    Ok(Json(stocks.list(&caller, &namespace)?.into()))
}

/// Reads a stock's counts.
#[utoipa::path(get, path = "/stock/{name}", tag = "stock", params(StockPath, InNamespace), responses((status = 200, body = StockStatus)))]
async fn read_stock(
    State(stocks): State<Arc<Stocks>>,
    Authenticated(caller): Authenticated,
    Named(stock): Named,
) -> Reply<Json<StockStatus>> {
    Ok(Json(stocks.status(&caller, &stock)?))
}

/// Makes a stock, or changes its total and hold.
#[utoipa::path(put, path = "/stock/{name}", tag = "stock", params(StockPath, Change), request_body = Offer, responses((status = 200, body = StockStatus)))]
async fn put_stock(
    State(stocks): State<Arc<Stocks>>,
    Authenticated(caller): Authenticated,
    Path(path): Path<StockPath>,
    Query(Change { namespace, reason }): Query<Change>,
    Json(offer): Json<Offer>,
) -> Reply<Json<StockStatus>> {
    Ok(Json(stocks.put(&caller, &path.within(namespace), &offer, reason).await?))
}

/// Deletes a stock with all its tickets.
#[utoipa::path(delete, path = "/stock/{name}", tag = "stock", params(StockPath, Change), responses((status = 204)))]
async fn delete_stock(
    State(stocks): State<Arc<Stocks>>,
    Authenticated(caller): Authenticated,
    Path(path): Path<StockPath>,
    Query(Change { namespace, reason }): Query<Change>,
) -> Reply<StatusCode> {
    stocks.delete(&caller, &path.within(namespace), reason).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Confirms the count of a stock that a restore has frozen.
#[utoipa::path(post, path = "/stock/{name}/recount", tag = "stock", params(StockPath, Change), request_body = Recount, responses((status = 200, body = StockStatus)))]
async fn recount_stock(
    State(stocks): State<Arc<Stocks>>,
    Authenticated(caller): Authenticated,
    Path(path): Path<StockPath>,
    Query(Change { namespace, reason }): Query<Change>,
    Json(recount): Json<Recount>,
) -> Reply<Json<StockStatus>> {
    Ok(Json(stocks.recount(&caller, &path.within(namespace), &recount, reason).await?))
}

/// Lists the barred buyers.
#[utoipa::path(get, path = "/stock/{name}/barred", tag = "stock", params(StockPath, InNamespace), responses((status = 200, body = Items<BarredBuyer>)))]
async fn list_barred_buyers(
    State(stocks): State<Arc<Stocks>>,
    Authenticated(caller): Authenticated,
    Named(stock): Named,
) -> Reply<Json<Items<BarredBuyer>>> {
    let buyers: Vec<_> = stocks.barred(&caller, &stock)?.into_iter().map(|buyer| BarredBuyer { buyer }).collect();
    Ok(Json(buyers.into()))
}

/// Stops a buyer from taking and confirming.
#[utoipa::path(put, path = "/stock/{name}/barred/{buyer}", tag = "stock", params(BuyerPath, Change), responses((status = 204)))]
async fn bar_buyer(
    State(stocks): State<Arc<Stocks>>,
    Authenticated(caller): Authenticated,
    Path(BuyerPath { name, buyer }): Path<BuyerPath>,
    Query(Change { namespace, reason }): Query<Change>,
) -> Reply<StatusCode> {
    stocks.set_barred(&caller, &StockName { namespace, name }, &buyer, true, reason).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Lets a barred buyer take part again.
#[utoipa::path(delete, path = "/stock/{name}/barred/{buyer}", tag = "stock", params(BuyerPath, Change), responses((status = 204)))]
async fn unbar_buyer(
    State(stocks): State<Arc<Stocks>>,
    Authenticated(caller): Authenticated,
    Path(BuyerPath { name, buyer }): Path<BuyerPath>,
    Query(Change { namespace, reason }): Query<Change>,
) -> Reply<StatusCode> {
    stocks.set_barred(&caller, &StockName { namespace, name }, &buyer, false, reason).await?;
    Ok(StatusCode::NO_CONTENT)
}
