//! One deadline and one charge for the bodies of all requests.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use axum::body::Body;
use axum::extract::Request;
use bytes::Bytes;
use floodwall_access::{Charge, Pool};
use floodwall_model::Problem;
use http_body::{Frame, SizeHint};
use parking_lot::Mutex;
use tokio::time::timeout;

use super::Payer;
use super::backlog::{Backlog, Entry};
use crate::grpc::{self, PREFIX_BYTES};

const BODY_WITHIN: Duration = Duration::from_secs(30);
/// A body, or a head, of up to this many bytes is not charged.
pub(super) const FREE_BYTES: usize = 8 * 1024;
/// What a call takes while it waits for its body.
const WAITING_BYTES: usize = 4 * 1024;
/// A body is copied about this often as it is parsed and stored, but for a file to apply, which counts its own.
const COPIES: usize = 3;
const LARGEST_COPIED: usize = 4 << 20;

/// The charge for a request's body. It is among the extensions of a large request, for work that may outlive the call.
#[derive(Clone, Default)]
pub(crate) struct BodyCharge(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    charge: Option<Charge>,
    waiting: Option<Entry>,
    refusal: Option<Problem>,
    is_read: bool,
    is_answered: bool,
}

/// How much of a body is in memory at once.
enum Extent {
    /// All of it, of which this much has come.
    Whole(usize),
    /// Its largest gRPC message, for which tonic keeps a buffer as long as the stream lasts.
    Message { prefix: [u8; PREFIX_BYTES], prefix_bytes: usize, to_come: usize },
}

impl Extent {
    /// What must be in memory once `bytes` have come.
    fn after(&mut self, mut bytes: &[u8]) -> usize {
        let (prefix, prefix_bytes, to_come) = match self {
            Self::Whole(length) => {
                *length += bytes.len();
                return *length;
            }
            Self::Message { prefix, prefix_bytes, to_come } => (prefix, prefix_bytes, to_come),
        };
        let mut largest = 0;
        loop {
            let skipped = bytes.len().min(*to_come);
            *to_come -= skipped;
            let Some((next, rest)) = bytes[skipped..].split_first() else { return largest };
            (prefix[*prefix_bytes], bytes) = (*next, rest);
            *prefix_bytes = (*prefix_bytes + 1) % PREFIX_BYTES;
            if *prefix_bytes == 0 {
                let [_, length @ ..] = *prefix;
                *to_come = u32::from_be_bytes(length) as usize;
                // tonic refuses a larger one unread.
                largest = largest.max(LARGEST_COPIED.min(*to_come));
            }
        }
    }
}

struct RequestBody<B> {
    body: B,
    extent: Extent,
    charged_for: usize,
    shared: BodyCharge,
    payer: Payer,
    backlog: Arc<Backlog>,
    is_waiting: bool,
}

impl<B> RequestBody<B> {
    fn charge_for(&mut self, length: usize) -> Result<(), Problem> {
        if length <= self.charged_for {
            return Ok(());
        }
        self.charged_for = length;
        let bytes = length.saturating_add(COPIES * length.min(LARGEST_COPIED));
        match &mut self.shared.0.lock().charge {
            Some(charge) => charge.resize(bytes),
            none => self.payer.account().reserve(Pool::Calls, bytes).map(|charge| *none = Some(charge)),
        }
    }

    /// A stream of requests may pause once it is answered, since it is then charged as a stream.
    fn set_waiting(&mut self, is_waiting: bool) -> Result<(), Problem> {
        if std::mem::replace(&mut self.is_waiting, is_waiting) != is_waiting {
            let mut state = self.shared.0.lock();
            let counts = is_waiting && !state.is_answered;
            state.waiting = counts.then(|| self.backlog.add(WAITING_BYTES, self.payer.account())).transpose()?;
        }
        Ok(())
    }
}

type Polled = Poll<Option<Result<Frame<Bytes>, axum::BoxError>>>;

