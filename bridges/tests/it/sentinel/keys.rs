//! Param-flow, hotspot and gateway rules keep their meaning.

use super::*;

fn key(key: &str) -> Call<'_> {
    Call::to("r").key(key)
}

#[test]
fn a_key_gets_its_count_once_in_each_duration() {
    for rule in [
        json!({"resource": "r", "paramIdx": 0, "count": 5.9, "durationInSec": 60}),
        json!({"resource": "r", "metricType": 1, "threshold": 5, "durationInSec": 60}),
        json!({"resource": "r", "count": 5, "intervalSec": 60, "paramItem": {"parseStrategy": 0}}),
        json!({"resource": "r", "count": 5, "interval": 1, "intervalUnit": 1, "paramItem": {}}),
    ] {
        let service = Service::importing(rule);
        assert_eq!([service.passes(key("a")), service.passes(key("b")), service.passes("r")], [5, 5, 100]);
        assert_eq!([59_000, 1001].map(|ms| service.after(ms).passes(key("a"))), [0, 5]);
    }
}

#[test]
fn a_burst_comes_on_top_of_the_count() {
    for rule in [
        json!({"resource": "r", "paramIdx": 0, "count": 5, "burstCount": 3}),
        json!({"resource": "r", "metricType": 1, "threshold": 5, "durationInSec": 1, "burstCount": 3}),
        json!({"resource": "r", "count": 5, "burst": 3}),
    ] {
        let service = Service::importing(rule);
        assert_eq!([0, 1000].map(|ms| service.after(ms).passes(key("a"))), [8, 5]);
    }
}

#[test]
fn a_key_may_have_its_own_limit_even_where_the_rest_are_refused() {
    for rule in [
        json!({"resource": "r", "paramIdx": 0, "count": 0, "paramFlowItemList": [
            {"object": "007", "classType": "int", "count": 4},
            {"object": "TRUE", "classType": "java.lang.Boolean", "count": 2},
            {"object": "x", "classType": "long", "count": 9},
        ]}),
        json!({"resource": "r", "metricType": 1, "threshold": 0, "durationInSec": 1, "specificItems": [
            {"valKind": 0, "valStr": "007", "threshold": 4},
            {"valKind": 2, "valStr": "TRUE", "threshold": 2},
            {"valKind": 0, "valStr": "x", "threshold": 9},
        ]}),
    ] {
        let service = Service::importing(rule.clone());
        assert_eq!(["7", "true", "x"].map(|name| service.passes(key(name))), [4, 2, 0]);
        assert_noted(rule, "skipped");
    }
}

#[test]
fn in_go_a_hotspot_rule_counts_calls_in_flight_by_default() {
    let service = Service::importing(json!({"resource": "r", "paramIndex": 1, "threshold": 2}));
    assert_eq!((service.passes(key("a")), service.hold(key("a")).len()), (100, 2));
}

#[test]
fn a_gateway_pattern_limits_only_its_value() {
    let rule = |matching| {
        let item = json!({"parseStrategy": 2, "fieldName": "X-Plan", "pattern": "free", "matchStrategy": matching});
        json!({"resource": "r", "count": 3, "paramItem": item})
    };
    let service = Service::importing(rule(0));
    assert_eq!(["free", "paid"].map(|plan| service.passes(key(plan))), [3, 100]);
    assert_left_out(rule(2), Cause::Unsupported, "pattern");
}

#[test]
fn a_second_key_on_one_resource_is_not_mistaken_for_the_first() {
    let document = json!([{"resource": "r", "paramIdx": -1, "count": 1}, {"resource": "r", "paramIdx": 0, "count": 6}]);
    assert_eq!(Service::of(imported(&document)).passes(key("a")), 6);
    assert_left_out(document, Cause::Unsupported, "argument -1");
}
