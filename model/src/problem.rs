//! Why a call failed, in terms that every door can translate.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// What the caller can do about a failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum ProblemKind {
    /// The input is wrong.
    Invalid,
    /// The input is past a stated size.
    TooLarge,
    /// The token is missing or unknown.
    Unauthenticated,
    /// The token may not do this.
    Forbidden,
    /// No such thing.
    NotFound,
    /// The thing is in a state that rules the call out.
    Conflict,
    /// The thing has changed since the caller read it.
    Outdated,
    /// A rate or count limit is reached.
    Exhausted,
    /// Try again, here or on another server. A write may or may not have happened.
    Unavailable,
    /// A fault in Floodwall.
    #[serde(other)]
    Internal,
}

/// A failed call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[error("{detail}")]
pub struct Problem {
    /// What the caller can do about it.
    pub kind: ProblemKind,
    /// The cause and the way out, for a person.
    pub detail: String,
    /// The input at fault, if one is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub field: Option<String>,
    /// When another try may succeed, if that is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retry_after: Option<Duration>,
}

impl Problem {
    /// A problem that no one field causes.
    pub fn new(kind: ProblemKind, detail: impl Into<String>) -> Self {
        Self { kind, detail: detail.into(), field: None, retry_after: None }
    }

    /// Bad input in `field`. The detail reads "field: reason".
    pub fn invalid(field: impl Into<String>, reason: impl std::fmt::Display) -> Self {
        let field = field.into();
        Self::new(ProblemKind::Invalid, format!("{field}: {reason}")).in_field(field)
    }

    /// Names the input at fault.
    pub fn in_field(self, field: impl Into<String>) -> Self {
        Self { field: Some(field.into()), ..self }
    }

    /// Says when to try again.
    pub fn retry_after(self, wait: Duration) -> Self {
        Self { retry_after: Some(wait), ..self }
    }
}
