//! A balanced channel for tonic's generated clients.

use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::BoxFuture;
use http::{HeaderMap, Request, Response};
use tonic::body::Body;
use tonic::{Code, Status};
use tower::Service;

use super::forward::{Failure, Forwarder, Protocol};
use super::{Balancer, ResponseBody};

/// Stands where a `tonic::transport::Channel` would, and picks an instance for each call. Clones share their
/// connections.
#[derive(Clone, Debug)]
pub struct Channel {
    forwarder: Forwarder,
    timeout: Option<Duration>,
}

impl Balancer {
    /// A channel that sends gRPC calls where this balancer picks.
    pub fn channel(&self) -> Channel {
        Channel { forwarder: Forwarder::new(self, Protocol::Grpc), timeout: None }
    }
}

impl Channel {
    /// Fails a call whose answer has not begun in this time, or in its own timeout if that is shorter.
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }
}

/// What `tonic::Request::set_timeout` has asked for.
fn own_timeout(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get("grpc-timeout")?.to_str().ok()?;
    let (count, unit) = text.split_at_checked(text.len().checked_sub(1)?)?;
    let unit = match unit {
        "H" => Duration::from_secs(3600),
        "M" => Duration::from_secs(60),
        "S" => Duration::from_secs(1),
        "m" => Duration::from_millis(1),
        "u" => Duration::from_micros(1),
        "n" => Duration::from_nanos(1),
        _ => return None,
    };
    unit.checked_mul(count.parse().ok()?)
}

/// Codes that blame the request, such as `NOT_FOUND`, show an instance at work.
fn succeeded(fields: &HeaderMap) -> Option<bool> {
    let code = Code::from_bytes(fields.get(Status::GRPC_STATUS)?.as_bytes());
    Some(!matches!(code, Code::Unknown | Code::DeadlineExceeded | Code::Internal | Code::Unavailable | Code::DataLoss))
}

impl Service<Request<Body>> for Channel {
    type Response = Response<ResponseBody>;
    type Error = Status;
    type Future = BoxFuture<'static, Result<Self::Response, Status>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Status>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let forwarder = self.forwarder.clone();
        let timeout = self.timeout.into_iter().chain(own_timeout(request.headers())).min();
        Box::pin(async move {
            let (response, pick) = forwarder.send(request, timeout).await.map_err(|failure| match failure {
                Failure::TimedOut(error) => Status::deadline_exceeded(error.detail),
                Failure::Other(error) => Status::unavailable(error.detail),
            })?;
            // A call that ends before its first message has its status in the head.
            let verdict = if response.status().is_server_error() { Some(false) } else { succeeded(response.headers()) };
            if let Some(succeeded) = verdict {
                pick.report(succeeded);
            }
            Ok(response.map(|body| ResponseBody::new(body, pick, succeeded)))
        })
    }
}
