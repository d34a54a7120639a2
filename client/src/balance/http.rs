//! A balanced HTTP/1.1 client, as a tower service.

use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{Request, Response};
use tower::{BoxError, Service};

use super::forward::{Failure, Forwarder, Protocol};
use super::{Balancer, ResponseBody};
use crate::Error;

/// Sends each request to an instance of one service. Only the path and query of its URI count. A 5xx answer
/// counts against the instance, and is returned like any other. Clones share their connections.
#[derive(Clone, Debug)]
pub struct HttpService {
    forwarder: Forwarder,
    timeout: Option<Duration>,
}

impl Balancer {
    /// A tower service that sends HTTP requests where this balancer picks.
    ///
    /// ```no_run
    /// # async fn run(client: floodwall_client::Client) -> Result<(), floodwall_client::Error> {
    /// use tower::ServiceExt;
    ///
    /// let orders = client.balancer("orders").await?.http();
    /// let request = http::Request::get("/orders/7").body(String::new()).expect("the path is valid");
    /// let response = orders.oneshot(request).await?;
    /// # Ok(()) }
    /// ```
    pub fn http(&self) -> HttpService {
        HttpService { forwarder: Forwarder::new(self, Protocol::Http1), timeout: None }
    }
}

impl HttpService {
    /// Fails a call whose answer has not begun in this time. Unlike a timeout around the service, this counts
    /// against the instance.
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }
}

impl<B> Service<Request<B>> for HttpService
where
    B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response<ResponseBody>;
    type Error = Error;
    type Future = BoxFuture<'static, Result<Self::Response, Error>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let (Self { forwarder, timeout }, mut request) = (self.clone(), request.map(tonic::body::Body::new));
        // A proxy passes on requests that came to it in any version.
        *request.version_mut() = http::Version::HTTP_11;
        Box::pin(async move {
            let sent = forwarder.send(request, timeout).await;
            let (response, pick) = sent.map_err(|(Failure::TimedOut(error) | Failure::Other(error))| error)?;
            pick.report(!response.status().is_server_error());
            Ok(response.map(|body| ResponseBody::new(body, pick, |_| None)))
        })
    }
}
