//! Accepts connections, and serves HTTP/1 and HTTP/2 on each.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::Front;

const MOST_STREAMS_PER_CONNECTION: u32 = 1024;
/// A client that leaves a ping unanswered is gone or frozen, and its streams must not linger.
const PING_EVERY: Duration = Duration::from_secs(10);
const FINISH_WITHIN: Duration = Duration::from_secs(3);

impl Front {
    /// Serves until `stop`, then gives the calls in progress a few seconds to finish.
    pub async fn serve(self, listener: TcpListener, stop: CancellationToken) {
        let mut protocols = Builder::new(TokioExecutor::new());
        protocols
            .http2()
            .timer(TokioTimer::new())
            .keep_alive_interval(PING_EVERY)
            .keep_alive_timeout(PING_EVERY)
            .max_concurrent_streams(MOST_STREAMS_PER_CONNECTION);
        let (front, protocols) = (Arc::new(self), Arc::new(protocols));
        let mut connections = JoinSet::new();
        loop {
            tokio::select! {
                () = stop.cancelled() => break,
                Some(ended) = connections.join_next() => if let Err(panic) = ended {
                    tracing::error!(%panic, "a connection failed");
                },
                accepted = listener.accept() => match accepted {
                    Ok((socket, _)) => {
                        connections.spawn(converse(front.clone(), protocols.clone(), socket, stop.child_token()));
                    }
                    Err(cause) => {
                        // Most likely no file descriptor is left, which a retry at once would not change.
                        tracing::warn!(%cause, "cannot accept a connection");
                        sleep(Duration::from_millis(100)).await;
                    }
                },
            }
        }
        drop(listener);
        drop(timeout(FINISH_WITHIN, async { while connections.join_next().await.is_some() {} }).await);
    }
}

async fn converse(
    front: Arc<Front>,
    protocols: Arc<Builder<TokioExecutor>>,
    socket: TcpStream,
    stop: CancellationToken,
) {
    drop(socket.set_nodelay(true));
    let service = service_fn(move |request: http::Request<_>| {
        let front = front.clone();
        async move { Ok::<_, Infallible>(front.handle(request.map(Body::new)).await) }
    });
    let mut connection = pin!(protocols.serve_connection(TokioIo::new(socket), service));
    let ended = match stop.run_until_cancelled(connection.as_mut()).await {
        Some(ended) => ended,
        None => {
            connection.as_mut().graceful_shutdown();
            connection.await
        }
    };
    if let Err(cause) = ended {
        tracing::debug!(%cause, "a connection broke");
    }
}
