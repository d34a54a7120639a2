//! The routes that are the same for every kind. Their paths here lie below the kind's own.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::response::Response;
use floodwall_access::Role;
use floodwall_model::{Namespace, Revision};
use floodwall_switches::{Described, HistoryEntry, Kind, Page, Percent, Proof, Selection};
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::{OpenApiRouter, UtoipaMethodRouter};
use utoipa_axum::routes;

use super::Routes;
use super::request::{Because, Call, Named, Shared, WriteQuery, namespaced, tagged, written};
use crate::holds::checked_wait;
use crate::rest::{Authenticated, Items, Json, Query, Reply};

pub(super) fn routes(kind: Kind) -> OpenApiRouter<Arc<Routes>> {
    let mut all = vec![routes!(list), routes!(delete), routes!(history), routes!(rollback)];
    if kind != Kind::Plan {
        all.extend([routes!(proof), routes!(widen), routes!(promote), routes!(abort)]);
    }
    all.into_iter().fold(OpenApiRouter::new(), |router, route| router.routes(below(kind, route)))
}

/// Gives a route the path, the tag and an operation ID of `kind`.
fn below<S>(kind: Kind, (schemas, mut paths, handler): UtoipaMethodRouter<S>) -> UtoipaMethodRouter<S> {
    for (path, mut item) in std::mem::take(&mut paths.paths) {
        for operation in [&mut item.get, &mut item.post, &mut item.delete].into_iter().flatten() {
            operation.operation_id = operation.operation_id.take().map(|verb| format!("{kind}_{verb}"));
            operation.tags = Some(vec![kind.plural().into()]);
        }
        paths.paths.insert(format!("/{}{}", kind.plural(), path.trim_end_matches('/')), item);
    }
    (schemas, paths, handler)
}

namespaced!(HistoryQuery, ProofQuery);

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct ListQuery {
    /// `default` unless given.
    #[serde(default)]
    namespace: Namespace,
    /// Only names that start with this.
    #[serde(default)]
    prefix: String,
    /// The `next` of the page before.
    #[serde(default)]
    page: String,
    /// The most items: 1,000 by default, 10,000 at most.
    limit: Option<usize>,
    /// Hold the call until a document under the prefix changes after this revision, which is a list's `ETag`.
    after: Option<Revision>,
    /// Hold it this long at most: 30s by default.
    #[serde(default, with = "floodwall_model::duration")]
    #[param(value_type = Option<String>)]
    wait: Option<Duration>,
}

/// Lists documents in the order of their names.
#[utoipa::path(get, path = "/", params(ListQuery), responses((status = 200, body = Items<Described>)))]
async fn list(
    State(routes): Shared,
    Authenticated(caller): Authenticated,
    Query(query): Query<ListQuery>,
) -> Reply<Response> {
    let (Routes { documents, holds, kind }, ListQuery { namespace, prefix, page, limit, after, wait }) =
        (&*routes, &query);
    caller.require(Role::Viewer, namespace)?;
    holds
        .long_poll(&caller, *after, *wait, |after| {
            documents.changed(namespace, *kind, Selection::Prefix(prefix), after)
        })
        .await?;
    let listing =
        documents.describe_all(&caller, namespace, *kind, Page { prefix, after: page, limit: *limit }).await?;
    let next = listing.items.last().filter(|_| listing.more).map(|last| last.name.to_string());
    Ok(tagged(listing.revision, Json(Items { items: listing.items, next })))
}

/// Deletes a document. Its history stays, unless it is purged.
#[utoipa::path(delete, path = "/{name}", params(Named, WriteQuery), responses((status = 200, body = Described)))]
async fn delete(mut call: Call<WriteQuery>) -> Reply<Response> {
    let purge = std::mem::take(&mut call.query.purge);
    let (Call { routes, caller, address, .. }, options) = (&call, &call.options()?);
    Ok(written(if purge {
        routes.documents.purge(caller, address, options).await?
    } else {
        routes.documents.delete(caller, address, options).await?
    }))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct HistoryQuery {
    /// `default` unless given.
    #[serde(default)]
    namespace: Namespace,
    /// The `next` of the page before.
    page: Option<Revision>,
    /// The most items, up to 100.
    limit: Option<usize>,
}

/// Lists a document's versions, newest first.
#[utoipa::path(get, path = "/{name}/history", params(Named, HistoryQuery), responses((status = 200, body = Items<HistoryEntry>)))]
async fn history(Call { routes, caller, address, query, .. }: Call<HistoryQuery>) -> Reply<Json<Items<HistoryEntry>>> {
    let history = routes.documents.history(&caller, &address, query.page, query.limit).await?;
    let next = history.items.last().filter(|_| history.more).map(|last| last.revision.to_string());
    Ok(Json(Items { items: history.items, next }))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Rollback {
    /// The version to write again.
    revision: Revision,
}

/// Writes an earlier version again, as a new one.
#[utoipa::path(post, path = "/{name}/rollback", params(Named, WriteQuery), request_body = Rollback, responses((status = 200, body = Described)))]
async fn rollback(call: Call<WriteQuery>, Json(to): Json<Rollback>) -> Reply<Response> {
    Ok(written(call.routes.documents.rollback(&call.caller, &call.address, to.revision, &call.options()?).await?))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct ProofQuery {
    /// `default` unless given.
    #[serde(default)]
    namespace: Namespace,
    /// Hold the call this long at most, until no client lags.
    #[serde(default, with = "floodwall_model::duration")]
    #[param(value_type = Option<String>)]
    wait: Option<Duration>,
}

/// Says which connected clients have applied the document, which reject it, and which lag.
#[utoipa::path(get, path = "/{name}/proof", params(Named, ProofQuery), responses((status = 200, body = Proof)))]
async fn proof(Call { routes, caller, address, query, .. }: Call<ProofQuery>) -> Reply<Json<Proof>> {
    tokio::select! {
        proof = routes.documents.proof(&caller, &address, checked_wait(query.wait.unwrap_or_default())?) => Ok(Json(proof?)),
        why = routes.holds.cut_off(&caller) => Err(why.into()),
    }
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Widening {
    /// The new share of clients.
    percent: Percent,
}

/// Gives the staged version to more clients. `If-Match` names its revision.
#[utoipa::path(post, path = "/{name}/widen", params(Named, Because), request_body = Widening, responses((status = 200, body = Described)))]
async fn widen(call: Call<Because>, Json(to): Json<Widening>) -> Reply<Response> {
    let Call { routes, caller, address, query, .. } = &call;
    Ok(written(routes.documents.widen(caller, address, to.percent, call.expect()?, query.reason.as_ref()).await?))
}

/// Makes the staged version live for all. `If-Match` names its revision.
#[utoipa::path(post, path = "/{name}/promote", params(Named, Because), responses((status = 200, body = Described)))]
async fn promote(call: Call<Because>) -> Reply<Response> {
    let Call { routes, caller, address, query, .. } = &call;
    Ok(written(routes.documents.promote(caller, address, call.expect()?, query.reason.as_ref()).await?))
}

/// Withdraws the staged version. `If-Match` names its revision.
#[utoipa::path(post, path = "/{name}/abort", params(Named, Because), responses((status = 200, body = Described)))]
async fn abort(call: Call<Because>) -> Reply<Response> {
    let Call { routes, caller, address, query, .. } = &call;
    Ok(written(routes.documents.abort(caller, address, call.expect()?, query.reason.as_ref()).await?))
}
