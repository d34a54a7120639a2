//! Accepts connections, and serves HTTP/1 and HTTP/2 on each. No peer can hold one for long by saying nothing.

use std::convert::Infallible;
use std::error::Error;
use std::io;
use std::net::IpAddr;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::body::Body;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use super::{Front, Tls};

const MOST_STREAMS_PER_CONNECTION: u32 = 1024;
const MOST_HEADER_BYTES: u32 = 64 * 1024;
/// For the TLS handshake, and again for the first request.
const FIRST_WORD_WITHIN: Duration = Duration::from_secs(10);
/// Longer than clients and proxies keep an idle connection, so that they close first and lose no request.
const IDLE_FOR_AT_MOST: Duration = Duration::from_secs(120);
/// A client that leaves a ping unanswered is gone or frozen, and its streams must not linger.
const PING_EVERY: Duration = Duration::from_secs(10);
const UNREAD_FOR_AT_MOST: Duration = Duration::from_secs(60);
const FINISH_WITHIN: Duration = Duration::from_secs(3);

/// The server's port.
pub struct Port {
    /// The bound socket.
    pub listener: TcpListener,
    /// Without it, the port speaks plain text.
    pub tls: Option<Arc<Tls>>,
    /// Connections past this many are closed at once.
    pub most_connections: usize,
}

struct Host {
    front: Front,
    protocols: Builder<TokioExecutor>,
    tls: Option<TlsAcceptor>,
}

impl Front {
    /// Serves until `stop`, then gives the calls in progress a few seconds to finish.
    pub async fn serve(self, Port { listener, tls, most_connections }: Port, stop: CancellationToken) {
        let host = Arc::new(Host { front: self, protocols: protocols(), tls: tls.map(Tls::acceptor) });
        let mut connections = JoinSet::new();
        let mut watching_load = pin!(host.front.pressure.watch());
        loop {
            host.front.recorder.connections.set(connections.len() as i64);
            tokio::select! {
                biased;
                () = stop.cancelled() => break,
                never = &mut watching_load => match never {},
                Some(ended) = connections.join_next() => match ended {
                    Ok(Ok(())) => {}
                    Ok(Err(cause)) => tracing::debug!(%cause, "a connection broke"),
                    Err(panic) => tracing::error!(%panic, "a connection failed"),
                },
                accepted = listener.accept() => match accepted {
                    Ok(_) if connections.len() >= most_connections => drop(host.front.recorder.refused_connections.inc()),
                    Ok((socket, _)) => drop(connections.spawn(host.clone().welcome(socket, stop.child_token()))),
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

fn protocols() -> Builder<TokioExecutor> {
    let mut protocols = Builder::new(TokioExecutor::new());
    protocols
        .http1()
        .timer(TokioTimer::new())
        .header_read_timeout(IDLE_FOR_AT_MOST)
        .max_buf_size(2 * MOST_HEADER_BYTES as usize);
    protocols
        .http2()
        .timer(TokioTimer::new())
        .keep_alive_interval(PING_EVERY)
        .keep_alive_timeout(PING_EVERY)
        .max_header_list_size(MOST_HEADER_BYTES)
        .max_concurrent_streams(MOST_STREAMS_PER_CONNECTION);
    protocols
}

fn tune(socket: &TcpStream) -> io::Result<()> {
    let socket = SockRef::from(socket);
    socket.set_tcp_nodelay(true)?;
    #[cfg(target_os = "linux")]
    socket.set_tcp_user_timeout(Some(UNREAD_FOR_AT_MOST))?;
    socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(UNREAD_FOR_AT_MOST))
}

type Ended = Result<(), Box<dyn Error + Send + Sync>>;

impl Host {
    async fn welcome(self: Arc<Self>, socket: TcpStream, stop: CancellationToken) -> Ended {
        tune(&socket)?;
        let from = socket.peer_addr()?.ip().to_canonical();
        match self.tls.clone() {
            // Boxed, so that plain connections do not carry its size.
            Some(tls) => {
                Box::pin(async {
                    self.converse(timeout(FIRST_WORD_WITHIN, tls.accept(socket)).await??, from, stop).await
                })
                .await
            }
            None => self.converse(socket, from, stop).await,
        }
    }

    async fn converse(
        self: Arc<Self>,
        io: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        from: IpAddr,
        stop: CancellationToken,
    ) -> Ended {
        let has_spoken = Arc::new(AtomicBool::new(false));
        let (host, spoke) = (self.clone(), has_spoken.clone());
        let service = service_fn(move |request: http::Request<_>| {
            spoke.store(true, Ordering::Relaxed);
            let host = host.clone();
            async move { Ok::<_, Infallible>(host.front.handle(request.map(Body::new), from).await) }
        });
        let mut connection = pin!(self.protocols.serve_connection(TokioIo::new(io), service));
        let until_stopped = async {
            if let Ok(ended) = timeout(FIRST_WORD_WITHIN, connection.as_mut()).await {
                return ended;
            }
            if has_spoken.load(Ordering::Relaxed) {
                connection.as_mut().await
            } else {
                Err("it sent no request".into())
            }
        };
        if let Some(ended) = stop.run_until_cancelled(until_stopped).await {
            return ended;
        }
        connection.as_mut().graceful_shutdown();
        connection.await
    }
}
