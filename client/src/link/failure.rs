//! Turns failed gRPC calls back into problems.

use std::error::Error as _;
use std::time::Duration;

use floodwall_proto::headers;
use tonic::{Code, Status};

use crate::{Error, ErrorKind};

fn causes(status: &Status) -> impl Iterator<Item = &(dyn std::error::Error + 'static)> {
    std::iter::successors(status.source(), |cause| (*cause).source())
}

/// Whether the call cannot have reached a server.
pub(super) fn never_sent(status: &Status) -> bool {
    causes(status).any(|cause| cause.is::<tonic::ConnectError>())
}

/// The problem that the server named, or else [`ErrorKind::Unavailable`] with what broke.
pub(crate) fn error_of(status: &Status) -> Error {
    let named = status.metadata().get_bin(headers::PROBLEM).and_then(|problem| problem.to_bytes().ok());
    if let Some(problem) = named.and_then(|problem| serde_json::from_slice(&problem).ok()) {
        return Error { detail: status.message().to_owned(), ..problem };
    }
    let detail = causes(status).last().map_or_else(|| status.message().to_owned(), ToString::to_string);
    // tonic's own refusal of a message past its size limit.
    Error::new(if status.code() == Code::OutOfRange { ErrorKind::TooLarge } else { ErrorKind::Unavailable }, detail)
}

pub(super) fn no_answer(patience: Duration) -> Error {
    Error::new(ErrorKind::Unavailable, format!("no answer within {patience:.1?}"))
}

/// A server's own refusal says more than the silence of the others.
pub(super) fn summarise(mut failures: Vec<Error>) -> Error {
    if let Some(refusal) = failures.iter().position(|failure| failure.kind != ErrorKind::Unavailable) {
        return failures.swap_remove(refusal);
    }
    let details: Vec<_> = failures.iter().map(|failure| &*failure.detail).collect();
    let retry_after = failures.iter().filter_map(|failure| failure.retry_after).min();
    Error {
        retry_after,
        ..Error::new(ErrorKind::Unavailable, format!("no server can serve this: {}", details.join("; ")))
    }
}
