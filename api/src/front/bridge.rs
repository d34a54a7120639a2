//! The door for other systems' protocols over HTTP. Each says where its clients put a token and how they
//! expect errors; the front checks the token before any of its routes is reached.

use std::borrow::Cow;
use std::net::IpAddr;

use axum::Router;
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use floodwall_model::{Problem, ProblemKind};
use http::{HeaderValue, Method, StatusCode, header};
use hyper::body::Incoming;

use super::{Cause, bearer};

/// Another system's HTTP protocol.
pub struct Bridge {
    /// It gets every path that starts with this, and each needs a token.
    pub prefix: &'static str,
    /// Where to look for the token. The first that holds one counts.
    pub tokens: &'static [TokenPlace],
    /// Its handlers, by their whole paths.
    pub routes: Router,
    /// Words a failure, given the status that our own API would answer with. None keeps our problem document.
    pub failure: Option<fn(StatusCode, &Problem) -> Response>,
    /// Whether a call goes ahead of the others under overload, as a heartbeat must.
    pub is_urgent: fn(&Method, &str) -> bool,
    /// Whether pages of other origins may call it. They need a token like anyone else.
    pub cross_origin: bool,
}

/// Where a request may hold its token.
#[derive(Clone, Copy)]
pub enum TokenPlace {
    /// This query parameter. Queries are never logged.
    Query(&'static str),
    /// This header.
    Header(&'static str),
    /// `Authorization: Bearer`.
    Bearer,
}

/// The address that a bridged call came from, among its extensions.
#[derive(Clone, Copy)]
pub struct Origin(pub IpAddr);

impl TokenPlace {
    fn read(self, request: &Request<Incoming>) -> Option<Cow<'_, str>> {
        match self {
            Self::Query(name) => {
                let mut pairs = form_urlencoded::parse(request.uri().query()?.as_bytes());
                pairs.find_map(|(key, value)| (key == name).then_some(value))
            }
            Self::Header(name) => request.headers().get(name)?.to_str().ok().map(Cow::from),
            Self::Bearer => bearer(request.headers()).ok().map(Cow::from),
        }
    }

    fn example(self) -> String {
        match self {
            Self::Query(name) => format!("`?{name}=TOKEN`"),
            Self::Header(name) => format!("`{name}: TOKEN`"),
            Self::Bearer => "`Authorization: Bearer TOKEN`".into(),
        }
    }
}

impl Bridge {
    /// A protocol that takes a bearer token and our problem documents, and has no urgent calls.
    pub fn new(prefix: &'static str, routes: Router) -> Self {
        let tokens = &[TokenPlace::Bearer];
        Self { prefix, tokens, routes, failure: None, is_urgent: |_, _| false, cross_origin: false }
    }

    pub(super) fn token<'a>(&self, request: &'a Request<Incoming>) -> Result<Cow<'a, str>, Problem> {
        let mut found = self.tokens.iter().filter_map(|place| place.read(request));
        found.find(|token| !token.is_empty()).ok_or_else(|| {
            let ways: Vec<_> = self.tokens.iter().map(|place| place.example()).collect();
            Problem::new(ProblemKind::Unauthenticated, format!("this call needs a token: send {}", ways.join(" or ")))
        })
    }

    /// The answer to a browser that asks whether it may send a token. It tells nothing else.
    pub(super) fn preflight(&self, method: &Method) -> Option<Response> {
        let allowed = [
            (header::ACCESS_CONTROL_ALLOW_HEADERS, "authorization, *"),
            (header::ACCESS_CONTROL_ALLOW_METHODS, "GET, POST"),
            (header::ACCESS_CONTROL_MAX_AGE, "7200"),
        ];
        (self.cross_origin && method == Method::OPTIONS).then(|| (StatusCode::NO_CONTENT, allowed).into_response())
    }

    /// `response` as this protocol's clients expect it.
    pub(super) fn translate(&self, mut response: Response) -> Response {
        if let Some((word, Cause(problem))) = self.failure.zip(response.extensions().get()) {
            let mut worded = word(response.status(), problem);
            *worded.extensions_mut() = std::mem::take(response.extensions_mut());
            if let Some(wait) = response.headers_mut().remove(header::RETRY_AFTER) {
                worded.headers_mut().insert(header::RETRY_AFTER, wait);
            }
            response = worded;
        }
        if self.cross_origin {
            let headers = response.headers_mut();
            headers.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, HeaderValue::from_static("*"));
            headers.insert(header::ACCESS_CONTROL_EXPOSE_HEADERS, HeaderValue::from_static("etag, retry-after"));
        }
        response
    }
}
