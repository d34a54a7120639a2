//! Our rules to Sentinel's.

mod authority;
mod breaker;
mod callers;
mod go;
mod java;
mod limit;
mod system;

use std::collections::BTreeMap;
use std::time::Duration;

use floodwall_guard::Rule;
use floodwall_guard::rule::{Force, Kind, WHOLE_PROCESS};
use limit::Limit;
use serde::Serialize;
use serde_json::Value;

use super::{Dialect, Format};

/// Some rules as one dialect's documents.
#[derive(Debug, PartialEq, Serialize)]
pub struct Export {
    /// The rules of each of the dialect's documents, empty ones too: only an empty one clears a client's rules.
    pub documents: BTreeMap<Format, Vec<Value>>,
    /// The rules that are in no document, and why.
    pub left_out: Vec<Remark>,
    /// How the others behave differently in Sentinel.
    pub notes: Vec<Remark>,
}

/// Something to know about one rule.
#[derive(Debug, PartialEq, Eq, Serialize)]
pub struct Remark {
    /// Its name.
    pub rule: String,
    /// For a person.
    pub text: String,
}

/// Why Sentinel cannot express a rule.
type Obstacle = &'static str;

/// What one of our rules becomes.
struct Converted {
    format: Format,
    rules: Vec<Value>,
    notes: Vec<&'static str>,
}

/// Converts named rules. The result does not depend on their order.
pub fn export<'a>(dialect: Dialect, rules: impl IntoIterator<Item = (&'a str, &'a Rule)>) -> Export {
    let formats = Format::ALL.into_iter().filter(|format| format.dialect() == dialect);
    let documents = formats.map(|format| (format, Vec::new())).collect();
    let mut export = Export { documents, left_out: Vec::new(), notes: Vec::new() };
    let (mut lists, mut flows) = (authority::Lists::default(), callers::Flows::default());
    for (name, rule) in BTreeMap::from_iter(rules) {
        let remark = |text: &str| Remark { rule: name.to_owned(), text: text.to_owned() };
        match convert(dialect, name, rule) {
            Err(obstacle) => export.left_out.push(remark(obstacle)),
            Ok(Converted { format, rules, notes }) => {
                export.notes.extend(notes.into_iter().map(remark));
                match (format, rule.kind()) {
                    (_, Kind::Access(access)) => lists.add(rule.resource(), access),
                    (Format::JavaFlow, _) => flows.add(rule, rules),
                    _ => export.documents.entry(format).or_default().extend(rules),
                }
            }
        }
    }
    if dialect == Dialect::Java {
        export.documents.extend([(Format::JavaAuthority, lists.finish()), (Format::JavaFlow, flows.finish())]);
    }
    export
}

fn convert(dialect: Dialect, name: &str, rule: &Rule) -> Result<Converted, Obstacle> {
    require(!rule.is_shadow(), "Sentinel has no shadow rules, and would enforce it")?;
    let limit = match rule.kind() {
        Kind::Timeout(_) => return Err("Sentinel has no timeouts"),
        Kind::Access(access) => return authority::check(dialect, rule, access),
        Kind::Overload(overload) => return system::overload(dialect, overload),
        Kind::Breaker(breaker) if breaker.force != Some(Force::Open) => {
            return breaker::convert(dialect, rule, breaker);
        }
        Kind::Breaker(_) => Limit::closed(rule),
        Kind::Rate(rate) => Limit::of_rate(rule, rate),
        Kind::Concurrency(concurrency) => Limit::of_concurrency(rule, concurrency),
    };
    let mut converted = match dialect {
        _ if rule.resource() == WHOLE_PROCESS => system::limit(dialect, &limit),
        Dialect::Java => java::convert(name, &limit),
        Dialect::Go => go::convert(&limit),
    }?;
    converted.notes.extend(limit.notes);
    Ok(converted)
}

impl Converted {
    fn new(format: Format, rules: impl IntoIterator<Item = Value>) -> Self {
        Self { format, rules: rules.into_iter().collect(), notes: Vec::new() }
    }

    fn note_if(mut self, applies: bool, note: &'static str) -> Self {
        self.notes.extend(applies.then_some(note));
        self
    }
}

fn require(holds: bool, otherwise: Obstacle) -> Result<(), Obstacle> {
    holds.then_some(()).ok_or(otherwise)
}

/// A number for a field that Sentinel holds in 32 bits. One that did not fit would cost a client the whole document.
fn int(number: f64) -> Result<i32, Obstacle> {
    require(number <= f64::from(i32::MAX), "one of its numbers is too large for Sentinel")?;
    Ok(number as i32)
}

fn millis(duration: Duration) -> Result<i32, Obstacle> {
    require(duration.subsec_nanos().is_multiple_of(1_000_000), "Sentinel keeps time in whole milliseconds")?;
    int(duration.as_millis() as f64)
}

/// Rounded up to whole seconds.
fn seconds(duration: Duration) -> u64 {
    duration.as_secs() + u64::from(duration.subsec_nanos() > 0)
}
