//! Serves HTTP/1 or HTTP/2 on one connection. Only calls keep it open: pings and half a request do not.

use std::convert::Infallible;
use std::error::Error;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use axum::response::Response;
use futures_util::FutureExt;
use http::Request;
use http_body::Body;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

const MOST_STREAMS_PER_CONNECTION: u32 = 1024;
const MOST_HEADER_BYTES: u32 = 64 * 1024;
/// For the TLS handshake, and again for the first request.
pub(super) const FIRST_WORD_WITHIN: Duration = Duration::from_secs(10);
/// Longer than clients and proxies keep an idle connection, so that they close first and lose no request.
const IDLE_FOR_AT_LEAST: Duration = Duration::from_secs(120);
/// A client that leaves a ping unanswered is gone or frozen, and its streams must not linger.
const PING_EVERY: Duration = Duration::from_secs(10);
const FINISH_WITHIN: Duration = Duration::from_secs(3);

pub(super) type Ended = Result<(), Box<dyn Error + Send + Sync>>;

pub(super) struct Protocols(Builder<TokioExecutor>);

/// Counts a connection's calls. Each holds a clone until its reply has ended.
#[derive(Clone, Default)]
struct Calls(Arc<AtomicUsize>);

impl Calls {
    /// Those of [`Protocols::converse`] and of its service.
    const STANDING_CLONES: usize = 2;

    fn begin(&self) -> Self {
        self.0.fetch_add(1, Ordering::Relaxed);
        self.clone()
    }

    fn begun(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }

    /// Looks once a period, which spares each call a timer of its own.
    async fn until_idle(&self) {
        sleep(FIRST_WORD_WITHIN).await;
        while let begun @ 1.. = self.begun() {
            let was_busy = Arc::strong_count(&self.0) > Self::STANDING_CLONES;
            sleep(IDLE_FOR_AT_LEAST).await;
            if !was_busy && self.begun() == begun {
                return;
            }
        }
    }
}

/// `body`, which keeps `held` for as long as it lives itself.
fn holding<B: Body>(body: B, held: impl Send) -> impl Body<Data = B::Data, Error = B::Error> {
    body.map_err(move |error| {
        let _held = &held;
        error
    })
}

impl Protocols {
    pub(super) fn new() -> Self {
        let mut protocols = Builder::new(TokioExecutor::new());
        // Vectored writes keep a reply's bytes, and so their charge, in place of a copy.
        protocols.http1().writev(true).header_read_timeout(None).max_buf_size(2 * MOST_HEADER_BYTES as usize);
        protocols
            .http2()
            .timer(TokioTimer::new())
            .keep_alive_interval(PING_EVERY)
            .keep_alive_timeout(PING_EVERY)
            .max_header_list_size(MOST_HEADER_BYTES)
            .max_concurrent_streams(MOST_STREAMS_PER_CONNECTION);
        Self(protocols)
    }

    /// Answers calls until the peer leaves, the connection is idle, or `stop`. Calls in progress then get a few
    /// seconds to finish.
    pub(super) async fn converse<B, F>(
        &self,
        io: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        answer: impl Fn(Request<Incoming>) -> F + Send + 'static,
        stop: CancellationToken,
    ) -> Ended
    where
        B: Body<Data: Send, Error = axum::Error> + Send + 'static,
        F: Future<Output = Response<B>> + Send + 'static,
    {
        let calls = Calls::default();
        let counted = calls.clone();
        let service = service_fn(move |request| {
            let call = counted.begin();
            answer(request).map(|reply| Ok::<_, Infallible>(reply.map(|body| holding(body, call))))
        });
        let mut connection = pin!(self.0.serve_connection(TokioIo::new(io), service));
        tokio::select! {
            biased;
            ended = connection.as_mut() => return ended,
            () = stop.cancelled() => {}
            () = calls.until_idle() => {}
        }
        connection.as_mut().graceful_shutdown();
        timeout(FINISH_WITHIN, connection).await?
    }
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;
    use futures_util::stream;
    use http_body_util::Empty;
    use hyper::client::conn::http2::{SendRequest, handshake};
    use tokio::io::{AsyncWriteExt, DuplexStream, duplex};
    use tokio::task::JoinHandle;

    use super::*;

    const LONG: Duration = Duration::from_secs(3600);

    /// `/stream` never ends, and all else does at once.
    fn serve() -> (DuplexStream, JoinHandle<Ended>) {
        let (client, server) = duplex(4096);
        let answer = async |request: Request<Incoming>| match request.uri().path() {
            "/stream" => Response::new(axum::body::Body::from_stream(stream::pending::<Result<Bytes, Infallible>>())),
            _ => Response::new(axum::body::Body::empty()),
        };
        (client, tokio::spawn(async move { Protocols::new().converse(server, answer, Default::default()).await }))
    }

    /// A client that answers pings.
    async fn over_http2(io: DuplexStream) -> SendRequest<Empty<Bytes>> {
        let (sender, connection) = handshake(TokioExecutor::new(), TokioIo::new(io)).await.unwrap();
        tokio::spawn(connection);
        sender
    }

    fn get(path: &str) -> Request<Empty<Bytes>> {
        Request::get(format!("http://server{path}")).body(Empty::new()).unwrap()
    }

    #[tokio::test(start_paused = true)]
    async fn calls_keep_a_connection_open_and_pings_do_not() {
        let (io, mut served) = serve();
        let mut client = over_http2(io).await;
        for _ in 0..5 {
            client.send_request(get("/")).await.unwrap();
            sleep(IDLE_FOR_AT_LEAST - Duration::from_secs(1)).await;
        }
        let stream = client.send_request(get("/stream")).await.unwrap();
        assert!(timeout(LONG, &mut served).await.is_err());
        drop(stream);
        assert!(timeout(2 * IDLE_FOR_AT_LEAST + FINISH_WITHIN, served).await.is_ok());
    }

    #[tokio::test(start_paused = true)]
    async fn a_second_request_that_trickles_in_loses_its_connection() {
        let (mut io, served) = serve();
        io.write_all(b"GET / HTTP/1.1\r\nHost: a\r\n\r\nGET / HTTP/1.1\r\nHost: ").await.unwrap();
        let trickle = async {
            while io.write_all(b"a").await.is_ok() {
                sleep(Duration::from_secs(5)).await;
            }
        };
        assert!(timeout(3 * IDLE_FOR_AT_LEAST, trickle).await.is_ok() && served.is_finished());
    }
}
