//! Breaker rules.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::fields::{Fields, ensure};
use super::values::{DAY, MILLISECOND, amount_or, check_count, check_ratio, check_span, span_or};
use super::{Amount, InvalidRule, Span};

/// Stops calls to a resource once any of its thresholds is reached.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema), schema(as = BreakerRule))]
#[non_exhaustive]
pub struct Breaker {
    /// Opens when this share of the window's calls failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error_ratio: Option<Amount>,
    /// Opens when this many of the window's calls failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error_count: Option<Amount>,
    /// Opens when this many calls in a row failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub consecutive_failures: Option<Amount>,
    /// Opens when this share of the window's calls was slow.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slow_ratio: Option<Amount>,
    /// A call that takes longer than this is slow.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slow_after: Option<Span>,
    /// The window is judged only with this many calls in it: by default 20 for a ratio, and 1 for `error_count`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_calls: Option<Amount>,
    /// How far back calls count; 10s by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub window: Option<Span>,
    /// How long it refuses before it tries a probe; 10s by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub open_for: Option<Span>,
    /// Good probes in a row that close it; 1 by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub probes: Option<Amount>,
    /// Holds it open or closed, whatever calls do.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub force: Option<Force>,
}

/// An operator's override of a breaker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum Force {
    /// Refuse every call.
    Open,
    /// Pass every call.
    Closed,
}

impl Breaker {
    /// The calls that a window needs before a ratio is judged.
    pub fn min_calls(&self) -> u64 {
        amount_or(self.min_calls, 20.0) as u64
    }

    /// How far back calls count.
    pub fn window(&self) -> Duration {
        span_or(&self.window, Duration::from_secs(10))
    }

    /// How long it stays open.
    pub fn open_for(&self) -> Duration {
        span_or(&self.open_for, Duration::from_secs(10))
    }

    /// The good probes that close it.
    pub fn probes(&self) -> u64 {
        amount_or(self.probes, 1.0) as u64
    }

    /// Whether failures can open it, rather than only slowness.
    pub(crate) fn counts_errors(&self) -> bool {
        self.error_ratio.or(self.error_count).or(self.consecutive_failures).is_some()
    }

    pub(super) fn read(fields: &mut Fields) -> Self {
        Self {
            error_ratio: fields.optional("error_ratio"),
            error_count: fields.optional("error_count"),
            consecutive_failures: fields.optional("consecutive_failures"),
            slow_ratio: fields.optional("slow_ratio"),
            slow_after: fields.optional("slow_after"),
            min_calls: fields.optional("min_calls"),
            window: fields.optional("window"),
            open_for: fields.optional("open_for"),
            probes: fields.optional("probes"),
            force: fields.optional("force"),
        }
    }

    pub(super) fn validate(&self) -> Result<(), InvalidRule> {
        check_ratio("error_ratio", self.error_ratio)?;
        check_ratio("slow_ratio", self.slow_ratio)?;
        check_count("error_count", self.error_count, 1.0..=1e9)?;
        check_count("consecutive_failures", self.consecutive_failures, 1.0..=1e9)?;
        check_count("min_calls", self.min_calls, 0.0..=1e9)?;
        check_count("probes", self.probes, 1.0..=10_000.0)?;
        check_span("slow_after", self.slow_after.as_ref(), Duration::ZERO..=DAY)?;
        check_span("window", self.window.as_ref(), MILLISECOND..=DAY)?;
        check_span("open_for", self.open_for.as_ref(), MILLISECOND..=DAY)?;
        ensure(self.slow_ratio.is_none() || self.slow_after.is_some(), "slow_after", "is required with `slow_ratio`")?;
        ensure(self.slow_after.is_none() || self.slow_ratio.is_some(), "slow_ratio", "is required with `slow_after`")?;
        ensure(
            self.counts_errors() || self.slow_ratio.is_some() || self.force.is_some(),
            "error_ratio",
            "a breaker needs one of error_ratio, error_count, consecutive_failures, slow_ratio and force",
        )
    }
}
