//! The one mapping from a problem to an HTTP reply (RFC 9457).

use axum::response::{IntoResponse, Response};
use floodwall_model::{Problem, ProblemKind};
use http::{HeaderValue, StatusCode, header};
use serde::Serialize;
use utoipa::ToSchema;

use super::Json;
use crate::front::Cause;

pub(super) const PROBLEM_JSON: &str = "application/problem+json";

/// What a REST handler fails with. Any room's error turns into one with `?`.
pub struct Failure(Problem);

impl<E: Into<Problem>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self(error.into())
    }
}

/// An RFC 9457 problem document.
#[derive(Serialize, ToSchema)]
#[schema(as = Problem)]
pub(super) struct ProblemDocument<'a> {
    r#type: &'static str,
    title: &'static str,
    status: u16,
    kind: ProblemKind,
    /// The cause and the way out.
    detail: &'a str,
    /// The input at fault.
    #[serde(skip_serializing_if = "Option::is_none")]
    field: Option<&'a str>,
}

#[derive(Serialize)]
struct Extended<'a, M> {
    #[serde(flatten)]
    document: ProblemDocument<'a>,
    #[serde(flatten)]
    members: M,
}

/// The HTTP status for a kind of problem.
pub fn status_of(kind: ProblemKind) -> StatusCode {
    match kind {
        ProblemKind::Invalid => StatusCode::BAD_REQUEST,
        ProblemKind::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
        ProblemKind::Unauthenticated => StatusCode::UNAUTHORIZED,
        ProblemKind::Forbidden => StatusCode::FORBIDDEN,
        ProblemKind::NotFound => StatusCode::NOT_FOUND,
        ProblemKind::Conflict => StatusCode::CONFLICT,
        ProblemKind::Outdated => StatusCode::PRECONDITION_FAILED,
        ProblemKind::Exhausted => StatusCode::TOO_MANY_REQUESTS,
        ProblemKind::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        ProblemKind::Internal => StatusCode::INTERNAL_SERVER_ERROR,
    }
}

/// `Retry-After` for a wait: rounded up, since 0 invites a retry at once.
pub fn whole_seconds(wait: std::time::Duration) -> u64 {
    (wait.as_secs_f64().ceil() as u64).max(1)
}

impl Failure {
    /// The reply, with the fields of `members` added to its document.
    pub(crate) fn with_members(self, members: impl Serialize) -> Response {
        let status = status_of(self.0.kind);
        self.reply(status, members)
    }

    pub(super) fn with_status(self, status: StatusCode) -> Response {
        self.reply(status, ())
    }

    fn reply(self, status: StatusCode, members: impl Serialize) -> Response {
        let Problem { kind, detail, field, retry_after } = &self.0;
        let title = status.canonical_reason().unwrap_or_default();
        let document = ProblemDocument {
            r#type: "about:blank",
            title,
            status: status.as_u16(),
            kind: *kind,
            detail,
            field: field.as_deref(),
        };
        let mut response = (status, Json(Extended { document, members })).into_response();
        let headers = response.headers_mut();
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(PROBLEM_JSON));
        if *kind == ProblemKind::Unauthenticated {
            headers.insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        if let Some(wait) = retry_after {
            headers.insert(header::RETRY_AFTER, whole_seconds(*wait).into());
        }
        response.extensions_mut().insert(Cause(self.0));
        response
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        self.with_members(())
    }
}
