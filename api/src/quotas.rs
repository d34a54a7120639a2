//! Storage quotas over REST.

use std::sync::Arc;

use axum::extract::State;
use floodwall_access::{Caller, Reason};
use floodwall_model::{Namespace, Problem, Size};
use floodwall_quotas::{QuotaList, Quotas};
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::Doors;
use crate::rest::{Authenticated, Json, NoParameters, Path, Query, Reply};

type Shared = State<Arc<Quotas>>;

/// Mounts the handlers.
pub fn mount(doors: &mut Doors, quotas: Arc<Quotas>) {
    let routes = OpenApiRouter::new().routes(routes!(list_quotas, set_total_quota)).routes(routes!(set_quota));
    doors.rest(routes.with_state(quotas));
}

#[derive(Deserialize, IntoParams)]
struct QuotaPath {
    namespace: Namespace,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct QuotaChange {
    /// A size such as `512MiB`, or `default`.
    limit: String,
    /// Why, for the audit trail.
    reason: Option<Reason>,
}

impl QuotaChange {
    async fn make(self, quotas: &Quotas, caller: &Caller, namespace: Option<&Namespace>) -> Reply<Json<QuotaList>> {
        let limit = (!self.limit.eq_ignore_ascii_case("default")).then(|| self.limit.parse::<Size>());
        quotas
            .set(caller, namespace, limit.transpose().map_err(|why| Problem::invalid("limit", why))?, self.reason)
            .await?;
        Ok(Json(quotas.list(caller)?))
    }
}

/// Lists the storage quotas, and what is used of them.
#[utoipa::path(get, path = "/quotas", tag = "quotas", responses((status = 200, body = QuotaList)))]
async fn list_quotas(
    State(quotas): Shared,
    Authenticated(caller): Authenticated,
    _: Query<NoParameters>,
) -> Reply<Json<QuotaList>> {
    Ok(Json(quotas.list(&caller)?))
}

/// Sets the quota of all namespaces together.
#[utoipa::path(put, path = "/quotas", tag = "quotas", request_body = QuotaChange, responses((status = 200, body = QuotaList)))]
async fn set_total_quota(
    State(quotas): Shared,
    Authenticated(caller): Authenticated,
    // `?namespace=` would otherwise be ignored, and change the total.
    _: Query<NoParameters>,
    Json(change): Json<QuotaChange>,
) -> Reply<Json<QuotaList>> {
    change.make(&quotas, &caller, None).await
}

/// Sets one namespace's quota.
#[utoipa::path(put, path = "/quotas/{namespace}", tag = "quotas", params(QuotaPath), request_body = QuotaChange, responses((status = 200, body = QuotaList)))]
async fn set_quota(
    State(quotas): Shared,
    Authenticated(caller): Authenticated,
    Path(QuotaPath { namespace }): Path<QuotaPath>,
    _: Query<NoParameters>,
    Json(change): Json<QuotaChange>,
) -> Reply<Json<QuotaList>> {
    change.make(&quotas, &caller, Some(&namespace)).await
}
