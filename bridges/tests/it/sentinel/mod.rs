mod breakers;
mod export;
mod files;
mod keys;
mod limits;
mod round_trip;

use std::time::Duration;

use floodwall_bridges::sentinel::{Cause, Import, RuleFile, import};
use floodwall_guard::{Call, Clock, Guard, Load, Permit, Rule, Sensor};
use serde_json::{Value, json};

fn file(name: &str, text: impl ToString) -> RuleFile {
    RuleFile::parse(name, text.to_string().as_bytes(), None).unwrap()
}

fn imported(document: impl ToString) -> Import {
    import(&[file("rules.json", document)])
}

/// The one rule that `rule` becomes.
fn converted(rule: Value) -> Value {
    let import = imported(rule);
    assert_eq!((import.rules.len(), &import.left_out[..]), (1, &[][..]));
    json!(import.rules.values().next().unwrap().rule)
}

#[track_caller]
fn assert_left_out(document: Value, cause: Cause, naming: &str) {
    let left_out = imported(&document).left_out;
    assert!(matches!(&left_out[..], [only] if only.cause == cause && only.reason.contains(naming)), "{left_out:?}");
}

#[track_caller]
fn assert_noted(document: Value, naming: &str) {
    let notes: Vec<_> = imported(document).rules.into_values().flat_map(|rule| rule.notes).collect();
    assert!(notes.iter().any(|note| note.contains(naming)), "{notes:?}");
}

/// The real guard, on a clock that the test moves.
struct Service {
    guard: Guard,
    clock: Clock,
}

impl Service {
    fn with(rules: impl IntoIterator<Item = (String, Rule)>) -> Self {
        let clock = Clock::manual();
        let guard = Guard::with(clock.clone(), Sensor::from_fn(Load::default));
        guard.load(rules);
        Self { guard, clock }
    }

    fn of(import: Import) -> Self {
        Self::with(import.rules.into_iter().map(|(name, imported)| (name, imported.rule)))
    }

    fn importing(document: Value) -> Self {
        let import = imported(document);
        assert!(import.is_complete(), "{:?}", import.left_out);
        Self::of(import)
    }

    fn after(&self, ms: u64) -> &Self {
        self.clock.advance(Duration::from_millis(ms));
        self
    }

    /// How many of 100 calls in a row pass.
    fn passes<'a>(&self, call: impl Into<Call<'a>> + Copy) -> usize {
        (0..100).filter(|_| self.guard.try_enter(call).is_ok()).count()
    }

    /// As many of 100 calls as get in at once.
    fn hold<'a>(&self, call: impl Into<Call<'a>> + Copy) -> Vec<Permit> {
        (0..100).filter_map(|_| self.guard.try_enter(call).ok()).collect()
    }
}
