//! Flow, isolation, system and authority rules keep their meaning.

use super::*;

#[test]
fn a_flow_rule_is_a_window_and_not_a_bucket() {
    for rule in [json!({"resource": "r", "count": 10.9}), json!({"resource": "r", "threshold": 10.9})] {
        let service = Service::importing(rule);
        assert_eq!([0, 499, 501].map(|ms| service.after(ms).passes("r")), [10, 0, 10]);
    }
}

#[test]
fn a_count_that_is_missing_or_below_one_refuses_everything_and_says_so() {
    for (rule, note) in [
        (json!({"resource": "r", "count": 0.5}), "below 1"),
        (json!({"resource": "r", "grade": 1, "cuont": 5}), "`count` is missing"),
        (json!({"resource": "r", "grade": 1, "cuont": 5}), "no such field: `cuont`"),
        (json!({"resource": "r", "threshold": 0.5, "controlBehavior": 1}), "below 1"),
    ] {
        assert_eq!(Service::importing(rule.clone()).after(60_000).passes("r"), 0);
        assert_noted(rule, note);
    }
}

#[test]
fn calls_in_flight_are_limited_whatever_the_behaviour() {
    let java = json!({"resource": "r", "grade": 0, "count": 3.5, "controlBehavior": 2, "maxQueueingTimeMs": 0});
    for rule in [java, json!({"resource": "r", "metricType": 0, "threshold": 3})] {
        let service = Service::importing(rule);
        assert_eq!((service.passes("r"), service.hold("r").len()), (100, 3));
    }
}

#[test]
fn other_counts_each_caller_that_no_valid_rule_names() {
    let service = Service::importing(json!([
        {"resource": "r", "limitApp": "other", "count": 2},
        {"resource": "r", "limitApp": "vip", "count": 7},
        {"resource": "elsewhere", "limitApp": "a", "count": 9},
    ]));
    let passes = [Some("vip"), Some("a"), Some("b"), None].map(|caller| service.passes(Call::to("r").caller(caller)));
    assert_eq!(passes, [7, 2, 2, 100]);

    let with_invalid =
        json!([{"resource": "r", "limitApp": "other", "count": 2}, {"resource": "r", "limitApp": "a", "count": -1}]);
    assert_eq!(Service::of(imported(with_invalid)).passes(Call::to("r").caller("a")), 2);
}

#[test]
fn a_related_rule_yields_to_the_other_resource() {
    for rule in [
        json!({"resource": "read", "count": 5, "strategy": 1, "refResource": "write"}),
        json!({"resource": "read", "threshold": 5, "relationStrategy": 1, "refResource": "write"}),
    ] {
        let service = Service::importing(rule);
        assert_eq!(["read", "write", "read"].map(|resource| service.passes(resource)), [100, 100, 0]);
        assert_eq!(service.after(1000).passes("read"), 100);
    }
    assert_eq!(
        Service::importing(json!({"resource": "r", "count": 5, "strategy": 1, "refResource": "r"})).passes("r"),
        5
    );
}

#[test]
fn a_chain_rule_sees_only_its_entry() {
    let service = Service::importing(json!({"resource": "db", "count": 4, "strategy": 2, "refResource": "search"}));
    assert_eq!(["pay", "search"].map(|entry| service.passes(Call::to("db").via(entry))), [100, 4]);
}

#[test]
fn pacing_spaces_calls_with_each_dialects_number_and_default_wait() {
    for (rule, max_wait) in [
        (json!({"resource": "r", "count": 10, "controlBehavior": 2}), "500ms"),
        (json!({"resource": "r", "threshold": 10, "controlBehavior": 1}), "0ms"),
        (json!({"resource": "r", "threshold": 20, "statIntervalInMs": 2000, "controlBehavior": 1}), "0ms"),
        (json!({"resource": "r", "count": 10, "controlBehavior": 2, "strategy": 1, "refResource": "x"}), "500ms"),
    ] {
        assert_eq!(converted(rule.clone())["max_wait"], max_wait);
        let service = Service::importing(rule);
        assert_eq!([5000, 50, 50].map(|ms| service.after(ms).passes("r")), [1, 0, 1]);
    }
    let slow = Service::importing(json!({"resource": "r", "count": 0.5, "controlBehavior": 2}));
    assert_eq!([0, 1000, 1000].map(|ms| slow.after(ms).passes("r")), [1, 0, 1]);
}

#[test]
fn warm_up_climbs_from_the_cold_rate_to_the_count() {
    for (rule, cold) in [
        (json!({"resource": "r", "count": 60, "controlBehavior": 1, "warmUpPeriodSec": 5}), 20),
        (
            json!({"resource": "r", "threshold": 60, "tokenCalculateStrategy": 1, "warmUpPeriodSec": 5, "warmUpColdFactor": 6}),
            10,
        ),
    ] {
        let service = Service::importing(rule);
        assert!((cold - 1..=cold).contains(&service.passes("r")));
        let seconds: Vec<usize> = (0..8).map(|_| (0..10).map(|_| service.after(100).passes("r")).sum()).collect();
        assert!(seconds[1] < 45 && (59..=61).contains(&seconds[7]), "{seconds:?}");
    }
}

