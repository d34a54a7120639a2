//! A reload changes what the rule says, and forgets nothing.

use floodwall_guard::{BreakerState, Call, Outcome};
use serde_json::json;

use crate::rig::{ALGORITHMS, BURSTING, Rig, rule};

#[test]
fn a_limit_holds_through_reloads() {
    for algorithm in ALGORITHMS {
        for per_key in [false, true] {
            let rules = |edit| {
                let share = 1.0 / f64::from(edit);
                [rule(
                    "rate",
                    json!({"limit": 1, "per": "1h", "algorithm": algorithm, "per_key": per_key, "low_priority_share": share}),
                )]
            };
            let rig = Rig::new([]);
            let passed = [1, 1, 2, 3, 3].map(|edit| {
                rig.load(rules(edit));
                rig.passes(Call::to("r").key("k"), 9)
            });
            assert_eq!(passed, [1, 0, 0, 0, 0], "{algorithm}");
        }
    }
}

#[test]
fn what_was_used_stays_used_under_a_new_limit_or_algorithm() {
    for (before, after) in BURSTING.into_iter().flat_map(|before| BURSTING.map(|after| (before, after))) {
        let quota = |limit, algorithm| [rule("rate", json!({"limit": limit, "per": "1h", "algorithm": algorithm}))];
        let rig = Rig::new(quota(10, before));
        assert_eq!(rig.passes("r", 7), 7);
        rig.load(quota(0, before));
        rig.load(quota(20, after));
        assert_eq!(rig.passes("r", 99), 13, "{before} to {after}");
    }
}

#[test]
fn each_field_of_a_rate_takes_effect_within_a_second() {
    let base = json!({"limit": 10});
    for (field, value, expected) in [
        ("limit", json!(3), 3),
        ("limit", json!(0), 0),
        ("per", json!("2s"), 5),
        ("burst", json!(4), 4),
        ("algorithm", json!("leaky_bucket"), 1),
        ("warm_up", json!("1h"), 3),
        ("resource", json!("other"), 50),
        ("caller", json!("other"), 50),
        ("via", json!("other"), 50),
        ("related", json!("other"), 50),
        ("per_key", json!(true), 50),
        ("per_caller", json!(true), 50),
        ("normal_priority_share", json!(0.5), 5),
        ("shadow", json!(true), 50),
    ] {
        let rig = Rig::new([rule("rate", base.clone())]);
        assert_eq!(rig.passes("r", 50), 10);
        let mut edited = base.clone();
        edited[field] = value;
        rig.load([rule("rate", edited)]);
        rig.wait(1000);
        assert_eq!(rig.passes("r", 50), expected, "{field}");
    }
}

#[test]
fn a_shorter_period_frees_a_spent_quota() {
    for algorithm in BURSTING {
        let rig = Rig::new([rule("rate", json!({"limit": 5, "per": "1d", "algorithm": algorithm}))]);
        rig.passes("r", 5);
        rig.load([rule("rate", json!({"limit": 5, "algorithm": algorithm}))]);
        rig.wait(1000);
        assert_eq!(rig.passes("r", 9), 5, "{algorithm}");
    }
}

#[test]
fn a_warm_bucket_stays_warm() {
    let rig = Rig::new([rule("rate", json!({"limit": 100, "warm_up": "5s"}))]);
    rig.offer(500, 7);
    rig.load([rule("rate", json!({"limit": 101, "warm_up": "5s"}))]);
    assert!(rig.offer(500, 1) >= 100);
}

#[test]
fn calls_in_flight_still_count_after_an_edit() {
    let pool = |limit| [rule("concurrency", json!({"limit": limit, "per_key": true}))];
    let (rig, call) = (Rig::new(pool(3)), Call::to("r").key("k"));
    let mut held: Vec<_> = (0..3).flat_map(|_| rig.guard.try_enter(call)).collect();
    rig.load(pool(2));
    held.pop();
    assert_eq!(rig.passes(call, 1), 0);
    held.pop();
    assert_eq!(rig.passes(call, 1), 1);
}

#[test]
fn a_breaker_keeps_its_failures_and_stays_open_under_its_new_timing() {
    let breaker = |errors, open_for| [rule("breaker", json!({"error_count": errors, "open_for": open_for}))];
    let rig = Rig::new(breaker(9, "1h"));
    rig.call(0, Outcome::Failure);
    rig.load(breaker(2, "1h"));
    rig.call(0, Outcome::Failure);
    rig.load(breaker(2, "1s"));
    assert_eq!(rig.guard.breaker_state("0"), Some(BreakerState::Open));
    rig.wait(1000);
    assert_eq!(rig.passes("r", 5), 5);
}

#[test]
fn guards_on_one_thread_keep_to_their_own_rules() {
    let [closed, open] = [0, 9].map(|limit| Rig::new([rule("rate", json!({"limit": limit}))]));
    let _held = open.guard.try_enter("r").unwrap();
    assert_eq!([&closed, &open, &closed].map(|rig| rig.passes("r", 1)), [0, 1, 0]);
}

#[test]
fn a_removed_rule_stops_applying_and_its_calls_still_settle() {
    let rig = Rig::new([rule("concurrency", json!({"limit": 1}))]);
    let held = rig.guard.try_enter("r").unwrap();
    rig.load([]);
    assert_eq!(rig.passes("r", 2), 2);
    drop(held);
    let totals = rig.totals();
    assert_eq!((totals.passed, totals.latency.count(), totals.in_flight), (3, 3, 0));
}
