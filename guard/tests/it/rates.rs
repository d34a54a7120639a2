//! The rate algorithms, in the cases that have hurt people.

use std::time::Duration;

use floodwall_guard::rate::{Demand, Limiter};
use floodwall_guard::rule::Kind;
use floodwall_guard::{Call, Clock, Priority, Reason, Rule};
use serde_json::{Value, json};

use crate::rig::{ALGORITHMS, BURSTING, Rig, ms, rule};

pub fn limiter(fields: Value) -> (Limiter, Clock) {
    let rule = Rule::from_json(&rule("rate", fields)).expect("a valid rule");
    let Kind::Rate(rate) = rule.kind() else { unreachable!() };
    let clock = Clock::manual();
    (Limiter::new(rate, clock.clone()), clock)
}

#[test]
fn a_leaky_bucket_under_double_load_holds_its_rate_whether_calls_wait_or_not() {
    for (limit, may_wait) in [1_500, 5_000, 50_000].into_iter().flat_map(|limit| [(limit, true), (limit, false)]) {
        let (limiter, clock) = limiter(json!({"limit": limit, "algorithm": "leaky_bucket"}));
        let mut started = 0;
        while clock.elapsed() < ms(10_000) {
            let grant = limiter.take(Demand { may_wait, ..Demand::of(1) });
            started += u32::from(grant.is_ok_and(|grant| clock.elapsed() + grant.wait() < ms(10_000)));
            clock.advance(Duration::from_secs(1) / (2 * limit));
        }
        assert!(started.abs_diff(10 * limit) <= limit / 50, "{started} at {limit} a second");
    }
}

#[test]
fn a_steady_load_under_the_limit_is_never_refused() {
    for algorithm in ALGORITHMS {
        let rig = Rig::new([rule("rate", json!({"limit": 200, "algorithm": algorithm}))]);
        assert_eq!(rig.offer(190, 60), 190 * 60, "{algorithm}");
    }
}

#[test]
fn five_times_the_limit_passes_the_limit() {
    for algorithm in ALGORITHMS {
        let rig = Rig::new([rule("rate", json!({"limit": 500, "algorithm": algorithm}))]);
        rig.offer(2_500, 1);
        let passed = rig.offer(2_500, 10);
        assert!((4_900..=5_010).contains(&passed), "{algorithm} passed {passed}");
    }
}

#[test]
fn only_a_fixed_window_doubles_at_its_edge() {
    for (algorithm, expected) in [("sliding_window", 100), ("fixed_window", 200)] {
        let rig = Rig::new([rule("rate", json!({"limit": 100, "algorithm": algorithm}))]);
        rig.wait(900);
        let before = rig.passes("r", 100);
        rig.wait(200);
        assert_eq!(before + rig.passes("r", 100), expected);
    }
}

#[test]
fn a_cost_above_the_limit_is_told_that_it_can_never_fit() {
    for algorithm in ALGORITHMS {
        let rig = Rig::new([rule("rate", json!({"limit": 1000, "algorithm": algorithm}))]);
        rig.wait(60_000);
        for cost in [5_000, u64::MAX] {
            let refusal = rig.refusal(Call::to("r").cost(cost));
            assert_eq!((refusal.reason(), refusal.retry_after()), (Reason::TooCostly, None));
            assert!(refusal.to_string().contains("can never fit"));
        }
        assert_eq!(rig.passes(Call::to("r").cost(1000), 2), 1);
    }
}

#[test]
fn a_limit_of_zero_refuses_everything() {
    for algorithm in ALGORITHMS {
        let rig = Rig::new([rule("rate", json!({"limit": 0, "algorithm": algorithm}))]);
        assert_eq!(rig.offer(2, 5), 0);
        assert_eq!(rig.refusal(Call::to("r").cost(0)).reason(), Reason::Limit);
    }
}

#[test]
fn a_limit_below_one_passes_a_call_now_and_then() {
    assert_eq!(Rig::new([rule("rate", json!({"limit": 0.5}))]).offer(10, 10), 5);
}

#[test]
fn the_extremes_of_each_field_count_rightly() {
    for algorithm in ALGORITHMS {
        let slow = Rig::new([rule("rate", json!({"limit": 1, "per": "366d", "algorithm": algorithm}))]);
        slow.clock.advance(Duration::from_hours(24 * 3660));
        assert_eq!(slow.passes("r", 3), 1);
        let fast = Rig::new([rule("rate", json!({"limit": 1e12, "per": "1ms", "algorithm": algorithm}))]);
        assert_eq!(fast.offer(1000, 1), 1000);
    }
}

#[test]
fn a_cold_bucket_climbs_to_its_limit_under_load_and_cools_when_idle() {
    for algorithm in ["token_bucket", "leaky_bucket"] {
        let rig = Rig::new([rule("rate", json!({"limit": 300, "algorithm": algorithm, "warm_up": "10s"}))]);
        for _ in 0..2 {
            rig.wait(20_000);
            assert!(rig.passes("r", 300) <= 100, "{algorithm} starts at a third");
            let climb: Vec<_> = (0..12).map(|_| rig.offer(2_000, 1)).collect();
            assert!(climb[..10].is_sorted() && (100..=120).contains(&climb[0]), "{algorithm}: {climb:?}");
            assert!((190..=230).contains(&climb[5]) && climb[11].abs_diff(300) <= 1, "{algorithm}: {climb:?}");
        }
    }
}

#[test]
fn a_limit_of_one_passes_calls_while_cold() {
    assert!(Rig::new([rule("rate", json!({"limit": 1, "warm_up": "10s"}))]).offer(10, 4) >= 2);
}

#[test]
fn low_priority_is_refused_first_and_high_last() {
    for algorithm in BURSTING {
        let at = |priority| Call::to("r").priority(priority);
        let rig = Rig::new([rule("rate", json!({"limit": 100, "algorithm": algorithm}))]);
        assert_eq!([Priority::Low, Priority::Normal, Priority::High].map(|it| rig.passes(at(it), 100)), [80, 20, 0]);

        let shares =
            json!({"limit": 100, "algorithm": algorithm, "low_priority_share": 0.29, "normal_priority_share": 0.9});
        let rig = Rig::new([rule("rate", shares)]);
        assert_eq!([Priority::Low, Priority::Normal, Priority::High].map(|it| rig.passes(at(it), 100)), [29, 61, 10]);
    }
}

#[test]
fn a_call_refused_by_one_rule_uses_nothing_of_another() {
    for algorithm in BURSTING {
        let rig = Rig::new([
            rule("rate", json!({"limit": 10, "algorithm": algorithm})),
            rule("rate", json!({"limit": 2, "caller": "greedy"})),
        ]);
        assert_eq!(rig.passes(Call::to("r").caller("greedy"), 100), 2);
        assert_eq!(rig.passes("r", 100), 8);
    }
}

#[test]
fn usage_restores_a_quota_in_a_new_limiter() {
    for algorithm in BURSTING {
        let fields = json!({"limit": 10, "per": "1h", "per_key": true, "algorithm": algorithm});
        let keyed = |cost| Demand { key: Some("k"), ..Demand::of(cost) };
        let (old, new) = (limiter(fields.clone()).0, limiter(fields).0);
        old.take(keyed(7)).unwrap();
        old.usage().iter().for_each(|usage| new.restore(usage));
        assert!(new.take(keyed(4)).is_err() && new.take(keyed(3)).is_ok(), "{algorithm}");
    }
}
