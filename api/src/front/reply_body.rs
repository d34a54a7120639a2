//! Follows each reply's bytes until the connection has written them.
//!
//! A reply that does not count its own large parts is charged for them here, so a new handler is bounded by default.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use axum::body::Body;
use axum::response::Response;
use bytes::{Buf, Bytes};
use floodwall_access::{Account, SMALL_BYTES, holding};
use floodwall_model::Problem;
use http_body::{Body as _, Frame, SizeHint};
use tokio::sync::oneshot;

use super::backlog::{Backlog, Entry};
use crate::parts::{CHUNK_BYTES, Charged};

/// What the protocols keep beside the bytes of a frame that waits.
const BYTES_AROUND_A_FRAME: usize = 512;

/// `bytes`, charged to `account` until they are dropped.
pub fn charged(bytes: Bytes, account: &Account) -> Result<Bytes, Problem> {
    if bytes.len() <= SMALL_BYTES {
        return Ok(bytes);
    }
    let pinned = account.pin([&bytes])?;
    Ok(holding(bytes, pinned))
}

/// Charges for a large reply that is already whole, while its status can still say that this failed.
pub(super) fn charge_whole(response: &mut Response, account: &Account) -> Result<(), Problem> {
    let Some(length) = response.body().size_hint().exact().filter(|length| *length > SMALL_BYTES as u64) else {
        return Ok(());
    };
    if response.extensions_mut().insert(Charged).is_none() {
        let frame = Pin::new(response.body_mut()).poll_frame(&mut Context::from_waker(Waker::noop()));
        let Poll::Ready(Some(Ok(frame))) = frame else { unreachable!("only `Parts` has a length and is not whole") };
        let bytes = frame.into_data().unwrap_or_default();
        debug_assert_eq!(bytes.len() as u64, length);
        *response.body_mut() = charged(bytes, account)?.into();
    }
    Ok(())
}

pub(super) struct ReplyBody {
    body: Body,
    account: Account,
    backlog: Arc<Backlog>,
    is_charged: bool,
    /// The bytes given out since this last waited for them to be written.
    ahead: usize,
    /// Ends when they are.
    written: Option<oneshot::Receiver<()>>,
}

/// Bytes that the connection has yet to write.
pub(super) struct Unwritten {
    bytes: Bytes,
    entry: Entry,
    /// The bytes written since the entry was last renewed.
    progress: usize,
    _written: Option<oneshot::Sender<()>>,
}

impl ReplyBody {
    pub(super) fn wrap(response: Response, account: Account, backlog: Arc<Backlog>) -> Response<Self> {
        let is_charged = response.extensions().get::<Charged>().is_some();
        response.map(|body| Self { body, account, backlog, is_charged, ahead: 0, written: None })
    }

    fn follow(&mut self, bytes: Bytes) -> Result<Frame<Unwritten>, Problem> {
        let bytes = match if self.is_charged { Ok(bytes) } else { charged(bytes, &self.account) } {
            Ok(bytes) => bytes,
            // Only tonic's replies are encoded this late, and they can still end with a status.
            Err(refusal) => {
                self.body = Body::empty();
                return Ok(Frame::trailers(crate::grpc::trailers(Some(refusal))));
            }
        };
        let uncharged = if bytes.len() <= SMALL_BYTES { bytes.len() } else { 0 };
        // A refusal would only wait behind the others.
        let entry =
            self.backlog.add(uncharged + BYTES_AROUND_A_FRAME, &self.account).inspect_err(|_| self.backlog.close())?;
        self.ahead += bytes.len();
        let mut written = None;
        if self.ahead >= CHUNK_BYTES && !self.body.is_end_stream() {
            let (sender, receiver) = oneshot::channel();
            (written, self.written, self.ahead) = (Some(sender), Some(receiver), 0);
        }
        Ok(Frame::data(Unwritten { bytes, entry, progress: 0, _written: written }))
    }
}

