//! Breakers, and above all their way back to closed.

use floodwall_guard::BreakerState::{Closed, HalfOpen, Open};
use floodwall_guard::Outcome::{Failure, Ignored, Success};
use floodwall_guard::{Call, Reason};
use serde_json::{Value, json};

use crate::rig::{Rig, ms, rule};

fn touchy() -> Value {
    rule("breaker", json!({"consecutive_failures": 1}))
}

fn half_open(rules: impl IntoIterator<Item = Value>) -> Rig {
    let rig = Rig::new(rules);
    rig.call(0, Failure);
    rig.wait(10_000);
    assert_eq!(rig.guard.breaker_state("0"), Some(HalfOpen));
    rig
}

#[test]
fn each_threshold_opens_on_being_reached_and_no_sooner() {
    let (good, bad, slow) = ((0, Success), (0, Failure), (101, Success));
    for (fields, calls) in [
        (json!({"error_ratio": 0.5, "min_calls": 4}), vec![bad, bad, good, good]),
        (json!({"error_ratio": 1, "min_calls": 2}), vec![bad, (0, Ignored), bad]),
        (json!({"error_count": 2}), vec![bad, (10_000, Success), bad, good, bad]),
        (json!({"error_count": 1, "min_calls": 3}), vec![bad, good, good]),
        (json!({"consecutive_failures": 2}), vec![bad, good, bad, bad]),
        (
            json!({"slow_ratio": 0.5, "slow_after": "100ms", "min_calls": 2}),
            vec![(100, Success), bad, slow, (101, Ignored)],
        ),
    ] {
        let rig = Rig::new([rule("breaker", fields.clone())]);
        calls.into_iter().for_each(|(millis, outcome)| rig.call(millis, outcome));
        rig.wait(3_000);
        assert_eq!(rig.guard.breaker_state("0"), Some(Open), "{fields}");
        assert_eq!(rig.refusal("r").retry_after(), Some(ms(7_000)));
    }
}

#[test]
fn two_breakers_on_one_resource_both_close() {
    let rig = Rig::new([touchy(), rule("breaker", json!({"consecutive_failures": 1, "open_for": "20s"}))]);
    rig.call(0, Failure);
    rig.offer(10, 21);
    assert_eq!(["0", "1"].map(|name| rig.guard.breaker_state(name)), [Some(Closed); 2]);
}

#[test]
fn a_probe_that_another_rule_refuses_or_that_is_ignored_is_replaced_at_once() {
    let rig = half_open([touchy(), rule("rate", json!({"limit": 0, "caller": "barred"}))]);
    assert_eq!(rig.refusal(Call::to("r").caller("barred")).rule(), "1");
    rig.call(0, Ignored);
    assert_eq!(rig.guard.breaker_state("0"), Some(HalfOpen));
    rig.call(0, Success);
    assert_eq!(rig.guard.breaker_state("0"), Some(Closed));
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_probe_proves_nothing() {
    let rig = half_open([touchy()]);
    let probe = rig.guard.run("r", std::future::pending::<Result<(), ()>>(), drop);
    assert!(tokio::time::timeout(ms(1), probe).await.is_err());
    assert_eq!(rig.guard.breaker_state("0"), Some(HalfOpen));
    rig.call(0, Success);
}

#[test]
fn a_probe_that_panics_has_failed() {
    let rig = half_open([touchy()]);
    let guard = rig.guard.clone();
    assert!(
        std::thread::spawn(move || guard.run_blocking("r", || -> Result<(), ()> { panic!("probe") }, drop))
            .join()
            .is_err()
    );
    assert_eq!(rig.guard.breaker_state("0"), Some(Open));
    rig.wait(10_000);
    rig.call(0, Success);
}

#[test]
fn a_probe_that_hangs_is_replaced_and_its_late_failure_changes_nothing() {
    let rig = half_open([touchy()]);
    let hung = rig.guard.try_enter("r").unwrap();
    rig.wait(9_999);
    assert_eq!(rig.refusal("r").reason(), Reason::Breaker);
    rig.wait(1);
    rig.call(0, Success);
    hung.finish(Failure);
    assert_eq!(rig.guard.breaker_state("0"), Some(Closed));
}

#[test]
fn a_call_from_before_the_outage_is_no_probe() {
    let rig = Rig::new([touchy()]);
    let straggler = rig.guard.try_enter("r").unwrap();
    rig.call(0, Failure);
    straggler.finish(Success);
    assert_eq!(rig.guard.breaker_state("0"), Some(Open));
}

#[test]
fn an_operator_can_force_a_breaker_either_way() {
    let forced = |state| [rule("breaker", json!({"consecutive_failures": 1, "force": state}))];
    let rig = Rig::new(forced("open"));
    assert_eq!((rig.offer(1, 60), rig.guard.breaker_state("0")), (0, Some(Open)));
    rig.load([touchy()]);
    rig.call(0, Failure);
    rig.load(forced("closed"));
    (0..5).for_each(|_| rig.call(0, Failure));
    rig.load([touchy()]);
    assert_eq!(rig.guard.breaker_state("0"), Some(Closed));
}
