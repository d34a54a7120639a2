//! Why a call did not give its result.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

/// The kind of thing that stopped a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reason {
    /// A rate limit is used up.
    Limit,
    /// The call costs more than a rate limit ever holds.
    TooCostly,
    /// A concurrency limit is full, or the wait in its queue ran out.
    Bulkhead,
    /// A breaker is open.
    Breaker,
    /// The call was made, and took too long.
    Timeout,
    /// The caller is not allowed.
    Access,
    /// The process is overloaded.
    Overload,
    /// A switch is degraded.
    Switch,
}

impl Reason {
    /// Its name in replies and metric labels.
    pub fn name(self) -> &'static str {
        match self {
            Self::Limit => "limit",
            Self::TooCostly => "too_costly",
            Self::Bulkhead => "bulkhead",
            Self::Breaker => "breaker",
            Self::Timeout => "timeout",
            Self::Access => "access",
            Self::Overload => "overload",
            Self::Switch => "switch",
        }
    }
}

/// A call that the guard stopped: why, by which rule, and when to try again.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct Refusal {
    pub(crate) reason: Reason,
    pub(crate) rule: Arc<str>,
    pub(crate) retry_after: Option<Duration>,
}

impl Refusal {
    /// What kind of thing stopped the call.
    pub fn reason(&self) -> Reason {
        self.reason
    }

    /// The name of the rule, or of the switch.
    pub fn rule(&self) -> &str {
        &self.rule
    }

    /// When the same call may pass. None means that waiting will not help.
    pub fn retry_after(&self) -> Option<Duration> {
        self.retry_after
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rule = &self.rule;
        match self.reason {
            Reason::Limit => write!(f, "rate limit {rule:?} is used up"),
            Reason::TooCostly => write!(f, "the call's cost can never fit in rate limit {rule:?}"),
            Reason::Bulkhead => write!(f, "concurrency limit {rule:?} is full"),
            Reason::Breaker => write!(f, "breaker {rule:?} is open"),
            Reason::Timeout => write!(f, "the call ran past timeout {rule:?}"),
            Reason::Access => write!(f, "access rule {rule:?} does not allow this caller"),
            Reason::Overload => write!(f, "overload rule {rule:?} is shedding load"),
            Reason::Switch => write!(f, "switch {rule:?} is degraded"),
        }?;
        let Some(wait) = self.retry_after.filter(|wait| !wait.is_zero()) else { return Ok(()) };
        let wait = Duration::from_millis(wait.as_nanos().div_ceil(1_000_000) as u64);
        write!(f, "; retry in {}", humantime::format_duration(wait))
    }
}

/// What a fallback is told.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure<E> {
    /// The guard stopped the call, or gave up on it.
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// The call ran and failed.
    #[error(transparent)]
    Error(E),
}
