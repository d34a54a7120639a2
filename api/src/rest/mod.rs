//! What all REST handlers share: reading a request, writing a reply, and the OpenAPI document.

mod extract;
mod failure;
mod openapi;
mod tags;

use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use floodwall_access::Buffered;
use floodwall_model::{Namespace, Problem, ProblemKind};
use http::{HeaderValue, Method, StatusCode, Uri, header};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

pub(crate) use extract::Query;
pub use extract::{Authenticated, Json, Path, RawBody};
pub use failure::{Failure, status_of, whole_seconds};
pub(crate) use openapi::describe;
pub use tags::Tags;

use crate::parts::Parts;

/// What a REST handler returns.
pub type Reply<T> = Result<T, Failure>;

/// The query of a call that takes nothing but a namespace.
#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct InNamespace {
    /// `default` unless given.
    #[serde(default)]
    pub(crate) namespace: Namespace,
}

/// The query of a write that takes none, so that a parameter is an error rather than ignored.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct NoParameters {}

/// A list, or one page of it.
#[derive(Serialize, ToSchema)]
pub(crate) struct Items<T> {
    pub(crate) items: Vec<T>,
    /// Present when there is another page: pass it as `page`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) next: Option<String>,
}

impl<T> From<Vec<T>> for Items<T> {
    fn from(items: Vec<T>) -> Self {
        Self { items, next: None }
    }
}

/// A reply whose JSON is already encoded.
#[derive(Clone)]
pub struct Encoded(pub Bytes);

/// The same in parts, which are charged for already.
pub struct JsonParts<P = Buffered>(pub P);

fn as_json(mut response: Response) -> Response {
    response.headers_mut().insert(header::CONTENT_TYPE, const { HeaderValue::from_static("application/json") });
    response
}

impl IntoResponse for Encoded {
    fn into_response(self) -> Response {
        as_json(Response::new(self.0.into()))
    }
}

impl IntoResponse for JsonParts<Parts> {
    fn into_response(self) -> Response {
        as_json(self.0.into_reply())
    }
}

impl IntoResponse for JsonParts {
    fn into_response(self) -> Response {
        match self.0.as_small() {
            Some(bytes) => Encoded(bytes.clone()).into_response(),
            None => JsonParts(Parts::from(self.0)).into_response(),
        }
    }
}

pub(crate) async fn no_such_route(uri: Uri) -> Failure {
    let detail = format!("there is no route {}; /api/v1/openapi.json lists them all", uri.path());
    Problem::new(ProblemKind::NotFound, detail).into()
}

pub(crate) async fn no_such_method(method: Method, uri: Uri) -> Response {
    let problem = Problem::new(ProblemKind::Invalid, format!("{} does not take {method}", uri.path()));
    Failure::from(problem).with_status(StatusCode::METHOD_NOT_ALLOWED)
}
