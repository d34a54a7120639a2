//! How HTTP and gRPC name a resource, show a failure and refuse a call.

use bytes::Bytes;
use http::{HeaderValue, Response, StatusCode, header, request, response};
use serde_json::json;
use tonic::{Code, Status};

use crate::traffic::{Reason, Refusal};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Protocol {
    Http,
    /// HTTP behind an axum router.
    #[cfg(feature = "axum")]
    Routed,
    Grpc,
}

impl Protocol {
    pub(super) fn resource(self, request: &request::Parts, given: &str) -> String {
        match self {
            Self::Http => given.into(),
            #[cfg(feature = "axum")]
            Self::Routed => match request.extensions.get::<axum::extract::MatchedPath>() {
                Some(template) => [method_name(&request.method), template.as_str()].join(" "),
                None => given.into(),
            },
            Self::Grpc => [given, request.uri.path().trim_start_matches('/')].concat(),
        }
    }

    pub(super) fn is_failure(self, response: &response::Parts) -> bool {
        // A gRPC call that fails before its first message has its status in the headers.
        let code = response.headers.get(Status::GRPC_STATUS).filter(|_| self == Self::Grpc);
        let code = code.map_or(Code::Ok, |code| Code::from_bytes(code.as_bytes()));
        response.status.is_server_error()
            || matches!(
                code,
                Code::Unknown | Code::DeadlineExceeded | Code::Internal | Code::Unavailable | Code::DataLoss
            )
    }

    pub(super) fn refuse(self, refusal: Refusal) -> Response<Bytes> {
        let (status, code) = match refusal.reason() {
            Reason::Limit | Reason::TooCostly | Reason::Bulkhead => {
                (StatusCode::TOO_MANY_REQUESTS, Code::ResourceExhausted)
            }
            Reason::Breaker | Reason::Overload | Reason::Switch => (StatusCode::SERVICE_UNAVAILABLE, Code::Unavailable),
            Reason::Timeout => (StatusCode::SERVICE_UNAVAILABLE, Code::DeadlineExceeded),
            Reason::Access => (StatusCode::FORBIDDEN, Code::PermissionDenied),
        };
        let mut response = if self == Self::Grpc { grpc_status(code, &refusal) } else { problem(status, &refusal) };
        if let Some(wait) = refusal.retry_after() {
            // Rounded up, since 0 invites a retry at once.
            response.headers_mut().insert(header::RETRY_AFTER, (wait.as_secs_f64().ceil() as u64).max(1).into());
        }
        response.extensions_mut().insert(refusal);
        response
    }
}

/// `HEAD` runs the handler for `GET`, and a made-up method must not make up a resource.
#[cfg(feature = "axum")]
fn method_name(method: &http::Method) -> &str {
    match method.as_str() {
        "HEAD" => "GET",
        known @ ("GET" | "POST" | "PUT" | "PATCH" | "DELETE" | "OPTIONS") => known,
        _ => "OTHER",
    }
}

fn grpc_status(code: Code, refusal: &Refusal) -> Response<Bytes> {
    let mut response = Status::new(code, refusal.to_string()).into_http();
    // To gRPC's retry policies, a negative wait means "do not retry".
    let pushback = refusal.retry_after().map_or(-1, |wait| wait.as_nanos().div_ceil(1_000_000) as i64);
    response.headers_mut().insert("grpc-retry-pushback-ms", pushback.into());
    response
}

fn problem(status: StatusCode, refusal: &Refusal) -> Response<Bytes> {
    let document = json!({
        "type": "about:blank",
        "title": status.canonical_reason(),
        "status": status.as_u16(),
        "detail": refusal.to_string(),
        "rule": refusal.rule(),
        "reason": refusal.reason().name(),
    });
    let mut response = Response::new(document.to_string().into());
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("application/problem+json"));
    response
}
