//! Timeout, access and overload rules.

use std::time::Duration;

use serde::Serialize;

use super::fields::{Fields, ensure};
use super::values::{DAY, HOUR, MILLISECOND, amount_or, check_names, check_ratio, check_span, span_or};
use super::{Amount, InvalidRule, Span};

/// Gives up on a call that takes too long.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema), schema(as = TimeoutRule))]
#[non_exhaustive]
pub struct Timeout {
    /// How long a call may take, once it has been let in.
    pub after: Span,
}

impl Timeout {
    pub(super) fn read(fields: &mut Fields) -> Self {
        Self { after: fields.required("after") }
    }

    pub(super) fn validate(&self) -> Result<(), InvalidRule> {
        check_span("after", Some(&self.after), MILLISECOND..=DAY)
    }
}

/// A list of callers to allow or to deny.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema), schema(as = AccessRule))]
#[non_exhaustive]
pub struct Access {
    /// Only these callers pass.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allow: Option<Vec<String>>,
    /// These callers are refused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deny: Option<Vec<String>>,
    /// Whether a call that names no caller passes: by default it passes `deny`, but not `allow`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allow_anonymous: Option<bool>,
}

impl Access {
    /// Whether a call that names no caller passes.
    pub fn allows_anonymous(&self) -> bool {
        self.allow_anonymous.unwrap_or(self.allow.is_none())
    }

    /// The callers listed, in either list.
    pub(crate) fn listed(&self) -> &[String] {
        self.allow.as_deref().or(self.deny.as_deref()).unwrap_or_default()
    }

    pub(super) fn read(fields: &mut Fields) -> Self {
        Self {
            allow: fields.optional("allow"),
            deny: fields.optional("deny"),
            allow_anonymous: fields.optional("allow_anonymous"),
        }
    }

    pub(super) fn validate(&self) -> Result<(), InvalidRule> {
        ensure(self.allow.is_some() || self.deny.is_some(), "allow", "an access rule needs `allow` or `deny`")?;
        ensure(self.allow.is_none() || self.deny.is_none(), "deny", "cannot be combined with `allow`")?;
        check_names(if self.allow.is_some() { "allow" } else { "deny" }, self.listed())
    }
}

/// Sheds the inbound calls that the process has no capacity for.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema), schema(as = OverloadRule))]
#[non_exhaustive]
pub struct Overload {
    /// Sheds above this share of the CPU quota: 0.8 by default, and 1 for never.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu: Option<Amount>,
    /// Sheds above this share of the memory limit: 0.8 by default, and 1 for never.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory: Option<Amount>,
    /// How long it keeps on after both are back down; 1s by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cool_down: Option<Span>,
}

impl Overload {
    /// The CPU threshold.
    pub fn cpu(&self) -> f64 {
        amount_or(self.cpu, 0.8)
    }

    /// The memory threshold.
    pub fn memory(&self) -> f64 {
        amount_or(self.memory, 0.8)
    }

    /// How long shedding outlasts its cause.
    pub fn cool_down(&self) -> Duration {
        span_or(&self.cool_down, Duration::from_secs(1))
    }

    pub(super) fn read(fields: &mut Fields) -> Self {
        Self { cpu: fields.optional("cpu"), memory: fields.optional("memory"), cool_down: fields.optional("cool_down") }
    }

    pub(super) fn validate(&self) -> Result<(), InvalidRule> {
        check_ratio("cpu", self.cpu)?;
        check_ratio("memory", self.memory)?;
        check_span("cool_down", self.cool_down.as_ref(), Duration::ZERO..=HOUR)
    }
}
