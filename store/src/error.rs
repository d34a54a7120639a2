//! Why a store call failed.

use std::fmt::Display;

use floodwall_model::{Problem, ProblemKind};

use crate::Key;

/// A failed store call.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The store cannot be reached or written. A write may have happened, or may yet.
    #[error("the store is unavailable: {0}")]
    Unavailable(String),
    /// The revision asked for is forgotten. List again.
    #[error("the store no longer has that revision")]
    Compacted,
    /// The lease has run out or was revoked.
    #[error("the lease has ended")]
    LeaseGone,
    /// The transaction breaks a limit of the contract. Nothing was written.
    #[error("the change is too large for one transaction: {0}")]
    TooLarge(String),
    /// A stored value is not what its key promises.
    #[error("the store holds a damaged value at {key}: {cause}")]
    Damaged {
        /// Where.
        key: Key,
        /// What is wrong with it.
        cause: String,
    },
    /// The store cannot be opened. The text says why, and what to do.
    #[error("{0}")]
    CannotOpen(String),
}

impl Error {
    pub(crate) fn unavailable(cause: impl Display) -> Self {
        Self::Unavailable(cause.to_string())
    }

    /// The value at `key` cannot be read, because of `cause`.
    pub fn damaged(key: &Key, cause: impl Display) -> Self {
        Self::Damaged { key: key.clone(), cause: cause.to_string() }
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let kind = match error {
            Error::Unavailable(_) | Error::Compacted | Error::LeaseGone | Error::CannotOpen(_) => {
                ProblemKind::Unavailable
            }
            Error::TooLarge(_) => ProblemKind::TooLarge,
            Error::Damaged { .. } => ProblemKind::Internal,
        };
        Self::new(kind, error.to_string())
    }
}
