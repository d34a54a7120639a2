//! Accepts connections, up to a limit, and gives each a task.

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use super::backlog::UNREAD_FOR_AT_MOST;
use super::connection::{Ended, FIRST_WORD_WITHIN, Protocols};
use super::connections::{Connection, Connections};
use super::{Front, Tls};

/// How many connections may still be closing, past the limit, before no more are accepted.
const MOST_CLOSING: usize = 16;

/// The server's port.
pub struct Port {
    /// The bound socket.
    pub listener: TcpListener,
    /// Without it, the port speaks plain text.
    pub tls: Option<Arc<Tls>>,
    /// Past this many, a new connection takes the place of another.
    pub most_connections: usize,
}

struct Host {
    front: Front,
    protocols: Protocols,
    tls: Option<TlsAcceptor>,
}

impl Front {
    /// Serves until `stop`, then gives the calls in progress a few seconds to finish.
    pub fn serve(self, port: Port, stop: CancellationToken) -> BoxFuture<'static, ()> {
        // Boxed, so that it is compiled here, for speed, and not in the binary's crate, for size.
        Box::pin(self.accept(port, stop))
    }

    async fn accept(self, Port { listener, tls, most_connections }: Port, stop: CancellationToken) {
        let host = Arc::new(Host { front: self, protocols: Protocols::new(), tls: tls.map(Tls::acceptor) });
        let places = Connections::new(most_connections, host.front.recorder.refused_connections.clone());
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
                accepted = listener.accept(), if connections.len() < most_connections.saturating_add(MOST_CLOSING) => match accepted {
                    Ok((socket, from)) => {
                        let connection = places.open(from.ip().to_canonical()).into();
                        connections.spawn(host.clone().serve(socket, connection, stop.child_token()));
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
        while connections.join_next().await.is_some() {}
    }
}

fn tune(socket: &TcpStream) -> io::Result<()> {
    let socket = SockRef::from(socket);
    socket.set_tcp_nodelay(true)?;
    #[cfg(target_os = "linux")]
    socket.set_tcp_user_timeout(Some(UNREAD_FOR_AT_MOST))?;
    socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(UNREAD_FOR_AT_MOST))
}

impl Host {
    async fn serve(self: Arc<Self>, socket: TcpStream, connection: Arc<Connection>, stop: CancellationToken) -> Ended {
        tokio::select! {
            biased;
            why = connection.backlog.until_closed() => Err(why.into()),
            ended = self.welcome(socket, connection.clone(), stop) => ended,
        }
    }

    async fn welcome(
        self: Arc<Self>,
        socket: TcpStream,
        connection: Arc<Connection>,
        stop: CancellationToken,
    ) -> Ended {
        tune(&socket)?;
        let host = self.clone();
        let answer = move |request| {
            let (host, connection) = (host.clone(), connection.clone());
            // Boxed, since HTTP/2 would otherwise copy it whole several times on its way into a task.
            Box::pin(async move { host.front.handle(request, &connection).await })
        };
        let Some(tls) = &self.tls else { return self.protocols.converse(socket, answer, stop).await };
        // Boxed, so that plain connections do not carry its size.
        Box::pin(async {
            let Some(accepted) = stop.run_until_cancelled(timeout(FIRST_WORD_WITHIN, tls.accept(socket))).await else {
                return Ok(());
            };
            self.protocols.converse(accepted??, answer, stop).await
        })
        .await
    }
}
