//! Seeded properties of going there and back.

use std::collections::BTreeSet;

use fastrand::Rng;
use floodwall_bridges::sentinel::{Dialect, Export, Format, export};
use floodwall_guard::Outcome;

use super::*;

/// An object with one of the choices for each field.
fn pick(choices: &Value, rng: &mut Rng) -> Value {
    let fields = choices.as_object().unwrap().iter();
    let picked = fields.map(|(field, values)| (field.clone(), rng.choice(values.as_array().unwrap()).unwrap().clone()));
    Value::Object(picked.filter(|(_, value)| !value.is_null()).collect())
}

fn read_back(export: &Export) -> Import {
    let parse =
        |(format, rules): (&Format, _)| RuleFile::parse("view", json!(rules).to_string().as_bytes(), Some(*format));
    let back = import(&export.documents.iter().map(parse).collect::<Result<Vec<_>, _>>().unwrap());
    assert_eq!(back.left_out, [], "{export:?}");
    back
}

/// Which of a seeded run of calls pass.
fn verdicts(service: &Service, seed: u64) -> Vec<bool> {
    let (mut rng, mut held) = (Rng::with_seed(seed), Vec::new());
    let call = |_| {
        service.after(rng.choice([0, 0, 0, 10, 200]).unwrap());
        if !held.is_empty() && rng.u8(..3) > 0 {
            let outcome = rng.choice([Outcome::Success, Outcome::Failure]).unwrap();
            Permit::finish(held.swap_remove(rng.usize(..held.len())), outcome);
        }
        let caller = rng.choice([None, Some("x"), Some("y"), Some("z")]).unwrap();
        let call = Call::to(rng.choice(["a", "b"]).unwrap()).caller(caller).key(rng.choice(["7", "k"]));
        service.guard.try_enter(if rng.bool() { call.via("b") } else { call }).map(|permit| held.push(permit)).is_ok()
    };
    (0..200).map(call).collect()
}

fn sentinel_choices(format: Format) -> Value {
    let cluster = json!([{"flowId": 1}, {"flowId": 2, "thresholdType": 1}]);
    let mut choices = match format {
        Format::JavaAuthority => json!({"limitApp": ["x", "x,y", "x, y", " x"], "strategy": [null, 1]}),
        Format::JavaFlow => json!({
            "count": [0, 3, 4.5, 20], "grade": [null, 0, 1], "limitApp": [null, "default", "other", "x", "y"],
            "strategy": [null, 0, 1, 2], "refResource": ["b"], "controlBehavior": [null, 0, 1, 2, 3, 9],
            "warmUpPeriodSec": [null, 2], "maxQueueingTimeMs": [null, 40], "clusterMode": [null, null, false, true],
            "clusterConfig": cluster,
        }),
        Format::JavaDegrade => json!({
            "grade": [null, 1, 2], "count": [0, 0.29, 0.5, 1, 30], "timeWindow": [1, 90], "statIntervalMs": [null, 2500],
            "minRequestAmount": [null, 1], "slowRatioThreshold": [null, 0, 0.6],
        }),
        Format::JavaSystem => json!({"qps": [-1, 0, 7.5], "maxThread": [null, 0, 3], "highestCpuUsage": [-1, 0.6]}),
        Format::JavaParamFlow => json!({
            "paramIdx": [0, 2], "grade": [null, 0], "count": [0, 2, 5.5], "durationInSec": [null, 3], "burstCount": [null, 2],
            "controlBehavior": [null, 2], "maxQueueingTimeMs": [null, 30], "clusterMode": [null, null, true],
            "clusterConfig": cluster, "paramFlowItemList": [null, [{"object": "7", "classType": "int", "count": 1}]],
        }),
        Format::JavaGateway => json!({
            "grade": [null, 0], "count": [0, 4], "intervalSec": [null, 2], "burst": [null, 3], "controlBehavior": [null, 2],
            "paramItem": [null, {}, {"pattern": "k"}],
        }),
        Format::GoFlow => json!({
            "threshold": [0, 4, 6.5], "statIntervalInMs": [null, 200, 2000, 60_000], "tokenCalculateStrategy": [0, 1],
            "controlBehavior": [0, 1], "relationStrategy": [0, 1], "refResource": ["b"], "maxQueueingTimeMs": [null, 50],
            "warmUpPeriodSec": [3], "warmUpColdFactor": [null, 2],
        }),
        Format::GoBreaker => json!({
            "strategy": [0, 1, 2], "threshold": [0.3, 1, 4], "maxAllowedRtMs": [null, 15], "retryTimeoutMs": [10, 1500],
            "minRequestAmount": [null, 4], "statIntervalMs": [1000, 2500], "probeNum": [null, 3],
        }),
        Format::GoSystem => json!({"metricType": [2, 3, 4], "triggerCount": [0, 0.5, 6], "strategy": [-1, 1]}),
        Format::GoIsolation => json!({"threshold": [1, 3]}),
        Format::GoHotspot => json!({
            "metricType": [0, 1], "threshold": [0, 3], "durationInSec": [1, 2], "burstCount": [null, 2],
            "controlBehavior": [0, 1], "specificItems": [null, [{"valKind": 0, "valStr": "7", "threshold": 1}]],
        }),
    };
    choices["resource"] = json!(["a", "b"]);
    choices
}

