//! What the requests and replies of all kinds have in common.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{FromRequestParts, State};
use axum::response::{IntoResponse, Response};
use floodwall_access::{Caller, Reason};
use floodwall_model::{DocumentName, Namespace, Problem, Revision};
use floodwall_switches::{Address, Document, Expect, Format, Kind, Percent, Rollout, WriteOptions};
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, header};
use serde::Deserialize;
use utoipa::IntoParams;

use super::Routes;
use crate::rest::{Authenticated, Encoded, Failure, Path, Query, Tags};

pub(super) type Shared = State<Arc<Routes>>;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(super) struct Named {
    /// The document's name.
    name: DocumentName,
}

/// A call about one document, with the query `Q`.
pub(super) struct Call<Q> {
    pub(super) routes: Arc<Routes>,
    pub(super) caller: Caller,
    pub(super) address: Address,
    pub(super) query: Q,
    pub(super) headers: HeaderMap,
}

pub(super) trait Namespaced: serde::de::DeserializeOwned + Send {
    fn namespace(&self) -> &Namespace;
}

macro_rules! namespaced {
    ($($query:ty),*) => {$(
        impl $crate::documents::request::Namespaced for $query {
            fn namespace(&self) -> &Namespace {
                &self.namespace
            }
        }
    )*};
}
pub(super) use namespaced;

namespaced!(ReadQuery, WriteQuery, Because);

impl<Q: Namespaced> FromRequestParts<Arc<Routes>> for Call<Q> {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, routes: &Arc<Routes>) -> Result<Self, Failure> {
        let Authenticated(caller) = Authenticated::from_request_parts(parts, routes).await?;
        let Path(Named { name }) = Path::from_request_parts(parts, routes).await?;
        let Query::<Q>(query) = Query::from_request_parts(parts, routes).await?;
        let address = Address { namespace: query.namespace().clone(), kind: routes.kind, name };
        Ok(Self { routes: routes.clone(), caller, address, query, headers: std::mem::take(&mut parts.headers) })
    }
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct ReadQuery {
    /// `default` unless given.
    #[serde(default)]
    namespace: Namespace,
    /// Read this earlier or staged version.
    pub(super) revision: Option<Revision>,
    /// Hold the call until the document changes after this revision.
    pub(super) after: Option<Revision>,
    /// Hold it this long at most: 30s by default.
    #[serde(default, with = "floodwall_model::duration")]
    #[param(value_type = Option<String>)]
    pub(super) wait: Option<Duration>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct Because {
    /// `default` unless given.
    #[serde(default)]
    namespace: Namespace,
    /// Why, for the history and the audit trail.
    pub(super) reason: Option<Reason>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct WriteQuery {
    /// `default` unless given.
    #[serde(default)]
    namespace: Namespace,
    /// Why, for the history and the audit trail.
    reason: Option<Reason>,
    /// Undo the change after this long, such as `10m`.
    #[serde(default, with = "floodwall_model::duration")]
    #[param(value_type = Option<String>)]
    revert_after: Option<Duration>,
    /// Stage the change for this share of clients.
    #[param(value_type = Option<f64>)]
    rollout_percent: Option<Percent>,
    /// Stage the change for the clients with these labels, such as `zone=a,tier=canary`.
    rollout_labels: Option<String>,
    /// Abort the rollout when one of its clients rejects the change.
    abort_on_rejection: Option<bool>,
    /// Abort the rollout when its clients' error ratio is this much above the others', such as 0.05.
    abort_on_errors: Option<f64>,
    /// In the `PUT` of a config: sets its format to `json`, `yaml`, `toml` or `raw`.
    #[param(value_type = Option<String>)]
    pub(super) format: Option<Format>,
    /// In a `DELETE`: delete the history too.
    #[serde(default)]
    pub(super) purge: bool,
}

impl<Q> Call<Q> {
    /// What the conditions among the headers ask for.
    pub(super) fn expect(&self) -> Result<Expect, Problem> {
        Ok(match [header::IF_MATCH, header::IF_NONE_MATCH].map(|name| condition(&self.headers, &name)) {
            [None, None] => Expect::Anything,
            [Some(tag), None] => tag?,
            [None, Some(Ok(Expect::Present))] => Expect::ABSENT,
            _ => return Err(Problem::invalid("if-none-match", "in a write it must be *, and come without If-Match")),
        })
    }
}

impl Call<WriteQuery> {
    pub(super) fn options(&self) -> Result<WriteOptions, Problem> {
        let query = &self.query;
        if query.format.is_some() && self.address.kind != Kind::Config {
            return Err(Problem::invalid("format", "only a config has one"));
        } else if query.purge {
            return Err(Problem::invalid("purge", "only a DELETE takes it"));
        }
        let rollout = Rollout {
            percent: query.rollout_percent,
            labels: query.rollout_labels.as_deref().map(Rollout::parse_labels).transpose()?.unwrap_or_default(),
            abort_on_rejection: query.abort_on_rejection.unwrap_or_default(),
            abort_on_errors: query.abort_on_errors,
        };
        let expect = self.expect()?;
        let rollout = Some(rollout).filter(|rollout| *rollout != Rollout::default());
        Ok(WriteOptions { expect, reason: query.reason.clone(), revert_after: query.revert_after, rollout })
    }
}

/// Reads the one `ETag`, or `*`, that a write may depend on.
fn condition(headers: &HeaderMap, name: &HeaderName) -> Option<Result<Expect, Problem>> {
    let expect = match Tags::read(headers, name).all() {
        [] => return None,
        [any] if any == "*" => Some(Expect::Present),
        [tag] => tag.parse().ok().map(|revision| Expect::Revision(Revision(revision))),
        _ => None,
    };
    Some(expect.ok_or_else(|| Problem::invalid(name.as_str(), "must be one revision, such as \"7\", or *")))
}

pub(super) fn tagged(revision: Revision, reply: impl IntoResponse) -> Response {
    let mut response = reply.into_response();
    let tag = HeaderValue::try_from(format!("\"{revision}\"")).expect("digits and quotes are fit for a header");
    response.headers_mut().insert(header::ETAG, tag);
    response
}

/// The reply to a write.
pub(super) fn written(document: Document) -> Response {
    tagged(document.live.revision, Encoded(document.json()))
}
