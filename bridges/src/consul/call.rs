//! What every Consul call brings: its caller, namespace and parameters. Also its blocking queries.

use std::borrow::Cow;
use std::time::Duration;

use axum::extract::FromRequestParts;
use axum::response::{IntoResponse, Response};
use floodwall_access::{Caller, Role};
use floodwall_api::Holds;
use floodwall_api::bridging::{Failure, take_caller};
use floodwall_model::{Namespace, Problem, Revision};
use http::request::Parts;
use http::{HeaderName, HeaderValue, Uri};

use crate::namespace::namespace;

const USUAL_WAIT: Duration = Duration::from_secs(300);
const LONGEST_WAIT: Duration = Duration::from_secs(600);

/// Parameters that change what a call means, so that passing over them would give a wrong answer.
const NOT_SERVED: [(&str, &str); 3] = [
    ("filter", "filter expressions are not served; use `tag` and `passing`"),
    ("acquire", "sessions and locks are not served"),
    ("release", "sessions and locks are not served"),
];

pub(super) struct Call {
    pub(super) caller: Caller,
    pub(super) namespace: Namespace,
    uri: Uri,
}

impl<S: Sync> FromRequestParts<S> for Call {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Failure> {
        let caller = take_caller(&mut parts.extensions)?;
        let mut named = parts.headers.get("x-consul-namespace").map(|name| String::from_utf8_lossy(name.as_bytes()));
        // An empty `acquire` is still a lock, from a client whose session was refused.
        let counts = |field: &str, value: &str| !value.is_empty() || matches!(field, "acquire" | "release");
        for (field, value) in parameters(&parts.uri).filter(|(field, value)| counts(field, value)) {
            if let Some((_, why)) = NOT_SERVED.iter().find(|(name, _)| *name == field) {
                return Err(Problem::invalid(field, why).into());
            } else if field == "ns" {
                named = Some(value);
            }
        }
        Ok(Self { namespace: namespace(&caller, named.as_deref())?, caller, uri: parts.uri.clone() })
    }
}

fn parameters(uri: &Uri) -> form_urlencoded::Parse<'_> {
    form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes())
}

impl Call {
    /// Each value of a parameter that may repeat.
    pub(super) fn all(&self, name: &'static str) -> impl Iterator<Item = Cow<'_, str>> {
        parameters(&self.uri).filter_map(move |(field, value)| (field == name).then_some(value))
    }

    pub(super) fn text(&self, name: &'static str) -> Option<Cow<'_, str>> {
        self.all(name).find(|value| !value.is_empty())
    }

    /// A flag may be bare, or have one of Go's spellings of a boolean.
    pub(super) fn flag(&self, name: &'static str) -> Result<bool, Problem> {
        match self.all(name).next().as_deref() {
            Some("" | "1" | "t" | "T" | "true" | "True" | "TRUE") => Ok(true),
            None | Some("0" | "f" | "F" | "false" | "False" | "FALSE") => Ok(false),
            Some(_) => Err(Problem::invalid(name, "must be true or false")),
        }
    }

    pub(super) fn number(&self, name: &'static str) -> Result<Option<u64>, Problem> {
        self.text(name).map(|text| text.parse().map_err(|why| Problem::invalid(name, why))).transpose()
    }

    /// Serves `?index=N&wait=D`: returns once `changed(N)` completes or the wait is over.
    pub(super) async fn block<F: Future<Output = ()>>(
        &self,
        holds: &Holds,
        changed: impl FnOnce(Revision) -> F,
    ) -> Result<(), Problem> {
        self.caller.require(Role::Viewer, &self.namespace)?;
        let Some(index) = self.number("index")?.filter(|index| *index > 0) else { return Ok(()) };
        let wait = self.text("wait").map(|text| floodwall_model::duration::parse(&text));
        let wait = wait.transpose().map_err(|why| Problem::invalid("wait", why))?;
        let wait = wait.filter(|wait| !wait.is_zero()).unwrap_or(USUAL_WAIT).min(LONGEST_WAIT);
        let after = Box::pin(holds.known_revision(Revision(index))).await?;
        holds.long_poll(&self.caller, Some(after), Some(wait), changed).await
    }
}

/// A reply that a client may block on. Index 0 would make it spin; no data has revision 1.
pub(super) fn indexed(revision: Revision, reply: impl IntoResponse) -> Response {
    let mut response = reply.into_response();
    let headers = response.headers_mut();
    headers.insert(const { HeaderName::from_static("x-consul-index") }, revision.0.max(1).into());
    headers.insert(const { HeaderName::from_static("x-consul-lastcontact") }, const { HeaderValue::from_static("0") });
    headers
        .insert(const { HeaderName::from_static("x-consul-knownleader") }, const { HeaderValue::from_static("true") });
    response
}
