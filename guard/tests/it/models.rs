//! Each algorithm against a model simple enough to be plainly right. Times are whole milliseconds.

use floodwall_guard::rate::{Demand, Denied};
use floodwall_guard::stats::Histogram;
use floodwall_guard::{BreakerState, Outcome};
use proptest::collection::vec;
use proptest::prelude::*;
use serde_json::json;

use crate::rates::limiter;
use crate::rig::{ALGORITHMS, Rig, ms, rule, seeded};

/// Pauses, each followed by a call of some cost.
fn traffic() -> impl Strategy<Value = Vec<(u64, u64)>> {
    vec((prop_oneof![4 => 0..4u64, 4 => 0..120u64, 1 => 0..2_500u64], 1..5u64), 1..200)
}

/// Limits at which a permit takes whole milliseconds, so that the models are exact.
fn even_limit() -> impl Strategy<Value = u64> {
    prop::sample::select(vec![4, 5, 8, 20, 50, 125])
}

fn taken_since(log: &[(u64, u64)], since: impl Fn(u64) -> bool) -> u64 {
    log.iter().filter(|(at, _)| since(*at)).map(|(_, cost)| cost).sum()
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_token_bucket_is_a_jar_of_tokens(limit in even_limit(), burst in 4..40u64, traffic in traffic()) {
        let (limiter, clock) = limiter(json!({"limit": limit, "burst": burst}));
        let mut thousandths = burst * 1000;
        for (pause, cost) in traffic {
            clock.advance(ms(pause));
            thousandths = (thousandths + pause * limit).min(burst * 1000);
            let fits = thousandths >= cost * 1000;
            prop_assert_eq!(limiter.take(Demand::of(cost)).is_ok(), fits);
            thousandths -= if fits { cost * 1000 } else { 0 };
        }
    }

    #[test]
    fn a_leaky_bucket_hands_out_turns(limit in even_limit(), max_wait in 1..900u64, traffic in traffic()) {
        let fields = json!({"limit": limit, "algorithm": "leaky_bucket", "max_wait": format!("{max_wait}ms")});
        let (limiter, clock) = limiter(fields);
        let (mut now, mut next_turn) = (0, 0u64);
        for (pause, cost) in traffic {
            clock.advance(ms(pause));
            now += pause;
            let wait = next_turn.saturating_sub(now);
            let expected = (wait <= max_wait).then(|| ms(if wait > 1 { wait } else { 0 }));
            prop_assert_eq!(limiter.take(Demand { may_wait: true, ..Demand::of(cost) }).ok().map(|it| it.wait()), expected);
            if expected.is_some() {
                next_turn = now + wait + cost * 1000 / limit;
            }
        }
    }

    #[test]
    fn windows_agree_with_a_log_of_calls(limit in 4..40u64, sliding in any::<bool>(), traffic in traffic()) {
        let algorithm = if sliding { "sliding_window" } else { "fixed_window" };
        let (limiter, clock) = limiter(json!({"limit": limit, "algorithm": algorithm}));
        let (mut now, mut log) = (0, Vec::new());
        for (pause, cost) in traffic {
            clock.advance(ms(pause));
            now += pause;
            // A sliding window may remember a call for a 64th of its period too long, but never too short.
            let counted = |lag| taken_since(&log, |at| if sliding { at + 1000 + lag > now } else { at / 1000 == now / 1000 });
            if limiter.take(Demand::of(cost)).is_ok() {
                prop_assert!(counted(0) + cost <= limit);
                log.push((now, cost));
            } else {
                prop_assert!(counted(16) + cost > limit);
            }
        }
    }

    #[test]
    fn retry_after_is_the_first_instant_that_passes(algorithm in 0..4usize, limit in 4..40u64, traffic in traffic()) {
        let (limiter, clock) = limiter(json!({"limit": limit, "algorithm": ALGORITHMS[algorithm]}));
        let instant = std::time::Duration::from_nanos(1);
        for (pause, cost) in traffic {
            clock.advance(ms(pause));
            if let Err(Denied::RetryAfter(wait)) = limiter.take(Demand::of(cost)) {
                clock.advance(wait - instant);
                prop_assert!(limiter.take(Demand::of(cost)).is_err());
                clock.advance(instant);
                prop_assert!(limiter.take(Demand::of(cost)).is_ok());
            }
        }
    }

    #[test]
    fn a_bulkhead_is_a_count_of_permits_held(limit in 0..6usize, enters in vec(any::<bool>(), 1..100)) {
        let rig = Rig::new([rule("concurrency", json!({"limit": limit}))]);
        let mut held = Vec::new();
        for enter in enters {
            if enter {
                let permit = rig.guard.try_enter("r");
                prop_assert_eq!(permit.is_ok(), held.len() < limit);
                held.extend(permit);
            } else {
                held.pop();
            }
        }
    }

    #[test]
    fn a_breaker_agrees_with_a_log_of_calls(
        (min_calls, in_a_row, probes) in (1..12usize, 2..8usize, 1..4u32),
        calls in vec((0..250u64, prop::bool::weighted(0.35)), 1..300),
    ) {
        let rig = Rig::new([rule("breaker", json!({"error_ratio": 0.5, "min_calls": min_calls, "window": "1s",
            "consecutive_failures": in_a_row, "open_for": "300ms", "probes": probes}))]);
        let (mut now, mut log, mut opened, mut good_probes) = (0, Vec::new(), None, 0);
        for (pause, fails) in calls {
            rig.wait(pause);
            now += pause;
            let permit = rig.guard.try_enter("r");
            prop_assert_eq!(permit.is_ok(), opened.is_none_or(|at| now >= at + 300));
            let Ok(permit) = permit else { continue };
            permit.finish(if fails { Outcome::Failure } else { Outcome::Success });
            if opened.is_some() {
                good_probes = if fails { 0 } else { good_probes + 1 };
                opened = if fails { Some(now) } else { opened.filter(|_| good_probes < probes) };
            } else {
                log.push((now, fails));
                let recent: Vec<_> = log.iter().filter(|(at, _)| at / 100 + 10 > now / 100).collect();
                let by_ratio = recent.len() >= min_calls && 2 * recent.iter().filter(|call| call.1).count() >= recent.len();
                if by_ratio || log.iter().rev().take_while(|call| call.1).count() >= in_a_row {
                    (log, opened, good_probes) = (Vec::new(), Some(now), 0);
                }
            }
            prop_assert_eq!(rig.guard.breaker_state("0") == Some(BreakerState::Closed), opened.is_none());
        }
    }

    #[test]
    fn merged_histograms_give_the_quantiles_of_all_their_calls(
        parts in vec(vec((0..34u32, 1.0..2.0f64).prop_map(|(bits, scale)| (2f64.powi(bits as i32) * scale) as u64), 1..60), 1..5),
    ) {
        let mut sum = Histogram::default();
        for part in &parts {
            let mut histogram = Histogram::default();
            part.iter().for_each(|micros| histogram.record(std::time::Duration::from_micros(*micros)));
            sum.merge(&serde_json::from_value(json!(histogram)).unwrap());
        }
        let mut all = parts.concat();
        all.sort();
        prop_assert_eq!((sum.count(), sum.sum().as_micros() as u64), (all.len() as u64, all.iter().sum()));
        for share in [0.5, 0.99, 1.0] {
            let exact = all[(all.len() as f64 * share).ceil() as usize - 1];
            prop_assert!((sum.quantile(share).unwrap().as_micros() as u64).abs_diff(exact) <= exact / 16 + 1);
        }
    }
}