#[test]
fn a_long_interval_in_go_is_a_fixed_window() {
    let service = Service::importing(json!({"resource": "r", "threshold": 5, "statIntervalInMs": 60_000}));
    assert_eq!([59_000, 999, 1].map(|ms| service.after(ms).passes("r")), [5, 0, 5]);
}

#[test]
fn only_a_global_cluster_threshold_is_fleet_wide() {
    let rule = |mode, config| json!({"resource": "r", "count": 50, "limitApp": "a", "clusterMode": mode, "clusterConfig": config});
    let global = converted(rule(true, json!({"flowId": 1, "thresholdType": 1, "windowIntervalMs": 2000})));
    let expected = json!({"kind": "rate", "resource": "r", "limit": 100, "per": "2s", "algorithm": "sliding_window", "scope": "fleet"});
    assert_eq!(global, expected);

    let averaged = converted(rule(true, json!({"flowId": 1})));
    assert_eq!((&averaged["limit"], averaged.get("scope")), (&json!(50), None));
    assert_noted(rule(true, json!({"flowId": 1})), "each connected client");

    let off = converted(rule(false, json!({"thresholdType": 1})));
    assert_eq!((&off["caller"], off.get("scope")), (&json!("a"), None));
    assert_left_out(rule(true, json!({"thresholdType": 1})), Cause::Invalid, "flowId");
}

#[test]
fn system_rules_guard_all_inbound_calls_together_and_the_smallest_wins() {
    let java = json!([{"qps": 30, "avgRt": -1, "maxThread": -1}, {"qps": 8.5}]);
    for (document, passes) in [(java, 8), (json!({"metricType": 3, "triggerCount": 8.5}), 9)] {
        let service = Service::importing(document);
        assert_eq!(
            [service.passes("a"), service.passes("b"), service.passes(Call::to("c").outbound())],
            [passes, 0, 100]
        );
    }
    assert_eq!(Service::importing(json!({"maxThread": 4})).hold("a").len(), 5);
    assert_eq!(Service::importing(json!({"metricType": 2, "triggerCount": 4})).hold("a").len(), 4);
    for rule in [json!({"highestCpuUsage": 0.7}), json!({"metricType": 4, "triggerCount": 0.7, "strategy": 1})] {
        assert_eq!(converted(rule), json!({"kind": "overload", "cpu": 0.7, "memory": 1, "cool_down": "1s"}));
    }
}

#[test]
fn the_rest_of_a_system_rule_is_kept_when_one_threshold_is_not() {
    let import = imported(json!({"qps": 10, "avgRt": 200}));
    assert_eq!((import.rules.len(), import.left_out.len(), import.is_complete()), (1, 1, false));
}

#[test]
fn authority_passes_anonymous_calls_trims_nothing_and_keeps_the_first_rule() {
    let document = json!([
        {"resource": "allow", "limitApp": "a, b"},
        {"resource": "allow", "limitApp": "a", "strategy": 1},
        {"resource": "deny", "limitApp": "a, b", "strategy": 1},
    ]);
    let service = Service::importing(document.clone());
    let passes =
        |resource| [Some("a"), Some("b"), None].map(|caller| service.passes(Call::to(resource).caller(caller)));
    assert_eq!([passes("allow"), passes("deny")], [[100, 0, 100], [0, 100, 100]]);
    assert_noted(document.clone(), "\" b\"");
    assert_left_out(document, Cause::NoEffect, "first");
}

#[test]
fn what_cannot_be_said_is_named_with_its_reason() {
    use Cause::*;
    for (rule, cause, naming) in [
        (json!({"resource": "/a/.*", "regex": true, "count": 1}), Unsupported, "pattern"),
        (json!({"resource": "*", "count": 1}), Unsupported, "every inbound call"),
        (json!({"resource": "r ", "count": 1}), Unsupported, "space"),
        (json!({"resource": "r", "count": 1e300}), Unsupported, "limit"),
        (
            json!({"resource": "r", "count": 1, "limitApp": "other", "strategy": 1, "refResource": "x"}),
            Unsupported,
            "spare",
        ),
        (json!({"resource": "r", "tokenCalculateStrategy": 2}), Unsupported, "memory"),
        (json!({"highestSystemLoad": 4}), Unsupported, "highestSystemLoad"),
        (json!({"metricType": 1, "triggerCount": 4}), Unsupported, "response time"),
        (json!({"highestCpuUsage": 80}), Invalid, "80"),
        (json!({"resorce": "r", "count": 1}), Invalid, "resorce"),
        (json!({"resource": "r", "count": "ten"}), Invalid, "\"ten\""),
        (json!({"resource": "r", "count": "NaN"}), Invalid, "NaN"),
        (json!({"resource": "r", "count": 1, "strategy": 2}), Invalid, "refResource"),
        (
            json!({"resource": "r", "count": 1, "controlBehavior": 2, "maxQueueingTimeMs": 0}),
            Invalid,
            "maxQueueingTimeMs",
        ),
        (json!({"resource": "r", "metricType": 0, "threshold": 0}), Invalid, "threshold"),
        (json!({"qps": -1}), NoEffect, "no threshold"),
    ] {
        assert_left_out(rule, cause, naming);
    }
}
