//! The bodies of a balanced call: a request's can be offered again, and a response's holds the pick.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::HeaderMap;
use http_body::{Body, Frame, SizeHint};
use hyper::body::Incoming;
use parking_lot::Mutex;

use super::Pick;

/// A request body that can go to another instance as long as nobody has read from it. Nothing is buffered.
#[derive(Clone)]
pub(super) struct Offer(Arc<Mutex<Offered>>);

struct Offered {
    body: tonic::body::Body,
    touched: bool,
}

impl Offer {
    pub(super) fn new(body: tonic::body::Body) -> Self {
        Self(Arc::new(Mutex::new(Offered { body, touched: false })))
    }

    /// Takes the body back, if it is untouched. Whoever still holds the old offer finds it empty.
    pub(super) fn take_back(&self) -> Option<Self> {
        let mut offered = self.0.lock();
        (!offered.touched).then(|| Self::new(std::mem::take(&mut offered.body)))
    }
}

impl Body for Offer {
    type Data = Bytes;
    type Error = tonic::Status;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        let mut offered = self.0.lock();
        offered.touched = true;
        Pin::new(&mut offered.body).poll_frame(context)
    }

    fn is_end_stream(&self) -> bool {
        self.0.lock().body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.0.lock().body.size_hint()
    }
}

/// Reads success or failure from a response's trailers, if they tell.
pub(super) type Judge = fn(&HeaderMap) -> Option<bool>;

/// The body of a balanced call's response. The call is in flight until this ends or is dropped.
#[derive(Debug)]
pub struct ResponseBody {
    body: Incoming,
    pick: Option<Pick>,
    judge: Judge,
}

impl ResponseBody {
    pub(super) fn new(body: Incoming, pick: Pick, judge: Judge) -> Self {
        Self { pick: (!body.is_end_stream()).then_some(pick), body, judge }
    }
}

impl Body for ResponseBody {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(context));
        let goes_on = matches!(&frame, Some(Ok(frame)) if frame.is_data()) && !self.body.is_end_stream();
        if let Some(pick) = self.pick.take_if(|_| !goes_on)
            && let Some(last) = &frame
            && let Some(succeeded) = last.as_ref().map_or(Some(false), |last| last.trailers_ref().and_then(self.judge))
        {
            pick.report(succeeded);
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
