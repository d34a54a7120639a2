//! A guard on a manual clock.

use std::time::Duration;

use floodwall_guard::stats::Stats;
use floodwall_guard::{Call, Clock, Guard, Load, Outcome, Refusal, Rule, Sensor};
use proptest::test_runner::{Config, RngSeed};
use serde_json::Value;

pub struct Rig {
    pub guard: Guard,
    pub clock: Clock,
}

impl Rig {
    pub fn new(rules: impl IntoIterator<Item = Value>) -> Self {
        Self::sensing(Sensor::from_fn(Load::default), rules)
    }

    pub fn sensing(sensor: Sensor, rules: impl IntoIterator<Item = Value>) -> Self {
        let clock = Clock::manual();
        let rig = Self { guard: Guard::with(clock.clone(), sensor), clock };
        rig.load(rules);
        rig
    }

    /// Names the rules `0`, `1` and so on.
    pub fn load(&self, rules: impl IntoIterator<Item = Value>) {
        let parse = |json| Rule::from_json(&json).expect("a valid rule");
        self.guard.load((0..).map(|index: u32| index.to_string()).zip(rules.into_iter().map(parse)));
    }

    pub fn wait(&self, millis: u64) {
        self.clock.advance(ms(millis));
    }

    /// How many of `calls` made at one instant pass.
    pub fn passes<'a>(&self, call: impl Into<Call<'a>>, calls: usize) -> usize {
        let call = call.into();
        (0..calls).filter(|_| self.guard.try_enter(call).is_ok()).count()
    }

    /// How many calls pass when `each_second` are evenly offered for `seconds`.
    pub fn offer(&self, each_second: u32, seconds: u32) -> usize {
        let one = |_| {
            let passed = self.passes("r", 1);
            self.clock.advance(Duration::from_secs(1) / each_second);
            passed
        };
        (0..each_second * seconds).map(one).sum()
    }

    pub fn refusal<'a>(&self, call: impl Into<Call<'a>>) -> Refusal {
        self.guard.try_enter(call).expect_err("a refusal")
    }

    /// Makes one call to `r`, which must pass.
    pub fn call(&self, millis: u64, outcome: Outcome) {
        let permit = self.guard.try_enter("r").expect("a permit");
        self.wait(millis);
        permit.finish(outcome);
    }

    /// Lets the second end, and sums all that is drained.
    pub fn totals(&self) -> Stats {
        self.wait(1000);
        let mut total = Stats::default();
        self.guard.drain().iter().for_each(|second| total.merge(&second.stats));
        total
    }
}

/// A rule of this kind on the resource `r`, unless `fields` names another.
pub fn rule(kind: &str, mut fields: Value) -> Value {
    fields["kind"] = kind.into();
    if fields["resource"].is_null() {
        fields["resource"] = "r".into();
    }
    fields
}

pub fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub fn seeded() -> Config {
    Config { cases: 96, rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..Config::default() }
}

pub const ALGORITHMS: [&str; 4] = ["token_bucket", "leaky_bucket", "fixed_window", "sliding_window"];
/// Those that let a whole period's calls through at once.
pub const BURSTING: [&str; 3] = ["token_bucket", "fixed_window", "sliding_window"];
