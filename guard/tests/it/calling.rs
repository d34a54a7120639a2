//! Fallbacks, timeouts, pacing and shadow rules.

use std::future::{pending, ready};

use floodwall_guard::{BreakerState, Call, Failure, Outcome, Reason};
use serde_json::json;
use tokio::time::Instant;

use crate::rig::{Rig, ms, rule};

#[tokio::test(start_paused = true)]
async fn a_fallback_is_told_why() {
    for (rules, degraded, reason, name) in [
        (vec![rule("rate", json!({"limit": 0}))], false, Reason::Limit, "0"),
        (vec![rule("concurrency", json!({"limit": 0, "queue": 5}))], false, Reason::Bulkhead, "0"),
        (vec![rule("breaker", json!({"force": "open"}))], false, Reason::Breaker, "0"),
        (["2s", "1s"].map(|after| rule("timeout", json!({"after": after}))).into(), false, Reason::Timeout, "1"),
        (vec![], true, Reason::Switch, "extras"),
    ] {
        let guard = Rig::new(rules).guard;
        // Spawned, to show that the future is `Send`.
        let told = tokio::spawn(async move {
            guard.run(Call::to("r").switch("extras", degraded), pending::<Result<Failure<()>, ()>>(), |why| why).await
        });
        let Failure::Refused(refusal) = told.await.unwrap() else { panic!("expected {reason:?}") };
        assert_eq!((refusal.reason(), refusal.rule(), refusal.retry_after().is_some()), (reason, name, true));
    }
    assert_eq!(Rig::new([]).guard.run("r", ready(Err(7)), |why| why).await, Failure::Error(7));
}

#[tokio::test(start_paused = true)]
async fn timeouts_open_a_breaker() {
    let rig = Rig::new([rule("breaker", json!({"error_count": 2})), rule("timeout", json!({"after": "1s"}))]);
    let started = Instant::now();
    rig.guard.run("r", pending::<Result<(), ()>>(), drop).await;
    assert_eq!(started.elapsed(), ms(1_000));

    let late = || {
        rig.wait(1_001);
        Ok::<_, ()>("late")
    };
    assert_eq!(rig.guard.run_blocking("r", late, |_| "fallback"), "late");
    assert_eq!(rig.guard.breaker_state("0"), Some(BreakerState::Open));
    let totals = rig.totals();
    assert_eq!((totals.timeouts, totals.errors), (2, 0));
}

#[test]
fn a_permit_knows_the_time_left() {
    let rig = Rig::new([rule("timeout", json!({"after": "1s"}))]);
    let permit = rig.guard.try_enter("r").unwrap();
    rig.wait(300);
    assert_eq!(permit.time_left(), Some(ms(700)));
}

#[tokio::test(start_paused = true)]
async fn paced_calls_wait_their_turn_up_to_the_bound() {
    let rig = Rig::new([rule("rate", json!({"limit": 10, "algorithm": "leaky_bucket", "max_wait": "200ms"}))]);
    let started = Instant::now();
    let call = || async { rig.guard.enter("r").await.map(|_| started.elapsed()).map_err(|it| it.retry_after()) };
    let turns = tokio::join!(biased; call(), call(), call(), call());
    assert_eq!(turns, (Ok(ms(0)), Ok(ms(100)), Ok(ms(200)), Err(Some(ms(100)))));
}

#[tokio::test(start_paused = true)]
async fn shadow_rules_count_what_they_would_stop_and_stop_nothing() {
    for (kind, mut fields, expected) in [
        ("rate", json!({"limit": 2}), 3),
        ("rate", json!({"limit": 10, "algorithm": "leaky_bucket", "max_wait": "200ms"}), 2),
        ("concurrency", json!({"limit": 1, "queue": 2}), 2),
        ("access", json!({"allow": ["a"]}), 5),
        ("timeout", json!({"after": "1ms"}), 5),
    ] {
        fields["shadow"] = true.into();
        let (rig, started, mut held) = (Rig::new([rule(kind, fields)]), Instant::now(), Vec::new());
        for _ in 0..5 {
            held.push(rig.guard.enter("r").await.unwrap());
        }
        assert_eq!((started.elapsed(), held[0].time_left()), (ms(0), None));
        rig.wait(2);
        drop(held);
        let totals = rig.totals();
        assert_eq!(
            (totals.passed, totals.timeouts, totals.total_refused(), totals.shadowed["0"]),
            (5, 0, 0, expected),
            "{kind}"
        );
    }
    let rig = Rig::new([rule("breaker", json!({"error_count": 2, "shadow": true}))]);
    (0..5).for_each(|_| rig.call(0, Outcome::Failure));
    assert_eq!(rig.totals().shadowed["0"], 3);
}
