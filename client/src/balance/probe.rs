//! Asking an instance whether it can be reached.

use std::time::Duration;

use bytes::Bytes;
use http::uri::PathAndQuery;
use http::{Request, header};
use http_body_util::Empty;
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tower::BoxError;

use crate::{Error, ErrorKind};

/// A check of one address.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let listener = std::net::TcpListener::bind("127.0.0.1:0")?;
/// floodwall_client::balance::Probe::tcp().run(&listener.local_addr()?.to_string()).await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Probe {
    path: Option<PathAndQuery>,
    timeout: Duration,
}

impl Probe {
    /// Passes if a TCP connection opens.
    pub fn tcp() -> Self {
        Self { path: None, timeout: Duration::from_secs(2) }
    }

    /// Passes if an HTTP/1.1 `GET` of `path` answers 2xx. Unlike a TCP probe, it notices a frozen process.
    pub fn http(path: &str) -> Result<Self, Error> {
        let parsed = path.parse().ok().filter(|_| path.starts_with('/'));
        let path = parsed.ok_or_else(|| Error::invalid("path", format!("{path:?} is not a path such as /healthz")))?;
        Ok(Self { path: Some(path), ..Self::tcp() })
    }

    /// How long to wait for the answer. By default 2 seconds.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Checks `address`, which is `HOST:PORT`, once.
    pub async fn run(&self, address: &str) -> Result<(), Error> {
        let tried = timeout(self.timeout, self.ask(address)).await;
        let tried = tried.unwrap_or_else(|_| Err(format!("no answer within {:?}", self.timeout).into()));
        tried.map_err(|cause| Error::new(ErrorKind::Unavailable, format!("{address}: {cause}")))
    }

    async fn ask(&self, address: &str) -> Result<(), BoxError> {
        let socket = TcpStream::connect(address).await?;
        let Some(path) = &self.path else { return Ok(()) };
        let request = Request::get(path.clone()).header(header::HOST, address).body(Empty::<Bytes>::new())?;
        let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(socket)).await?;
        // Dropping the reply and the sender ends the connection, and so the join.
        let asking = async move { sender.send_request(request).await.map(|reply| reply.status()) };
        match tokio::join!(asking, connection).0? {
            status if status.is_success() => Ok(()),
            status => Err(format!("GET {path} answered {status}").into()),
        }
    }
}
