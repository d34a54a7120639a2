//! Turns pages and actions into HTTP handlers, and their problems into replies.

use std::sync::Arc;

use axum::Json;
use axum::body::Bytes;
use axum::extract::{FromRequest, Request};
use axum::http::StatusCode;
use axum::response::{self, IntoResponse, Response};
use axum::routing::{MethodRouter, get, post};
use floodwall_access::{Caller, Role};
use floodwall_api::{Cause, Tags, status_of};
use floodwall_model::{Problem, ProblemKind};
use serde::Serialize;

use crate::Site;
use crate::fields::Fields;
use crate::ui::{Html, Page};
use crate::visit::Visit;

pub(crate) type Route = MethodRouter<Arc<Site>>;

/// What the script does once a form has been accepted.
#[derive(Default, Serialize)]
pub(crate) struct Done {
    /// Shown as a notice, or under the form if it only asked for a preview.
    html: Html,
    /// Where to go on to.
    go: Option<String>,
    /// The notice stays until it is dismissed.
    stays: bool,
}

impl Done {
    pub fn saying(message: impl Into<Html>) -> Self {
        Self { html: message.into(), ..Self::default() }
    }

    pub fn then_go(self, url: impl ToString) -> Self {
        Self { go: Some(url.to_string()), ..self }
    }

    pub fn staying(self) -> Self {
        Self { stays: true, ..self }
    }
}

impl IntoResponse for Done {
    fn into_response(self) -> Response {
        Json(self).into_response()
    }
}

/// A problem, as the script shows it beside a form.
pub(crate) struct Refusal(pub Problem);

impl From<Problem> for Refusal {
    fn from(problem: Problem) -> Self {
        Self(problem)
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        failed(Json(self.0.clone()), self.0)
    }
}

fn failed(body: impl IntoResponse, problem: Problem) -> Response {
    let mut response = (status_of(problem.kind), body).into_response();
    response.extensions_mut().insert(Cause(problem));
    response
}

impl FromRequest<Arc<Site>> for Visit {
    type Rejection = Refusal;

    async fn from_request(mut request: Request, site: &Arc<Site>) -> Result<Self, Refusal> {
        let caller: Caller = request.extensions_mut().remove().expect("every page lies behind the sign-in");
        let uri = request.uri().clone();
        let shown = Tags::held(request.headers());
        let unread =
            |why: axum::extract::rejection::BytesRejection| Problem::new(ProblemKind::TooLarge, why.body_text());
        let fields = Fields::parse(uri.query(), &Bytes::from_request(request, site).await.map_err(unread)?);
        let namespace = fields.optional("namespace")?.or_else(|| caller.namespace().cloned()).unwrap_or_default();
        Ok(Self { site: site.clone(), caller, namespace, path: uri.path().into(), fields, shown })
    }
}

/// An `async fn(Visit) -> Result<T, Problem>`.
pub(crate) trait Handler<T>: Fn(Visit) -> Self::Answer + Clone + Send + Sync + 'static {
    type Answer: Future<Output = Result<T, Problem>> + Send;
}

impl<T, F, A> Handler<T> for F
where
    F: Fn(Visit) -> A + Clone + Send + Sync + 'static,
    A: Future<Output = Result<T, Problem>> + Send,
{
    type Answer = A;
}

/// Serves a page, or 304 if the browser shows that already.
pub(crate) fn page(make: impl Handler<Page>) -> Route {
    get(async move |visit: Visit| match make(visit.clone()).await {
        Ok(page) => {
            let tag = page.tag();
            if visit.shown.include(&tag) {
                return StatusCode::NOT_MODIFIED.into_response();
            }
            response::Html(page.tagged(tag).in_layout(&visit)).into_response()
        }
        Err(problem) => failed(response::Html(Page::of_problem(&visit, &problem).in_layout(&visit)), problem),
    })
}

/// Takes a form.
pub(crate) fn action(act: impl Handler<Done>) -> Route {
    post(async move |visit: Visit| act(visit).await.map_err(Refusal))
}

/// Shows a form to those who have `role`, and takes it at the same URL.
pub(crate) fn form(role: Role, ask: impl Handler<Page>, act: impl Handler<Done>) -> Route {
    let ask = move |visit: Visit| {
        let ask = ask.clone();
        async move {
            visit.caller.require_anywhere(role)?;
            ask(visit).await
        }
    };
    page(ask).merge(action(act))
}
