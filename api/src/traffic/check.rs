//! `POST /check`.

use std::sync::Arc;

use axum::extract::State;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use floodwall_guard::{Priority, Reason, Refusal};
use floodwall_limits::{Check, Limits, Verdict};
use floodwall_model::{Problem, ProblemKind};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::Doors;
use crate::rest::{Authenticated, Encoded, Failure, InNamespace, Json, Query, Reply};

pub(super) fn mount(doors: &mut Doors, limits: Arc<Limits>) {
    doors.rest(OpenApiRouter::new().routes(routes!(check_call)).with_state(limits));
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct CheckedCall {
    resource: String,
    /// Who is calling.
    caller: Option<String>,
    /// What `per_key` rules count this call under.
    key: Option<String>,
    /// How many permits it takes; 1 by default.
    cost: Option<u64>,
    /// `low`, `normal` (the default) or `high`.
    #[schema(value_type = Option<String>)]
    priority: Option<Priority>,
}

/// What a refusal adds to the problem document.
#[derive(Serialize, ToSchema)]
struct CheckRefusal<'a> {
    rule: &'a str,
    /// `limit`, `too_costly`, `bulkhead`, `breaker` or `access`.
    reason: &'a str,
    /// `Retry-After`, more finely.
    #[serde(skip_serializing_if = "Option::is_none")]
    retry_after_ms: Option<u64>,
}

/// Asks whether a call may go ahead, and counts it.
#[utoipa::path(post, path = "/check", tag = "traffic", params(InNamespace), request_body = CheckedCall, responses(
    (status = 200, description = "The call may go ahead", body = Object, example = json!({"allowed": true})),
    (status = 429, description = "A rule refuses it for now", body = CheckRefusal, content_type = "application/problem+json"),
    (status = 403, description = "An access rule refuses its caller", body = CheckRefusal, content_type = "application/problem+json"),
))]
async fn check_call(
    State(limits): State<Arc<Limits>>,
    Authenticated(caller): Authenticated,
    Query(InNamespace { namespace }): Query<InNamespace>,
    Json(call): Json<CheckedCall>,
) -> Reply<Response> {
    let check = Check {
        caller: call.caller.as_deref(),
        key: call.key.as_deref(),
        cost: call.cost.unwrap_or(1),
        priority: call.priority.unwrap_or_default(),
        ..Check::of(&call.resource)
    };
    Ok(match limits.check(&caller, &namespace, check).await? {
        Verdict::Allowed => Encoded(Bytes::from_static(br#"{"allowed":true}"#)).into_response(),
        Verdict::Refused(refusal) => refuse(&refusal),
    })
}

fn refuse(refusal: &Refusal) -> Response {
    let kind = if refusal.reason() == Reason::Access { ProblemKind::Forbidden } else { ProblemKind::Exhausted };
    let problem = Problem { retry_after: refusal.retry_after(), ..Problem::new(kind, refusal.to_string()) };
    let more =
        CheckRefusal { rule: refusal.rule(), reason: refusal.reason().name(), retry_after_ms: retry_after_ms(refusal) };
    Failure::from(problem).with_members(more)
}

pub(super) fn retry_after_ms(refusal: &Refusal) -> Option<u64> {
    refusal.retry_after().map(|wait| wait.as_nanos().div_ceil(1_000_000) as u64)
}