impl http_body::Body for ReplyBody {
    type Data = Unwritten;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Unwritten>, axum::Error>>> {
        if let Some(written) = &mut self.written {
            drop(ready!(Pin::new(written).poll(context)));
            self.written = None;
        }
        Poll::Ready(ready!(Pin::new(&mut self.body).poll_frame(context)).map(|frame| match frame?.into_data() {
            Ok(bytes) => self.follow(bytes).map_err(axum::Error::new),
            Err(other) => Ok(Frame::trailers(other.into_trailers().unwrap_or_default())),
        }))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl Buf for Unwritten {
    fn remaining(&self) -> usize {
        self.bytes.len()
    }

    fn chunk(&self) -> &[u8] {
        &self.bytes
    }

    fn advance(&mut self, count: usize) {
        self.bytes.advance(count);
        self.progress += count;
        if self.progress >= SMALL_BYTES {
            self.progress = 0;
            self.entry.renew();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;
    use std::time::Duration;

    use floodwall_access::Memory;
    use futures_util::stream;
    use http::Request;
    use http_body_util::{BodyExt, Empty};
    use hyper::client::conn::{http1, http2};
    use hyper_util::rt::{TokioExecutor, TokioIo};
    use tokio::io::{DuplexStream, duplex};
    use tokio::task::JoinHandle;
    use tokio::time::{Instant, sleep, timeout};

    use super::super::backlog::UNREAD_FOR_AT_MOST;
    use super::super::connection::Protocols;
    use super::*;
    use crate::parts::Parts;

    /// Answers `/small` with 30 KB, and all else without end. Each endless reply keeps a clone of `source`.
    fn serve(source: &Arc<()>) -> (TokioIo<DuplexStream>, JoinHandle<()>) {
        let ((client, server), backlog, source) = (duplex(4096), Arc::<Backlog>::default(), source.clone());
        let (account, watched) = (Memory::new(64 << 20).account(None), backlog.clone());
        let answer = move |request: Request<_>| {
            let endless = stream::repeat(Ok::<_, Infallible>(Bytes::from(vec![0; 1 << 20])));
            let response = match request.uri().path() {
                "/small" => Response::new(vec![0; 30_000].into()),
                _ => Parts::streamed(endless, source.clone()),
            };
            std::future::ready(ReplyBody::wrap(response, account.clone(), backlog.clone()))
        };
        let served = tokio::spawn(async move {
            let protocols = Protocols::new();
            tokio::select! {
                _ = protocols.converse(server, answer, Default::default()) => {}
                _ = watched.until_closed() => {}
            }
        });
        (TokioIo::new(client), served)
    }

    fn get(path: &str) -> Request<Empty<Bytes>> {
        Request::get(format!("http://server{path}")).body(Empty::new()).unwrap()
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_reader_is_served_and_a_stalled_one_holds_nothing_for_long() {
        for over_http2 in [false, true] {
            let source = Arc::new(());
            let (io, served) = serve(&source);
            let reply = if over_http2 {
                let mut client = http2::Builder::new(TokioExecutor::new());
                let (mut sender, connection) = client.initial_stream_window_size(16_384).handshake(io).await.unwrap();
                tokio::spawn(connection);
                sender.send_request(get("/")).await
            } else {
                let (mut sender, connection) = http1::handshake(io).await.unwrap();
                tokio::spawn(connection);
                sender.send_request(get("/")).await
            };
            let mut body = reply.unwrap().into_body();
            for _ in 0..200 {
                sleep(Duration::from_secs(3)).await;
                body.frame().await.unwrap().unwrap();
            }
            let stalled = Instant::now();
            timeout(2 * UNREAD_FOR_AT_MOST, served).await.unwrap().unwrap();
            assert!(stalled.elapsed() > UNREAD_FOR_AT_MOST / 2);
            assert!(body.collect().await.is_err());
            sleep(Duration::from_secs(1)).await;
            assert_eq!(Arc::strong_count(&source), 1);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn small_replies_cannot_pile_up_without_end() {
        let (io, served) = serve(&Arc::default());
        let mut client = http2::Builder::new(TokioExecutor::new());
        let (mut sender, connection) = client.initial_stream_window_size(1).handshake(io).await.unwrap();
        tokio::spawn(connection);
        let mut unread = Vec::new();
        while let Ok(reply) = sender.send_request(get("/small")).await {
            unread.push(reply);
            assert!(unread.len() < 100);
        }
        assert!(unread.len() > 40 && timeout(Duration::from_secs(1), served).await.is_ok());
    }
}
