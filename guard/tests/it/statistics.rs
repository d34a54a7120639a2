//! What a drain reports.

use floodwall_guard::stats::{CallerCounts, Histogram, MAX_NAMES, OTHER, Stats};
use floodwall_guard::{Call, Guard, Outcome};
use serde_json::json;

use crate::rig::{Rig, ms, rule};

#[test]
fn a_second_says_who_called_what_refused_and_how_long_calls_took() {
    let rig = Rig::new([rule("rate", json!({"limit": 3, "per": "1h"}))]);
    rig.call(100, Outcome::Failure);
    rig.passes(Call::to("r").caller("shop"), 5);
    rig.passes(Call::to("r").switch("extras", true), 1);
    assert_eq!(rig.guard.drain(), [], "the second is not over");

    let stats = rig.totals();
    assert_eq!((stats.passed, stats.errors, stats.latency.sum()), (3, 1, ms(100)));
    assert_eq!(stats.refused, [("0".into(), 3), ("switch:extras".into(), 1)].into());
    assert_eq!(stats.callers, [("shop".into(), CallerCounts { passed: 2, refused: 3 })].into());
    assert_eq!(serde_json::from_value::<Stats>(json!(stats)).unwrap(), stats);
}

#[test]
fn a_hanging_call_shows_in_every_second() {
    let rig = Rig::new([]);
    rig.call(3_500, Outcome::Success);
    rig.wait(5_000);
    let seconds: Vec<_> = rig.guard.drain().iter().map(|it| (it.time, it.stats.passed, it.stats.in_flight)).collect();
    assert_eq!(seconds, [(0, 1, 1), (1, 0, 1), (2, 0, 1), (3, 0, 0)]);
}

#[test]
fn an_open_breaker_is_reported_once_a_second_even_with_no_calls() {
    let rig = Rig::new([
        rule("breaker", json!({"force": "open"})),
        rule("breaker", json!({"resource": "b", "error_count": 1})),
    ]);
    assert_eq!(rig.guard.drain(), []);
    for _ in 0..2 {
        let breakers = rig.totals().breakers;
        assert_eq!((breakers.len(), breakers["0"].open), (1, 1));
        assert_eq!(rig.guard.drain(), []);
    }
}

#[test]
fn a_flood_of_resource_names_is_bounded_and_a_new_rule_still_applies() {
    let rig = Rig::new([]);
    assert_eq!((0..100_000).map(|name| rig.passes(&*format!("/item/{name}"), 1)).sum::<usize>(), 100_000);
    rig.load([rule("rate", json!({"limit": 2}))]);
    assert_eq!(rig.passes("r", 9), 2);
    rig.wait(1000);
    let seconds = rig.guard.drain();
    assert_eq!(seconds.len(), 2_000 + 2);
    assert_eq!(seconds.iter().find(|second| second.resource == OTHER).unwrap().stats.passed, 98_000);

    rig.wait(10_000);
    rig.passes("newcomer", 1);
    rig.wait(1000);
    assert_eq!(rig.guard.drain()[0].resource, "newcomer");
}

#[test]
fn a_flood_of_callers_is_bounded_and_still_adds_up() {
    let rig = Rig::new([]);
    (0..5_000).for_each(|name| drop(rig.guard.try_enter(Call::to("r").caller(&*name.to_string()))));
    let callers = rig.totals().callers;
    assert!(callers.len() <= MAX_NAMES + 1);
    assert_eq!(callers.values().map(|counts| counts.passed).sum::<u64>(), 5_000);
}

#[test]
fn undrained_statistics_keep_only_the_last_minute() {
    let rig = Rig::new([]);
    rig.offer(1, 600);
    assert_eq!(rig.guard.drain().iter().map(|second| second.time).collect::<Vec<_>>(), (540..600).collect::<Vec<_>>());
}

#[test]
fn a_nonsensical_histogram_from_a_peer_does_no_harm() {
    let mut histogram = Histogram::from_buckets([(u32::MAX, u64::MAX), (0, u64::MAX)], std::time::Duration::MAX);
    histogram.merge(&histogram.clone());
    assert_eq!((histogram.buckets().count(), histogram.count()), (2, u64::MAX));
    assert!(histogram.suggested_timeout().is_some());
    assert_eq!(Histogram::default().quantile(0.5), None);
}

#[test]
fn real_seconds_carry_unix_time() {
    let unix = || std::time::UNIX_EPOCH.elapsed().unwrap().as_secs();
    let (guard, before) = (Guard::new(), unix());
    drop(guard.try_enter("r"));
    let second = loop {
        std::thread::sleep(ms(20));
        if let Some(second) = guard.drain().pop() {
            break second;
        }
        assert!(unix() < before + 30, "nothing was drained");
    };
    assert!((before - 1..=unix()).contains(&second.time));
}