impl<B: http_body::Body<Data = Bytes, Error: Into<axum::BoxError>> + Unpin> RequestBody<B> {
    fn poll_charged(&mut self, context: &mut Context<'_>) -> Result<Polled, Problem> {
        // Only now, so that a handler's own refusal of the role or the length comes first.
        if let Extent::Whole(0) = self.extent {
            self.charge_for(self.body.size_hint().lower().try_into().unwrap_or(usize::MAX))?;
        }
        let polled = Pin::new(&mut self.body).poll_frame(context).map_err(Into::into);
        self.set_waiting(polled.is_pending())?;
        if let Poll::Ready(Some(Ok(frame))) = &polled
            && let Some(bytes) = frame.data_ref()
        {
            let length = self.extent.after(bytes);
            self.charge_for(length)?;
        }
        Ok(polled)
    }
}

impl<B: http_body::Body<Data = Bytes, Error: Into<axum::BoxError>> + Unpin> http_body::Body for RequestBody<B> {
    type Data = Bytes;
    type Error = axum::BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Polled {
        self.poll_charged(context).unwrap_or_else(|refusal| {
            self.shared.0.lock().refusal = Some(refusal.clone());
            Poll::Ready(Some(Err(grpc::status(refusal).into())))
        })
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl<B> Drop for RequestBody<B> {
    fn drop(&mut self) {
        let mut state = self.shared.0.lock();
        (state.is_read, state.waiting) = (true, None);
    }
}

/// Runs `handler`, and charges for the body until both are done. It gives up if by the deadline the handler has neither
/// finished with the body nor begun its reply, so a call that has arrived may take its time.
pub(super) async fn receive<B, F: Future>(
    mut request: Request<B>,
    is_grpc: bool,
    payer: &Payer,
    backlog: &Arc<Backlog>,
    handler: impl FnOnce(Request) -> F,
) -> Result<F::Output, Problem>
where
    B: http_body::Body<Data = Bytes, Error: Into<axum::BoxError>> + Send + Unpin + 'static,
{
    if request.body().is_end_stream() {
        return Ok(handler(request.map(|_| Body::empty())).await);
    }
    let shared = BodyCharge::default();
    let extent = match is_grpc {
        true => Extent::Message { prefix: Default::default(), prefix_bytes: 0, to_come: 0 },
        false => Extent::Whole(0),
    };
    if !is_grpc && request.body().size_hint().upper().is_none_or(|length| length > FREE_BYTES as u64) {
        request.extensions_mut().insert(shared.clone());
    }
    let mut reply = pin!(handler(request.map(|body| {
        let (shared, payer, backlog) = (shared.clone(), payer.clone(), backlog.clone());
        Body::new(RequestBody { body, extent, charged_for: FREE_BYTES, shared, payer, backlog, is_waiting: false })
    })));
    let reply = match timeout(BODY_WITHIN, reply.as_mut()).await {
        Ok(reply) => reply,
        Err(_) if shared.0.lock().is_read => reply.await,
        Err(_) => return Err(Problem::invalid("body", format!("did not arrive within {BODY_WITHIN:?}"))),
    };
    let mut state = shared.0.lock();
    (state.is_answered, state.waiting) = (true, None);
    state.refusal.take().map_or(Ok(reply), Err)
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use floodwall_access::Memory;
    use futures_util::stream;
    use http_body_util::BodyExt;
    use tokio::time::sleep;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_slow_body_is_refused_and_a_slow_handler_is_not() {
        let handler = async |request: Request| {
            request.into_body().collect().await.unwrap();
            sleep(10 * BODY_WITHIN).await;
        };
        let (payer, backlog) = (Payer::new(Memory::default().account(None)), Arc::default());
        let receive = |body| receive(Request::new(body), false, &payer, &backlog, handler);
        let endless = Body::from_stream(stream::pending::<Result<Bytes, Infallible>>());
        assert_eq!(receive(endless).await.unwrap_err().field.as_deref(), Some("body"));
        receive(Body::from("whole")).await.unwrap();
    }

    #[test]
    fn a_grpc_stream_counts_as_its_largest_message_however_it_is_cut() {
        let message = |length: u32| [&[0], &length.to_be_bytes()[..], &vec![9; length as usize]].concat();
        let stream = [3, 0, 300, 7].map(message).concat();
        for cut in 1..stream.len() {
            let mut extent = Extent::Message { prefix: Default::default(), prefix_bytes: 0, to_come: 0 };
            assert_eq!(stream.chunks(cut).map(|bytes| extent.after(bytes)).max(), Some(300));
        }
    }
}
