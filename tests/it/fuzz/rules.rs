//! Rules, ours and Sentinel's.

use std::time::Duration;

use floodwall_bridges::sentinel::{Dialect, RuleFile, export, import};
use floodwall_guard::{Call, Clock, Guard, Load, Outcome, Rule, Sensor};
use floodwall_harness::{fuzz, fuzz_text};
use serde_json::json;

const OURS: [&str; 9] = [
    r#"{"kind": "rate", "resource": "r", "limit": 100, "per": "1s", "burst": 200, "warm_up": "10s", "cold_factor": 3}"#,
    r#"{"kind": "rate", "resource": "r", "limit": 5, "per": "60s", "algorithm": "leaky_bucket", "max_wait": "500ms"}"#,
    r#"{"kind": "rate", "resource": "r", "limit": 5, "per": "2s", "algorithm": "sliding_window", "per_key": true,
        "key_limits": {"k": 500, "bot": 0}, "max_keys": 10, "low_priority_share": 0.5}"#,
    r#"{"kind": "rate", "resource": "r", "limit": 9, "per": "1d", "algorithm": "fixed_window", "per_caller": true,
        "except_callers": ["shop"], "scope": "fleet"}"#,
    r#"{"kind": "concurrency", "resource": "r", "limit": 2, "queue": 5, "max_wait": "1s", "caller": "web"}"#,
    r#"{"kind": "breaker", "resource": "r", "error_ratio": 0.5, "slow_ratio": 0.9, "slow_after": "1s", "min_calls": 2,
        "error_count": 3, "consecutive_failures": 4, "window": "10s", "open_for": "5s", "probes": 2}"#,
    r#"{"kind": "timeout", "resource": "r", "after": "250ms", "shadow": false}"#,
    r#"{"kind": "access", "resource": "r", "deny": ["crawler1"], "allow_anonymous": true}"#,
    r#"{"kind": "overload", "cpu": 0.8, "memory": 0.9, "cool_down": "1s"}"#,
];

const SENTINELS: [&str; 13] = [
    r#"[{"resource": "r", "limitApp": "x,y", "strategy": 1}]"#,
    r#"[{"resource": "r", "count": 20, "grade": 1, "limitApp": "x", "controlBehavior": 3, "warmUpPeriodSec": 2,
        "maxQueueingTimeMs": 40}, {"resource": "r", "count": "4.5", "limitApp": "other", "strategy": 1, "refResource": "b"}]"#,
    r#"{"data": [{"app": "a", "rule": {"resource": "r", "count": 50, "clusterMode": true, /* shared */
        "clusterConfig": {"flowId": 2, "thresholdType": 1, "windowIntervalMs": 1000, "sampleCount": 10}}}]}"#,
    r#"[{"resource": "r", "grade": 0, "count": 30, "timeWindow": 9, "statIntervalMs": 2500, "minRequestAmount": 5,
        "slowRatioThreshold": 0.6}, {"resource": "r", "grade": 2, "count": 7, "timeWindow": 1}]"#,
    r#"[{"qps": 7.5, "maxThread": 3, "avgRt": 10, "highestCpuUsage": 0.6}]"#,
    r#"[{"resource": "r", "paramIdx": 0, "count": 5, "durationInSec": 3, "burstCount": 2, "controlBehavior": 0,
        "maxQueueingTimeMs": 30, "paramFlowItemList": [{"object": "7", "classType": "int", "count": 1}]}]"#,
    r#"[{"resource": "r", "count": 5, "interval": 1, "intervalUnit": 1, "burst": 3, "paramItem": {"parseStrategy": 0}}]"#,
    r#"[{"resource": "r", "count": 5, "intervalSec": 2, "controlBehavior": 2, "maxQueueingTimeoutMs": 9,
        "paramItem": {"pattern": "k", "matchStrategy": 0}}]"#,
    r#"[{"resource": "r", "threshold": 60, "statIntervalInMs": 2000, "tokenCalculateStrategy": 1, "controlBehavior": 1,
        "maxQueueingTimeMs": 50, "warmUpPeriodSec": 5, "warmUpColdFactor": 6}]"#,
    r#"[{"resource": "r", "strategy": 0, "threshold": 0.3, "maxAllowedRtMs": 15, "retryTimeoutMs": 1500,
        "minRequestAmount": 4, "statIntervalMs": 1000, "probeNum": 3}]"#,
    r#"[{"metricType": 4, "triggerCount": 0.5, "strategy": 1}]"#,
    r#"[{"resource": "r", "metricType": 0, "threshold": 3}]"#,
    r#"[{"resource": "r", "metricType": 1, "threshold": 3, "durationInSec": 2, "burstCount": 2, "paramsMaxCapacity": 9,
        "specificItems": [{"valKind": 3, "valStr": "7.5", "threshold": 1}]}]"#,
];

/// Does all that the server and its clients do with a rule that has been accepted.
fn exercise(rule: &Rule) {
    assert_eq!(Rule::from_json(&json!(rule)).as_ref(), Ok(rule));
    assert!(rule.to_string().ends_with('.'));
    drop([Dialect::Java, Dialect::Go].map(|dialect| export(dialect, [("rule", rule)])));
    let clock = Clock::manual();
    let guard = Guard::with(clock.clone(), Sensor::from_fn(Load::default));
    guard.load([("rule", rule.clone())]);
    for (cost, pause) in [(1, 0), (1, 0), (0, 1), (u64::MAX, 0), (1, 1500), (7, 40_000_000_000), (1, 0)] {
        clock.advance(Duration::from_millis(pause));
        match guard.try_enter(Call::to("r").caller(Some("web")).key(Some("k")).cost(cost)) {
            Ok(permit) => permit.finish(Outcome::Failure),
            Err(refusal) => assert!(!refusal.to_string().is_empty()),
        }
    }
}

#[test]
fn an_accepted_rule_can_be_stored_explained_exported_and_enforced() {
    fuzz_text(3000, &OURS, |text| text.parse().inspect(exercise).is_ok());
}

#[test]
fn so_can_each_rule_that_a_sentinel_file_gives() {
    fuzz(2000, &SENTINELS, |bytes| {
        let Ok(file) = RuleFile::parse("rules.json", bytes, None) else { return false };
        let rules = import(&[file]).rules;
        rules.values().for_each(|imported| exercise(&imported.rule));
        !rules.is_empty()
    });
}
