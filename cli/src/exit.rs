//! How a command's end becomes one line and an exit code.

use std::io::ErrorKind;
use std::process::ExitCode;

use floodwall_model::{Problem, ProblemKind};

pub(crate) const HELP: &str = "Exit codes: 0 done, 1 failed, 2 bad input, 3 not found, 4 conflict, 5 token refused, \
                               6 no server, 7 done but not confirmed by every client in time, \
                               8 imported, but with some rules left out.";

/// The change was made, but `--wait` ran out before every client had confirmed it.
pub(crate) const UNCONFIRMED: u8 = 7;
/// An import left out rules that do something, or were meant to.
pub(crate) const INCOMPLETE: u8 = 8;

/// The kind of problem that `error` is, if it is one.
pub(crate) fn kind_of(error: &anyhow::Error) -> Option<ProblemKind> {
    error.downcast_ref::<Problem>().map(|problem| problem.kind)
}

pub(crate) fn report(result: anyhow::Result<ExitCode>) -> ExitCode {
    result.unwrap_or_else(|error| {
        // Whoever reads the output, such as `head`, has had enough.
        if error.downcast_ref::<std::io::Error>().is_some_and(|cause| cause.kind() == ErrorKind::BrokenPipe) {
            return ExitCode::SUCCESS;
        }
        eprintln!("error: {error:#}");
        ExitCode::from(match kind_of(&error) {
            Some(ProblemKind::Invalid | ProblemKind::TooLarge) => 2,
            Some(ProblemKind::NotFound) => 3,
            Some(ProblemKind::Conflict | ProblemKind::Outdated) => 4,
            Some(ProblemKind::Unauthenticated | ProblemKind::Forbidden) => 5,
            Some(ProblemKind::Unavailable) => 6,
            Some(ProblemKind::Exhausted | ProblemKind::Internal) | None => 1,
        })
    })
}
