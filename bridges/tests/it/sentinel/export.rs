//! Our rules as Sentinel's documents.

use floodwall_bridges::sentinel::{Dialect, Export, Format, export};

use super::*;

fn exported(dialect: Dialect, rule: &Value) -> Export {
    export(dialect, [("mine", &Rule::from_json(rule).unwrap())])
}

#[test]
fn a_breaker_becomes_one_rule_for_each_threshold_in_each_dialects_terms() {
    let rule = json!({"kind": "breaker", "resource": "r", "error_ratio": 0.5, "error_count": 3});
    let degrade = |grade, count: f64, min_calls| json!({"resource": "r", "grade": grade, "count": count, "minRequestAmount": min_calls, "statIntervalMs": 10_000, "timeWindow": 10});
    let java = exported(Dialect::Java, &rule).documents;
    assert_eq!(java[&Format::JavaDegrade], [degrade(1, 0.499_999_999, 20), degrade(2, 2.0, 1)]);
    let go = &exported(Dialect::Go, &rule).documents[&Format::GoBreaker];
    assert_eq!(json!([go[0]["threshold"], go[1]["threshold"], go[0]["retryTimeoutMs"]]), json!([0.5, 3.0, 10_000]));
}

#[test]
fn every_document_is_there_even_when_empty() {
    let documents = json!(export(Dialect::Go, []).documents);
    let empty = json!({"go/flow": [], "go/circuit-breaker": [], "go/system": [], "go/isolation": [], "go/hotspot": []});
    assert_eq!(documents, empty);
    assert_eq!(export(Dialect::Java, []).documents.len(), 6);
}

#[test]
fn a_key_that_may_be_a_number_is_listed_under_each_type() {
    let rule = json!({"kind": "rate", "resource": "r", "limit": 1, "per_key": true, "key_limits": {"7": 2, "07": 3}});
    let documents = exported(Dialect::Java, &rule).documents;
    let items = documents[&Format::JavaParamFlow][0]["paramFlowItemList"].as_array().unwrap();
    let listed: Vec<_> = items.iter().map(|item| [&item["object"], &item["classType"]]).collect();
    assert_eq!(
        json!(listed),
        json!([["07", "java.lang.String"], ["7", "java.lang.String"], ["7", "int"], ["7", "long"]])
    );
}

#[test]
fn what_sentinel_cannot_express_is_listed_and_in_no_document() {
    use Dialect::*;
    for (dialect, mut rule, naming) in [
        (Java, json!({"kind": "timeout", "after": "1s"}), "timeouts"),
        (Java, json!({"kind": "rate", "limit": 1, "shadow": true}), "shadow"),
        (Java, json!({"kind": "rate", "limit": 5, "per": "1m", "caller": "a"}), "by the second"),
        (Java, json!({"kind": "rate", "limit": 5, "per": "100ms"}), "whole number"),
        (Java, json!({"kind": "rate", "limit": 0.5}), "no call"),
        (Java, json!({"kind": "rate", "limit": 1e12, "per_key": true}), "too large"),
        (Java, json!({"kind": "rate", "limit": 5, "caller": "other"}), "keyword"),
        (Java, json!({"kind": "rate", "limit": 5, "caller": "a", "scope": "fleet"}), "token server"),
        (Java, json!({"kind": "breaker", "consecutive_failures": 3}), "in a row"),
        (Java, json!({"kind": "access", "deny": ["a,b"]}), "comma"),
        (Go, json!({"kind": "access", "deny": ["a"]}), "callers"),
        (Go, json!({"kind": "rate", "limit": 5, "scope": "fleet"}), "fleet"),
    ] {
        rule["resource"] = "r".into();
        let Export { documents, left_out, .. } = exported(dialect, &rule);
        assert!(matches!(&left_out[..], [only] if only.rule == "mine" && only.text.contains(naming)), "{left_out:?}");
        assert!(documents.values().all(Vec::is_empty));
    }
}

#[test]
fn what_behaves_differently_in_sentinel_says_how() {
    for (mut rule, naming) in [
        (json!({"kind": "rate", "limit": 5}), "no burst"),
        (json!({"kind": "rate", "limit": 5, "per": "1m"}), "gateway"),
        (json!({"kind": "rate", "limit": 5, "scope": "fleet"}), "token server"),
        (json!({"kind": "concurrency", "limit": 5, "queue": 5}), "no queue"),
        (json!({"kind": "access", "allow": ["a"]}), "no caller"),
        (json!({"kind": "breaker", "error_count": 1, "open_for": "1500ms"}), "whole second"),
    ] {
        rule["resource"] = "r".into();
        let notes = exported(Dialect::Java, &rule).notes;
        assert!(notes.iter().any(|note| note.text.contains(naming)), "{notes:?}");
    }
}
