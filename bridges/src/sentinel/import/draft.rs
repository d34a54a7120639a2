//! One of our rules in the making, and the shapes of limit that several of Sentinel's kinds share.

use floodwall_guard::Rule;
use serde_json::{Map, Value};

use super::Cause;
use crate::sentinel::file::{BadField, Entry};

pub const SECOND_MS: u64 = 1000;

/// Why a rule becomes none of ours.
pub struct Omission {
    pub cause: Cause,
    pub reason: String,
}

impl Omission {
    pub fn unsupported(reason: impl Into<String>) -> Self {
        Self { cause: Cause::Unsupported, reason: reason.into() }
    }

    pub fn invalid(reason: impl Into<String>) -> Self {
        Self { cause: Cause::Invalid, reason: reason.into() }
    }

    pub fn no_effect(reason: impl Into<String>) -> Self {
        Self { cause: Cause::NoEffect, reason: reason.into() }
    }
}

impl From<BadField> for Omission {
    fn from(BadField(reason): BadField) -> Self {
        Self::invalid(reason)
    }
}

pub struct Draft {
    fields: Map<String, Value>,
    notes: Vec<String>,
}

impl Draft {
    pub fn new(kind: &str) -> Self {
        Self { fields: Map::new(), notes: Vec::new() }.with("kind", kind)
    }

    pub fn in_flight(limit: f64) -> Self {
        Self::new("concurrency").with("limit", limit.floor())
    }

    pub fn rate(algorithm: &str, limit: f64, per_ms: u64) -> Self {
        Self::new("rate").with("algorithm", algorithm).with("limit", limit).with_span("per", per_ms)
    }

    /// Sentinel's usual limit: a count over a window of a few buckets.
    pub fn window(limit: f64, per_ms: u64) -> Self {
        Self::rate("sliding_window", limit.floor(), per_ms).note_if(
            limit >= 1.0,
            "Sentinel's window moves a bucket at a time and so can pass more around its edges; this one never does",
        )
    }

    pub fn paced(limit: f64, per_ms: u64, max_wait_ms: u64) -> Self {
        Self::rate("leaky_bucket", limit, per_ms).with_span("max_wait", max_wait_ms)
    }

    pub fn with(mut self, field: &str, value: impl Into<Value>) -> Self {
        self.fields.insert(field.to_owned(), value.into());
        self
    }

    pub fn with_span(self, field: &str, ms: u64) -> Self {
        let units = [(86_400_000, "d"), (3_600_000, "h"), (60_000, "m"), (SECOND_MS, "s")];
        let whole = units.into_iter().find(|(length, _)| ms > 0 && ms.is_multiple_of(*length));
        let (length, unit) = whole.unwrap_or((1, "ms"));
        self.with(field, format!("{}{unit}", ms / length))
    }

    pub fn note(mut self, note: impl Into<String>) -> Self {
        self.notes.push(note.into());
        self
    }

    pub fn note_if(self, applies: bool, note: impl Into<String>) -> Self {
        if applies { self.note(note) } else { self }
    }

    /// Says why a limit refuses everything, where its author may not have meant that.
    pub fn note_if_closed(self, entry: &Entry, field: &str) -> Self {
        let closed = self.fields.get("limit").and_then(Value::as_f64) == Some(0.0);
        match entry.amount(field) {
            Ok(None) => self.note(format!("`{field}` is missing, so it refuses every call, as in Sentinel")),
            Ok(Some(count)) if closed && count > 0.0 => {
                self.note(format!("a `{field}` below 1 refuses every call, as in Sentinel"))
            }
            _ => self,
        }
    }

    pub fn finish(self) -> Result<(Rule, Vec<String>), Omission> {
        match Rule::from_json(&self.fields.into()) {
            Ok(rule) => Ok((rule, self.notes)),
            Err(invalid) => Err(Omission::unsupported(format!("a rule here cannot say this ({invalid})"))),
        }
    }
}
