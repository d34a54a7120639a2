//! What all gRPC handlers share, and the one mapping from a problem to a gRPC status.

use floodwall_access::Caller;
use floodwall_model::{Problem, ProblemKind};
use floodwall_proto::{Outgoing, headers};
use futures_util::stream::BoxStream;
use futures_util::{Stream, StreamExt, TryStreamExt};
use tonic::metadata::MetadataValue;
use tonic::{Code, Request, Response, Status};

use crate::Holds;
use crate::front::take_caller;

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

/// Runs a handler that opens a stream of replies, which ends when the server stops or the token is revoked.
pub(crate) async fn streaming<T, M: 'static, S, F>(
    holds: &Holds,
    mut request: Request<T>,
    handler: impl FnOnce(Caller, T) -> F,
) -> Result<Response<Replies<M>>, Status>
where
    S: Stream<Item = Result<Outgoing<M>, Problem>> + Send + 'static,
    F: Future<Output = Result<S, Problem>>,
{
    let caller = take_caller(request.extensions_mut()).map_err(status)?;
    // Opening may wait for the client's first message.
    let replies = tokio::select! {
        opened = handler(caller.clone(), request.into_inner()) => opened,
        why = holds.cut_off(&caller) => Err(why),
    };
    Ok(Response::new(holds.stream(&caller, replies.map_err(status)?).map_err(status).boxed()))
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
