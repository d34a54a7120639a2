//! A REST client for tests.

use std::time::Duration;

use reqwest::header::HeaderMap;
use reqwest::{Method, RequestBuilder, redirect};
use serde_json::Value;

/// A client that trusts the authorities in the PEM file `ca`, and no others.
pub(crate) fn http_client(ca: Option<&str>) -> reqwest::Client {
    #[expect(deprecated, reason = "it is the provider that the server uses")]
    rustls::crypto::ring::default_provider().install_default().ok();
    let trusted = ca.map(|file| reqwest::Certificate::from_pem(&std::fs::read(file).unwrap()).unwrap());
    let client = reqwest::Client::builder().tls_certs_only(trusted).no_proxy().redirect(redirect::Policy::none());
    // An idle connection would outlive the restart of its server, and fail the next call.
    client.pool_max_idle_per_host(0).timeout(Duration::from_secs(60)).build().unwrap()
}

/// Calls one server with one token. Paths lie below `/api/v1`, unless they start with `//`, as in `//metrics`.
#[derive(Clone)]
pub struct Rest {
    http: reqwest::Client,
    url: String,
    token: Option<String>,
}

/// A whole reply.
#[derive(Debug)]
pub struct Reply {
    /// The HTTP status.
    pub status: u16,
    /// The headers.
    pub headers: HeaderMap,
    /// The body.
    pub body: Vec<u8>,
}

impl Rest {
    /// Calls `url` with no token.
    pub fn anonymous(url: &str) -> Self {
        Self { http: http_client(None), url: url.to_owned(), token: None }
    }

    /// The same server over TLS, trusting the authority in the PEM file `ca`.
    pub fn over_tls(&self, ca: &str) -> Self {
        Self { http: http_client(Some(ca)), url: self.url.replace("http://", "https://"), token: self.token.clone() }
    }

    /// The same server, with another token.
    pub fn with_token(&self, token: &str) -> Self {
        Self { token: Some(token.to_owned()), ..self.clone() }
    }

    /// A request to add headers or a raw body to, and hand to [`Reply::to`].
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let path = path.strip_prefix("//").map_or_else(|| format!("/api/v1{path}"), |rest| format!("/{rest}"));
        let request = self.http.request(method, format!("{}{path}", self.url));
        self.token.iter().fold(request, RequestBuilder::bearer_auth)
    }

    /// `GET`.
    pub async fn get(&self, path: &str) -> Reply {
        Reply::to(self.request(Method::GET, path)).await
    }

    /// `PUT`, with no body if `body` is null.
    pub async fn put(&self, path: &str, body: Value) -> Reply {
        self.send(Method::PUT, path, body).await
    }

    /// `POST`, with no body if `body` is null.
    pub async fn post(&self, path: &str, body: Value) -> Reply {
        self.send(Method::POST, path, body).await
    }

    /// `DELETE`.
    pub async fn delete(&self, path: &str) -> Reply {
        Reply::to(self.request(Method::DELETE, path)).await
    }

    async fn send(&self, method: Method, path: &str, body: Value) -> Reply {
        let request = self.request(method, path);
        Reply::to(if body.is_null() { request } else { request.json(&body) }).await
    }

    /// The sum of the samples in `/metrics` whose line starts with `series`.
    pub async fn metric(&self, series: &str) -> f64 {
        let text = self.get("//metrics").await.text();
        let samples = text.lines().filter(|line| line.starts_with(series));
        samples.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
    }
}

impl Reply {
    /// Sends `request`, and reads all of the reply.
    pub async fn to(request: RequestBuilder) -> Self {
        let reply = request.send().await.unwrap();
        Self {
            status: reply.status().as_u16(),
            headers: reply.headers().clone(),
            body: reply.bytes().await.unwrap().into(),
        }
    }

    /// The body as text.
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    /// The body as JSON, or null if it is empty.
    #[track_caller]
    pub fn json(&self) -> Value {
        if self.body.is_empty() { Value::Null } else { serde_json::from_slice(&self.body).expect("the body is JSON") }
    }

    /// Asserts success, and returns the JSON.
    #[track_caller]
    pub fn ok(&self) -> Value {
        assert!((200..300).contains(&self.status), "expected success, got {}: {}", self.status, self.text());
        self.json()
    }

    /// Asserts a problem document with `status`, and returns it.
    #[track_caller]
    pub fn problem(&self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}", self.text());
        assert_eq!(self.header("content-type"), Some("application/problem+json"));
        self.json()
    }

    /// A header's text.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }
}