#[test]
fn importing_and_then_exporting_keeps_the_meaning() {
    for format in Format::ALL {
        let (choices, mut refusing) = (sentinel_choices(format), 0);
        for seed in 0..100 {
            let mut rng = Rng::with_seed(seed);
            let document = Value::from_iter((0..rng.usize(1..4)).map(|_| pick(&choices, &mut rng))).to_string();
            let first = import(&[RuleFile::parse("rules", document.as_bytes(), Some(format)).unwrap()]);
            let view = export(format.dialect(), first.rules.iter().map(|(name, it)| (name.as_str(), &it.rule)));
            assert_eq!(view.left_out, [], "{document}");
            let second = read_back(&view);
            // All limits of 0 are alike, so they come back in one form, and may bring rules that only name callers.
            let lost = first.rules.iter().filter(|(name, _)| !second.rules.contains_key(*name));
            let lost: Vec<_> = lost.map(|(_, it)| json!(it.rule)).filter(|rule| rule["limit"] != 0).collect();
            assert!(
                lost.iter().all(|rule| rule["except_callers"].is_array() || is_respelt(rule)),
                "{document}: {lost:?}"
            );

            let expected = verdicts(&Service::of(first), seed);
            assert!(verdicts(&Service::of(second), seed) == expected, "{document}\n{view:?}");
            refusing += usize::from(expected.contains(&true) && expected.contains(&false));
        }
        assert!(refusing >= 10, "only {refusing} runs of {format} had both verdicts");
    }
}

/// Java's flow rules pace by the second, so 4 calls in 2 seconds come back as 2 in 1.
fn is_respelt(rule: &Value) -> bool {
    rule["algorithm"] == "leaky_bucket" && rule["per"] != "1s"
}

#[test]
fn rules_that_export_without_a_note_refuse_the_same_calls_in_sentinels_terms() {
    let kinds = [
        json!({"kind": ["rate"], "resource": ["a", "*"], "limit": [0, 2, 5], "algorithm": ["sliding_window", "leaky_bucket"],
               "caller": [null, null, "x"], "via": [null, null, "b"], "related": [null, null, "b"]}),
        json!({"kind": ["rate"], "resource": ["a"], "limit": [1, 3], "algorithm": ["sliding_window"], "per_caller": [true],
               "except_callers": [null, ["x"], ["y", "z"]]}),
        json!({"kind": ["concurrency"], "resource": ["a", "*"], "limit": [0, 1, 3], "caller": [null, "y"]}),
        json!({"kind": ["access"], "resource": ["a"], "allow": [[], ["x", "y"], ["y", "z"]], "allow_anonymous": [null, true]}),
        json!({"kind": ["access"], "resource": ["a"], "deny": [[], ["x"], ["y"]]}),
        json!({"kind": ["breaker"], "resource": ["b"], "force": ["open", "closed"]}),
    ];
    let mut kinds_seen = BTreeSet::new();
    for (seed, dialect) in (0..400).zip([Dialect::Java, Dialect::Java, Dialect::Go].into_iter().cycle()) {
        let mut rng = Rng::with_seed(seed);
        let mut rule = |_| Rule::from_json(&pick(rng.choice(&kinds).unwrap(), &mut rng)).ok();
        let is_exact = |rule: &Rule| matches!(export(dialect, [("", rule)]), Export { left_out, notes, .. } if left_out.is_empty() && notes.is_empty());
        let rules: Vec<_> =
            (0..4).filter_map(&mut rule).filter(is_exact).enumerate().map(|(n, rule)| (n.to_string(), rule)).collect();
        kinds_seen.extend(rules.iter().map(|(_, rule)| rule.kind().name()));

        let view = export(dialect, rules.iter().map(|(name, rule)| (name.as_str(), rule)));
        assert_eq!(view, export(dialect, rules.iter().rev().map(|(name, rule)| (name.as_str(), rule))));
        let same = verdicts(&Service::of(read_back(&view)), seed) == verdicts(&Service::with(rules.clone()), seed);
        assert!(same, "{}\n{}", json!(rules), json!(view));
    }
    assert_eq!(kinds_seen.len(), 4);
}
