//! Sends an HTTP request to a picked instance, and to another only if the first cannot have acted on it.

use std::error::Error as _;
use std::time::Duration;

use bytes::Bytes;
use http::uri::{PathAndQuery, Scheme};
use http::{Request, Response, Uri};
use hyper::body::Incoming;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use tokio::time::{Instant, timeout};
use tonic::body::Body;

use super::bodies::Offer;
use super::{Balancer, Pick};
use crate::{Error, ErrorKind};

const CONNECT_WITHIN: Duration = Duration::from_secs(2);
const MOST_INSTANCES_TRIED: usize = 5;
/// Below the 5 seconds after which many servers close an idle connection, perhaps just as a request leaves.
const CLOSE_IDLE_HTTP1_AFTER: Duration = Duration::from_secs(4);
/// A connection with calls on it is pinged after this much silence. gRPC servers punish frequent pings.
const PING_HTTP2_EVERY: Duration = Duration::from_secs(300);

/// A request extension that gives a call its key, for the two hashes and for canaries.
#[derive(Clone, Debug)]
pub struct Key(Bytes);

impl Key {
    /// Such as a user's ID or address.
    pub fn new(key: impl AsRef<[u8]>) -> Self {
        Self(Bytes::copy_from_slice(key.as_ref()))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Protocol {
    Http1,
    Grpc,
}

pub(super) enum Failure {
    TimedOut(Error),
    Other(Error),
}

#[derive(Clone, Debug)]
pub(super) struct Forwarder {
    balancer: Balancer,
    protocol: Protocol,
    client: Client<HttpConnector, Offer>,
}

impl Forwarder {
    pub(super) fn new(balancer: &Balancer, protocol: Protocol) -> Self {
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        connector.set_connect_timeout(Some(CONNECT_WITHIN));
        let mut client = Client::builder(TokioExecutor::new());
        client.timer(TokioTimer::new()).pool_timer(TokioTimer::new());
        match protocol {
            Protocol::Http1 => client.pool_idle_timeout(CLOSE_IDLE_HTTP1_AFTER),
            Protocol::Grpc => client.http2_only(true).http2_keep_alive_interval(PING_HTTP2_EVERY),
        };
        Self { balancer: balancer.clone(), protocol, client: client.build(connector) }
    }

    /// Returns the head of the response, and the pick for the caller to report on.
    pub(super) async fn send(
        &self,
        request: Request<Body>,
        patience: Option<Duration>,
    ) -> Result<(Response<Incoming>, Pick), Failure> {
        let (mut head, body) = request.into_parts();
        let key = head.extensions.remove::<Key>();
        let key = key.as_ref().map(|key| &*key.0);
        let (started, mut offer, mut tried) = (Instant::now(), Offer::new(body), Vec::new());
        let mut pick = self.balancer.first_pick(key).map_err(Failure::Other)?;
        loop {
            let mut request = Request::from_parts(head.clone(), offer.clone());
            *request.uri_mut() = address(&head.uri, &pick).map_err(Failure::Other)?;
            let left = patience.map_or(Duration::MAX, |patience| patience.saturating_sub(started.elapsed()));
            let error = match timeout(left, self.client.request(request)).await {
                Ok(Ok(response)) => {
                    pick.answered();
                    return Ok((response, pick));
                }
                Ok(Err(error)) => error,
                Err(_) => return Err(Failure::TimedOut(self.blame(&pick, format!("no answer within {left:.1?}")))),
            };
            let cause = std::iter::successors(error.source(), |cause| (*cause).source()).last().unwrap_or(&error);
            let failure = self.blame(&pick, cause);
            tried.push(pick.id.clone());
            // An HTTP server may act on the head alone, but a gRPC server needs the message.
            let may_repeat =
                (error.is_connect() || self.protocol == Protocol::Grpc) && tried.len() < MOST_INSTANCES_TRIED;
            let unread = may_repeat.then(|| offer.take_back()).flatten();
            let again = unread.and_then(|offer| Some((offer, self.balancer.pick_another(key, &tried)?)));
            (offer, pick) = again.ok_or(Failure::Other(failure))?;
        }
    }

    fn blame(&self, pick: &Pick, cause: impl std::fmt::Display) -> Error {
        pick.report(false);
        Error::new(ErrorKind::Unavailable, format!("{} at {}: {cause}", self.balancer.service().name(), pick.address))
    }
}

/// Aims `uri` at the picked instance.
fn address(uri: &Uri, pick: &Pick) -> Result<Uri, Error> {
    if uri.scheme().is_some_and(|scheme| *scheme != Scheme::HTTP) {
        return Err(Error::invalid("uri", "balanced calls are plain HTTP; for TLS, connect to `Balancer::pick`"));
    }
    let path = uri.path_and_query().cloned().unwrap_or_else(|| PathAndQuery::from_static("/"));
    let aimed = Uri::builder().scheme(Scheme::HTTP).authority(pick.address.as_str()).path_and_query(path);
    aimed.build().map_err(|cause| Error::invalid("uri", cause))
}
