//! Replies that are sent a part at a time, so that none is copied whole.

use std::convert::Infallible;
use std::iter::Peekable;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use axum::body::Body;
use axum::response::Response;
use bytes::{Bytes, BytesMut};
use floodwall_access::{Buffered, SMALL_BYTES, holding};
use futures_util::{TryStream, TryStreamExt};
use http_body::{Frame, SizeHint};

/// Small parts are joined into chunks of this size. A reply waits for each to be written before it makes the next.
pub(crate) const CHUNK_BYTES: usize = 16 * 1024;

/// Marks a reply whose large parts carry their own charges.
#[derive(Clone, Copy)]
pub(crate) struct Charged;

/// A reply, or a gRPC message, of a known length.
pub struct Parts {
    /// Of what is still to come.
    length: usize,
    first: Bytes,
    rest: Peekable<Box<dyn Iterator<Item = Bytes> + Send>>,
}

impl Parts {
    /// `parts`, which have `length` bytes in all. `charges` cover them, and last until the last is written.
    pub fn new(
        length: usize,
        parts: impl Iterator<Item = Bytes> + Send + 'static,
        charges: impl Send + Sync + 'static,
    ) -> Self {
        let charges = Arc::new(charges);
        Self::charged(length, parts.map(move |part| keeping(part, &charges)))
    }

    /// `parts`, of which the large ones carry their charges.
    pub(crate) fn charged(length: usize, parts: impl Iterator<Item = Bytes> + Send + 'static) -> Self {
        let rest: Box<dyn Iterator<Item = Bytes> + Send> = Box::new(parts);
        Self { length, first: Bytes::new(), rest: rest.peekable() }
    }

    /// A reply of unknown length. `charges` cover its source and one part, and last until the last is written.
    pub(crate) fn streamed(
        parts: impl TryStream<Ok = Bytes, Error: Into<axum::BoxError>> + Send + 'static,
        charges: impl Send + Sync + 'static,
    ) -> Response {
        let charges = Arc::new(charges);
        charged_reply(Body::from_stream(parts.map_ok(move |part| keeping(part, &charges))))
    }

    pub(crate) fn length(&self) -> usize {
        self.length
    }

    /// The same after a few bytes more.
    pub(crate) fn after(self, prefix: &[u8]) -> Self {
        Self { length: prefix.len() + self.length, first: [prefix, &self.first].concat().into(), ..self }
    }

    pub(crate) fn into_reply(self) -> Response {
        charged_reply(Body::new(self))
    }
}

fn keeping(part: Bytes, charges: &Arc<impl Send + Sync + 'static>) -> Bytes {
    if part.len() > SMALL_BYTES { holding(part, charges.clone()) } else { part }
}

fn charged_reply(body: Body) -> Response {
    let mut response = Response::new(body);
    response.extensions_mut().insert(Charged);
    response
}

impl From<Buffered> for Parts {
    fn from(reply: Buffered) -> Self {
        Self::charged(reply.bytes(), reply.into_parts())
    }
}

/// Gives chunks: a large part as it is, and small ones joined.
impl Iterator for Parts {
    type Item = Bytes;

    fn next(&mut self) -> Option<Bytes> {
        if self.length == 0 {
            return None;
        }
        let is_large = |part: &Bytes| part.len() > SMALL_BYTES;
        if let Some(large) = self.rest.next_if(|part| self.first.is_empty() && is_large(part)) {
            self.length -= large.len();
            return Some(large);
        }
        let size = self.length.min(CHUNK_BYTES);
        let mut chunk = BytesMut::with_capacity(size);
        loop {
            chunk.extend_from_slice(&self.first.split_to(self.first.len().min(size - chunk.len())));
            match self.rest.next_if(|part| chunk.len() < size && !is_large(part)) {
                Some(small) => self.first = small,
                None if chunk.is_empty() => return self.rest.peek().is_some().then(|| self.next()).flatten(),
                None => break,
            }
        }
        self.length -= chunk.len();
        Some(chunk.freeze())
    }
}

impl http_body::Body for Parts {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        Poll::Ready(self.next().map(Frame::data).map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        self.length == 0
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.length as u64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_parts_are_joined_and_large_ones_are_not_copied() {
        let lengths = [0, 40_000, 3, 0, 20_000, 12_765, 50_000, 60_000, 1];
        let parts: Vec<Bytes> = lengths.iter().zip(0..).map(|(length, byte)| vec![byte; *length].into()).collect();
        let whole = || Parts::new(lengths.iter().sum(), parts.clone().into_iter(), ());
        assert!(Vec::from_iter(whole()).concat() == parts.concat());
        let chunks: Vec<_> = whole().after(b"two").after(b"one").collect();
        assert!(chunks.concat() == [&b"onetwo"[..], &parts.concat()].concat());
        assert_eq!(Vec::from_iter(chunks.iter().map(Bytes::len)), [6, 40_000, 16_384, 16_384, 50_000, 60_000, 1]);
        assert_eq!(chunks[1].as_ptr(), parts[1].as_ptr());
    }
}
