//! Rules and switches, from an operator's write to the SDK's calls.

use floodwall_client::traffic::{Call, CallExt, Failure, Outcome, Priority, Reason};
use floodwall_guard::{Guard, Rule};
use floodwall_harness::{Backing, eventually, on_both_stores};
use futures_util::FutureExt;
use serde_json::{Value, json};

use super::{guarded, publish};
use crate::start;

on_both_stores!(a_pushed_bucket_breaker_and_switch_are_enforced, each_field_changed_alone_is_followed);

async fn a_pushed_bucket_breaker_and_switch_are_enforced(backing: Backing) {
    let mut servers = [start(&backing).await];
    let (client, guard) = guarded(&servers).await;
    let switch = client.switch("extras").await.unwrap();
    let why = async |resource, works: bool| {
        let work = async { if works { Ok("ran".to_owned()) } else { Err(()) } };
        let fallback = |failure| match failure {
            Failure::Refused(refusal) => format!("{} {}", refusal.reason().name(), refusal.rule()),
            Failure::Error(()) => "error".to_owned(),
        };
        guard.run(Call::to(resource).unless(&switch), work, fallback).await
    };

    publish(&servers, "two", json!({"kind": "rate", "resource": "a", "limit": 2, "per": "1h"})).await;
    assert_eq!([why("a", true).await, why("a", true).await, why("a", true).await], ["ran", "ran", "limit two"]);
    publish(&servers, "fuse", json!({"kind": "breaker", "resource": "b", "consecutive_failures": 2, "open_for": "1h"}))
        .await;
    assert_eq!(
        [why("b", false).await, why("b", false).await, why("b", true).await],
        ["error", "error", "breaker fuse"]
    );
    assert_eq!(why("a", true).await, "limit two", "a reload refills nothing");

    servers[0].admin.delete("/rules/two").await.ok();
    eventually("the deleted rule is gone", async || why("a", true).await == "ran").await;
    servers[0].admin.put("/switches/extras", json!({"degraded": true})).await.ok();
    eventually("the switch is followed", async || why("a", true).await == "switch extras").await;
    servers[0].process.kill();
    assert_eq!(guard.try_enter("b").unwrap_err().reason(), Reason::Breaker);
}

/// What a guard says to a variety of calls. Those that pass then fail, or else stay in flight.
fn behaviour(guard: &Guard, resource: &str, fail: bool) -> Vec<String> {
    let minutes = |time: Option<std::time::Duration>| time.map(|time| (time.as_secs_f64() / 60.0).round());
    let (mut seen, mut in_flight, mut waiting) = (Vec::new(), Vec::new(), Vec::new());
    for turn in 0..24 {
        let call =
            Call::to(resource).caller([Some("a"), Some("b"), None][turn % 3]).key(["k", "l", "k", "m"][turn % 4]);
        let call = call.priority([Priority::Low, Priority::Normal][turn / 6 % 2]);
        let mut entering = Box::pin(guard.enter(if turn % 4 == 0 { call.via("page") } else { call }));
        seen.push(match (&mut entering).now_or_never() {
            Some(Ok(permit)) => {
                let time_left = minutes(permit.time_left());
                match fail {
                    true => permit.finish(if turn % 3 == 0 { Outcome::Success } else { Outcome::Failure }),
                    false => in_flight.push(permit),
                }
                format!("passed {time_left:?}")
            }
            Some(Err(refusal)) => format!("{:?} {:?}", refusal.reason(), minutes(refusal.retry_after())),
            None => {
                waiting.push(entering);
                "waits".into()
            }
        });
    }
    seen
}

async fn each_field_changed_alone_is_followed(backing: Backing) {
    let rate = json!({"kind": "rate", "limit": 6, "per": "1h"});
    let with = |rule: &Value, field: &str, value: Value| {
        let mut rule = rule.clone();
        rule[field] = value;
        rule
    };
    let (keyed, by_caller) = (with(&rate, "per_key", json!(true)), with(&rate, "per_caller", json!(true)));
    let (leaky, warming) = (with(&rate, "algorithm", json!("leaky_bucket")), with(&rate, "warm_up", json!("1d")));
    let bulkhead = json!({"kind": "concurrency", "limit": 6});
    let breaker = json!({"kind": "breaker", "error_ratio": 0.5, "min_calls": 12, "window": "1h", "open_for": "1h"});
    let counting = json!({"kind": "breaker", "error_count": 10, "window": "1h", "open_for": "1h"});
    let (timeout, access) = (json!({"kind": "timeout", "after": "10m"}), json!({"kind": "access", "allow": ["a"]}));
    let cases = [
        (&rate, "resource", json!("elsewhere")),
        (&rate, "limit", json!(3)),
        (&rate, "per", json!("2h")),
        (&rate, "algorithm", json!("sliding_window")),
        (&rate, "burst", json!(2)),
        (&rate, "warm_up", json!("1d")),
        (&rate, "per_key", json!(true)),
        (&rate, "per_caller", json!(true)),
        (&rate, "caller", json!("a")),
        (&rate, "via", json!("page")),
        (&rate, "related", json!("elsewhere")),
        (&rate, "shadow", json!(true)),
        (&rate, "low_priority_share", json!(0.2)),
        (&rate, "normal_priority_share", json!(0.5)),
        (&warming, "cold_factor", json!(6)),
        (&leaky, "max_wait", json!("25m")),
        (&keyed, "key_limits", json!({"k": 1})),
        (&keyed, "max_keys", json!(1)),
        (&by_caller, "except_callers", json!(["a"])),
        (&bulkhead, "limit", json!(2)),
        (&bulkhead, "queue", json!(2)),
        (&breaker, "error_ratio", json!(0.9)),
        (&breaker, "min_calls", json!(4)),
        (&counting, "error_count", json!(3)),
        (&counting, "consecutive_failures", json!(2)),
        (&breaker, "open_for", json!("5m")),
        (&breaker, "force", json!("open")),
        (&timeout, "after", json!("20m")),
        (&access, "allow", json!(["b"])),
        (&access, "allow_anonymous", json!(true)),
    ];
    let servers = [start(&backing).await];
    let (_client, guard) = guarded(&servers).await;
    for (number, (rule, field, value)) in cases.into_iter().enumerate() {
        let resource = number.to_string();
        let before = with(rule, "resource", json!(resource));
        let after = with(&before, field, value);
        publish(&servers, &resource, before.clone()).await;
        publish(&servers, &resource, after.clone()).await;
        let fail = rule["kind"] == "breaker";
        let [before, after] = [before, after].map(|rule| {
            let alone = Guard::new();
            alone.load([("rule", Rule::from_json(&rule).unwrap())]);
            behaviour(&alone, &resource, fail)
        });
        assert_ne!(before, after, "these calls do not show {field}");
        assert_eq!(behaviour(&guard, &resource, fail), after, "{field}");
    }
}
