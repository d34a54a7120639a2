//! Reading, printing and describing rules.

use floodwall_guard::Rule;
use serde_json::{Value, json};

fn examples() -> Vec<(Value, &'static str)> {
    vec![
        (
            json!({"kind": "rate", "resource": "checkout", "limit": 100, "per": "1s", "algorithm": "token_bucket", "scope": "fleet"}),
            "Allow 100 calls a second to checkout across the fleet, and refuse the rest.",
        ),
        (
            json!({"kind": "rate", "resource": "a", "limit": 0.5, "per": "90s", "burst": 3, "warm_up": "10s", "cold_factor": 4,
                "per_key": true, "key_limits": {"vip": 9}, "max_keys": 10, "shadow": false}),
            "Allow 0.5 calls every 1m 30s to a for each key (except 9 for vip), in bursts of up to 3, \
             warming up from 25% of that over 10s, and refuse the rest.",
        ),
        (
            json!({"kind": "rate", "resource": "*", "limit": 1, "algorithm": "leaky_bucket", "max_wait": "2s",
                "per_caller": true, "except_callers": ["a", "b"], "low_priority_share": 0.5, "normal_priority_share": 0.9}),
            "Allow 1 call a second to the whole process from each caller (except a and b), evenly spaced with a wait of \
             up to 2s, and refuse the rest; low-priority calls stop at 50%; normal-priority calls stop at 90%.",
        ),
        (
            json!({"kind": "rate", "resource": "a", "limit": 0, "caller": "b", "via": "c", "shadow": true}),
            "Refuse every call to a from b through c (shadow: only counted, nothing is refused).",
        ),
        (
            json!({"kind": "concurrency", "resource": "db", "limit": 20, "queue": 5, "max_wait": "1s"}),
            "Allow 20 calls at once to db, let 5 more wait up to 1s, and refuse the rest.",
        ),
        (
            json!({"kind": "concurrency", "resource": "reads", "limit": 2, "related": "writes"}),
            "Refuse calls to reads while writes is at 2 calls at once.",
        ),
        (
            json!({"kind": "breaker", "resource": "pay", "error_ratio": 0.5, "min_calls": 20, "window": "10s", "open_for": "10s"}),
            "Stop calls to pay for 10s when 50% of at least 20 calls in 10s fail, and resume after 1 good probe.",
        ),
        (
            json!({"kind": "breaker", "resource": "pay", "error_count": 3, "consecutive_failures": 2, "slow_ratio": 1,
                "slow_after": "1s", "probes": 2, "force": "open"}),
            "Refuse every call to pay: the breaker is forced open.",
        ),
        (json!({"kind": "timeout", "resource": "pay", "after": "1000ms"}), "Give up on calls to pay after 1s."),
        (
            json!({"kind": "access", "resource": "refunds", "deny": ["crawler"]}),
            "Refuse calls to refunds from crawler.",
        ),
        (
            json!({"kind": "access", "resource": "refunds", "allow": ["结账"], "allow_anonymous": true}),
            "Allow calls to refunds only from unnamed callers and 结账.",
        ),
        (
            json!({"kind": "overload", "cpu": 0.8, "memory": 0.9, "cool_down": "1s"}),
            "Shed the calls that the process has no capacity for while CPU is above 80% or memory above 90%, and for 1s after.",
        ),
    ]
}

#[test]
fn a_rule_prints_as_it_was_written_and_says_what_it_does() {
    for (json, sentence) in examples() {
        let rule = Rule::from_json(&json).unwrap();
        assert_eq!(serde_json::to_value(&rule).unwrap(), json);
        assert_eq!(rule.to_string(), sentence);
    }
}

#[test]
fn an_unknown_field_stops_a_writer_but_not_a_client() {
    for (mut json, _) in examples() {
        let rule = Rule::from_json(&json).unwrap();
        json["novel"] = json!([1]);
        assert_eq!(Rule::from_json(&json).unwrap_err().field, "novel");
        assert_eq!(serde_json::from_value::<Rule>(json).unwrap(), rule);
    }
}

#[test]
fn a_value_of_the_wrong_type_or_range_is_blamed_on_its_field() {
    for (json, _) in examples() {
        for field in json.as_object().unwrap().keys() {
            for bad in [json!(-1), json!(1e300), json!(""), json!([[]]), json!("9999999years ")] {
                let mut json = json.clone();
                json[field] = bad;
                assert_eq!(&Rule::from_json_lenient(&json).unwrap_err().field, field, "{json}");
            }
        }
    }
}

#[test]
fn a_rule_that_would_not_do_what_it_says_is_refused() {
    for (kind, fields, field) in [
        ("rate", json!({}), "limit"),
        ("rate", json!({"limt": 1}), "limt"),
        ("rate", json!({"limit": 1, "resource": null}), "resource"),
        ("rate", json!({"limit": 1, "per": "0s"}), "per"),
        ("rate", json!({"limit": 1, "per": "1M"}), "per"),
        ("rate", json!({"limit": 1, "per": 1}), "per"),
        ("rate", json!({"limit": 1e-12}), "limit"),
        ("rate", json!({"limit": 1, "burst": 0}), "burst"),
        ("rate", json!({"limit": 0.5, "algorithm": "fixed_window"}), "limit"),
        ("rate", json!({"limit": 1, "algorithm": "fixed_window", "burst": 2}), "burst"),
        ("rate", json!({"limit": 1, "max_wait": "1s"}), "max_wait"),
        ("rate", json!({"limit": 1, "key_limits": {"a": 1}}), "key_limits"),
        ("rate", json!({"limit": 1, "per_key": true, "key_limits": {"a": -1}}), "key_limits.a"),
        ("rate", json!({"limit": 1, "related": "r"}), "related"),
        ("concurrency", json!({"limit": 1.5}), "limit"),
        ("concurrency", json!({"limit": 1, "max_wait": "1s"}), "max_wait"),
        ("breaker", json!({}), "error_ratio"),
        ("breaker", json!({"error_ratio": 50}), "error_ratio"),
        ("breaker", json!({"slow_ratio": 0.5}), "slow_after"),
        ("breaker", json!({"error_count": 1, "scope": "fleet"}), "scope"),
        ("access", json!({"allow": [], "deny": []}), "deny"),
        ("overload", json!({}), "resource"),
        ("limit", json!({}), "kind"),
    ] {
        let mut json = json!({"kind": kind, "resource": "r"});
        json.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        assert_eq!(Rule::from_json(&json).unwrap_err().field, field, "{json}");
    }
}

#[test]
fn every_example_in_the_manual_is_a_valid_rule() {
    let pieces = include_str!("../../../docs/rules.md").split(['`', '\n']);
    let rules: Vec<_> = pieces.filter(|piece| piece.starts_with("{\"kind\"")).map(str::parse::<Rule>).collect();
    assert!(rules.len() >= 10 && rules.iter().all(Result::is_ok), "{rules:?}");
}
