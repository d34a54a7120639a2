//! Shops' and order services' calls over REST.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use floodwall_limits::stock::{Standing, StockName, Stocks, Ticket, Winners};
use floodwall_model::{Name, Namespace, Problem, ProblemKind, Revision};
use futures_util::StreamExt;
use http::StatusCode;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::{BuyerPath, Named, StockPath};
use crate::rest::{Authenticated, InNamespace, Json, Path, Query, Reply};
use crate::{Doors, Holds};

pub(super) fn mount(doors: &mut Doors, stocks: Arc<Stocks>) {
    let following = OpenApiRouter::new().routes(routes!(read_winners)).with_state((stocks.clone(), doors.holds()));
    let routes = OpenApiRouter::new()
        .routes(routes!(take_ticket))
        .routes(routes!(confirm_ticket))
        .routes(routes!(release_ticket))
        .routes(routes!(read_buyer))
        .routes(routes!(acknowledge_tickets));
    doors.rest(routes.with_state(stocks).merge(following));
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Buyer {
    buyer: Name,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct TicketHolder {
    buyer: Name,
    /// Act only if the buyer's ticket is this one.
    ticket: Option<u64>,
}

#[derive(Serialize, ToSchema)]
struct TicketRelease {
    /// False if the buyer had no such ticket.
    released: bool,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct TicketsDone {
    /// All up to this one have been dealt with.
    ticket: u64,
    /// The `sale` that came with it. The call is refused if the stock has been made anew since.
    sale: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct WinnersQuery {
    /// `default` unless given.
    #[serde(default)]
    namespace: Namespace,
    /// Start above this ticket. By default, above the last one acknowledged.
    after: Option<u64>,
    /// The `sale` that came with that ticket. The call is refused if the stock has been made anew since.
    sale: Option<String>,
    /// The most tickets: 1,000 by default and at most.
    limit: Option<usize>,
    /// If there are none yet, wait this long for one, such as `30s`.
    #[serde(default, with = "floodwall_model::duration")]
    #[param(value_type = Option<String>)]
    wait: Option<Duration>,
}

/// Gives a buyer a ticket, or the one that they have. 409 means sold out.
#[utoipa::path(post, path = "/stock/{name}/take", tag = "stock", params(StockPath, InNamespace), request_body = Buyer, responses((status = 200, body = Ticket)))]
async fn take_ticket(
    State(stocks): State<Arc<Stocks>>,
    Authenticated(caller): Authenticated,
    Named(stock): Named,
    Json(Buyer { buyer }): Json<Buyer>,
) -> Reply<Json<Ticket>> {
    let ticket = stocks.take(&caller, &stock, &buyer).await?.value;
    Ok(Json(ticket.ok_or_else(|| Problem::new(ProblemKind::Conflict, format!("{stock} is sold out")))?))
}

/// Ends the hold on a buyer's ticket. 409 means that it is back on sale.
#[utoipa::path(post, path = "/stock/{name}/confirm", tag = "stock", params(StockPath, InNamespace), request_body = TicketHolder, responses((status = 200, body = Ticket)))]
async fn confirm_ticket(
    State(stocks): State<Arc<Stocks>>,
    Authenticated(caller): Authenticated,
    Named(stock): Named,
    Json(TicketHolder { buyer, ticket }): Json<TicketHolder>,
) -> Reply<Json<Ticket>> {
    Ok(Json(stocks.confirm(&caller, &stock, &buyer, ticket).await?.value))
}

/// Puts a buyer's ticket back on sale, if they have one.
#[utoipa::path(post, path = "/stock/{name}/release", tag = "stock", params(StockPath, InNamespace), request_body = TicketHolder, responses((status = 200, body = TicketRelease)))]
async fn release_ticket(
    State(stocks): State<Arc<Stocks>>,
    Authenticated(caller): Authenticated,
    Named(stock): Named,
    Json(TicketHolder { buyer, ticket }): Json<TicketHolder>,
) -> Reply<Json<TicketRelease>> {
    Ok(Json(TicketRelease { released: stocks.release(&caller, &stock, &buyer, ticket).await?.value }))
}

/// Reads a buyer's ticket, and how many are ahead of it.
#[utoipa::path(get, path = "/stock/{name}/buyers/{buyer}", tag = "stock", params(BuyerPath, InNamespace), responses((status = 200, body = Standing)))]
async fn read_buyer(
    State(stocks): State<Arc<Stocks>>,
    Authenticated(caller): Authenticated,
    Path(BuyerPath { name, buyer }): Path<BuyerPath>,
    Query(InNamespace { namespace }): Query<InNamespace>,
) -> Reply<Json<Standing>> {
    Ok(Json(stocks.standing(&caller, &StockName { namespace, name }, &buyer).await?))
}

/// Reads the tickets that are out, in order.
#[utoipa::path(get, path = "/stock/{name}/winners", tag = "stock", params(StockPath, WinnersQuery), responses((status = 200, body = Winners)))]
async fn read_winners(
    State((stocks, holds)): State<(Arc<Stocks>, Holds)>,
    Authenticated(caller): Authenticated,
    Path(path): Path<StockPath>,
    Query(WinnersQuery { namespace, after, sale, limit, wait }): Query<WinnersQuery>,
) -> Reply<Json<Winners>> {
    let (stock, sale) = (path.within(namespace), sale.as_deref());
    let winners = stocks.winners(&caller, &stock, sale, after, limit)?;
    if wait.is_none() || !winners.items.is_empty() {
        return Ok(Json(winners));
    }
    let later = stocks.follow_winners(&caller, stock.clone(), sale, after)?;
    holds.long_poll(&caller, Some(Revision::ZERO), wait, async |_| drop(pin!(later).next().await)).await?;
    Ok(Json(stocks.winners(&caller, &stock, sale, after, limit)?))
}

/// Notes that the order service has dealt with all tickets up to one.
#[utoipa::path(post, path = "/stock/{name}/acknowledge", tag = "stock", params(StockPath, InNamespace), request_body = TicketsDone, responses((status = 204)))]
async fn acknowledge_tickets(
    State(stocks): State<Arc<Stocks>>,
    Authenticated(caller): Authenticated,
    Named(stock): Named,
    Json(TicketsDone { ticket, sale }): Json<TicketsDone>,
) -> Reply<StatusCode> {
    stocks.acknowledge(&caller, &stock, ticket, sale).await?;
    Ok(StatusCode::NO_CONTENT)
}
