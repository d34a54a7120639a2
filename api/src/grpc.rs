//! What all gRPC handlers share, and the one mapping from a problem to a gRPC status.

use std::convert::Infallible;
use std::sync::Arc;

use axum::body::Body;
use bytes::Bytes;
use floodwall_access::{Account, Caller};
use floodwall_model::{Problem, ProblemKind};
use floodwall_proto::{Outgoing, headers};
use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt, future};
use http::HeaderMap;
use http_body::Frame;
use http_body_util::StreamBody;
use parking_lot::Mutex;
use prost::Message;
use tonic::metadata::MetadataValue;
use tonic::{Code, Request, Response, Status};

use crate::Holds;
use crate::front::{charged, take_caller};
use crate::parts::{Charged, Parts};

/// Before each message: whether it is compressed, and its length.
pub(crate) const PREFIX_BYTES: usize = 5;

pub(crate) type Reply<M> = Result<Response<Outgoing<M>>, Status>;
pub(crate) type Replies<M> = BoxStream<'static, Result<Outgoing<M>, Status>>;

/// Runs a unary handler with the caller whose token the front has checked.
pub(crate) async fn unary<T, M, R: Into<Outgoing<M>>, F: Future<Output = Result<R, Problem>>>(
    mut request: Request<T>,
    handler: impl FnOnce(Caller, T) -> F,
) -> Reply<M> {
    let caller = take_caller(request.extensions_mut()).map_err(status)?;
    handler(caller, request.into_inner()).await.map(|reply| Response::new(reply.into())).map_err(status)
}

/// [`unary`] for a reply that may be large, and that the handler encodes itself.
pub(crate) fn unary_parts<T, M>(
    mut request: Request<T>,
    handler: impl FnOnce(Caller, T) -> Result<Parts, Problem>,
) -> Reply<M> {
    let caller = take_caller(request.extensions_mut()).map_err(status)?;
    let reply = handler(caller, request.into_inner()).map_err(status)?;
    Ok(with_messages(Outgoing::Encoded(Bytes::new()), stream::once(future::ok(reply))))
}

/// Runs a handler that opens a stream of replies, which ends when the server stops or the token is revoked.
pub(crate) async fn streaming<T, M: Message + 'static, S, F>(
    holds: &Holds,
    request: Request<T>,
    handler: impl FnOnce(Caller, T) -> F,
) -> Result<Response<Replies<M>>, Status>
where
    S: Stream<Item = Result<Outgoing<M>, Problem>> + Send + 'static,
    F: Future<Output = Result<S, Problem>>,
{
    streaming_parts(holds, request, |caller, request| {
        let account = caller.memory().clone();
        let opening = handler(caller, request);
        async { Ok(opening.await?.map(move |message| encoded(&message?, &account))) }
    })
    .await
}

pub(crate) fn encoded(message: &impl Message, account: &Account) -> Result<Parts, Problem> {
    let bytes = charged(message.encode_to_vec().into(), account)?;
    Ok(Parts::charged(bytes.len(), [bytes].into_iter()))
}

/// [`streaming`] for messages that the handler encodes itself.
pub(crate) async fn streaming_parts<T, M: Send + 'static, S, F>(
    holds: &Holds,
    mut request: Request<T>,
    handler: impl FnOnce(Caller, T) -> F,
) -> Result<Response<Replies<M>>, Status>
where
    S: Stream<Item = Result<Parts, Problem>> + Send + 'static,
    F: Future<Output = Result<S, Problem>>,
{
    let caller = take_caller(request.extensions_mut()).map_err(status)?;
    // Opening may wait for the client's first message.
    let replies = tokio::select! {
        opened = handler(caller.clone(), request.into_inner()) => opened,
        why = holds.cut_off(&caller) => Err(why),
    };
    Ok(with_messages(stream::empty().boxed(), holds.stream(&caller, replies.map_err(status)?)))
}

/// The body that takes the place of tonic's. tonic copies each message into a buffer of the stream's own, and keeps
/// that as long as the stream lasts, so a fleet would hold a copy of its first push for each client.
#[derive(Clone)]
struct Messages(Arc<Mutex<Body>>);

fn with_messages<R>(stand_in: R, messages: impl Stream<Item = Result<Parts, Problem>> + Send + 'static) -> Response<R> {
    let (mut messages, mut sending) = (Some(Box::pin(messages)), None::<Parts>);
    let frames = stream::poll_fn(move |context| {
        loop {
            if let Some(chunk) = sending.as_mut().and_then(Parts::next) {
                return Some(Ok::<_, Infallible>(Frame::data(chunk))).into();
            }
            sending = None;
            let Some(open) = &mut messages else { return None.into() };
            match std::task::ready!(open.poll_next_unpin(context)) {
                Some(Ok(message)) => {
                    let mut prefix = [0; PREFIX_BYTES];
                    let length = u32::try_from(message.length()).expect("no token's share of memory is as large");
                    prefix[1..].copy_from_slice(&length.to_be_bytes());
                    sending = Some(message.after(&prefix));
                }
                end => {
                    messages = None;
                    return Some(Ok(Frame::trailers(trailers(end.and_then(Result::err))))).into();
                }
            }
        }
    });
    let mut response = Response::new(stand_in);
    response.extensions_mut().insert(Messages(Arc::new(Body::new(StreamBody::new(frames)).into())));
    response
}

/// Gives `response` the messages that its handler has encoded itself, if it has.
pub(crate) fn put_messages(response: &mut axum::response::Response) {
    if let Some(Messages(body)) = response.extensions_mut().remove() {
        *response.body_mut() = std::mem::take(&mut body.lock());
        response.extensions_mut().insert(Charged);
    }
}

/// What ends a reply.
pub(crate) fn trailers(problem: Option<Problem>) -> HeaderMap {
    let mut trailers = HeaderMap::new();
    problem.map_or_else(|| Status::ok(""), status).add_header(&mut trailers).expect("its text is percent-encoded");
    trailers
}

/// Why the next message of a client's stream could not be read.
pub(crate) fn unreadable(status: Status) -> Problem {
    match status.code() {
        Code::ResourceExhausted => Problem::new(ProblemKind::Exhausted, status.message()),
        _ => Problem::invalid("request", status.message()),
    }
}

/// The gRPC status for a problem.
pub fn status(problem: Problem) -> Status {
    let code = match problem.kind {
        ProblemKind::Invalid | ProblemKind::TooLarge => Code::InvalidArgument,
        ProblemKind::Unauthenticated => Code::Unauthenticated,
        ProblemKind::Forbidden => Code::PermissionDenied,
        ProblemKind::NotFound => Code::NotFound,
        ProblemKind::Conflict => Code::FailedPrecondition,
        ProblemKind::Outdated => Code::Aborted,
        ProblemKind::Exhausted => Code::ResourceExhausted,
        ProblemKind::Unavailable => Code::Unavailable,
        ProblemKind::Internal => Code::Internal,
    };
    // This travels in headers, which clients limit to a few KiB; the detail may quote the caller's input.
    let shorten = |text: &str| text[..text.floor_char_boundary(1000)].to_owned();
    let mut status = Status::new(code, shorten(&problem.detail));
    let rest = Problem { detail: String::new(), field: problem.field.as_deref().map(shorten), ..problem };
    let rest = serde_json::to_vec(&rest).expect("a problem serialises without error");
    status.metadata_mut().insert_bin(headers::PROBLEM, MetadataValue::from_bytes(&rest));
    status
}
