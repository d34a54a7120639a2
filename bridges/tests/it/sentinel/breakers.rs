//! Breakers open on the very call that opens Sentinel's.

use floodwall_guard::Outcome;

use super::*;

impl Service {
    /// Makes a call for each letter (`.` good, `x` failed, `s` 101 ms long, `e` 100 ms), and counts those let in.
    fn calls(&self, script: &str) -> usize {
        let call = |letter| {
            let permit = self.guard.try_enter("r").ok()?;
            self.after(match letter {
                's' => 101,
                'e' => 100,
                _ => 0,
            });
            permit.finish(if letter == 'x' { Outcome::Failure } else { Outcome::Success });
            Some(())
        };
        script.chars().filter_map(call).count()
    }
}

fn java(grade: u8, count: f64) -> Value {
    json!({"resource": "r", "grade": grade, "count": count, "timeWindow": 7})
}

fn go(strategy: u8, threshold: f64) -> Value {
    json!({"resource": "r", "strategy": strategy, "threshold": threshold, "maxAllowedRtMs": 100,
           "retryTimeoutMs": 7, "minRequestAmount": 5, "statIntervalMs": 1000})
}

#[test]
fn java_opens_above_a_threshold_and_go_at_it() {
    for (measure, threshold, script, in_java, in_go) in [(1, 0.5, "...xxxx...", 7, 6), (2, 2.0, "....xxx...", 7, 6)] {
        assert_eq!(Service::importing(java(measure, threshold)).calls(script), in_java);
        assert_eq!(Service::importing(go(measure, threshold)).calls(script), in_go);
    }
    let mut slow = java(0, 99.6);
    slow["slowRatioThreshold"] = 0.5.into();
    assert_eq!(Service::importing(slow).calls("..essss..."), 7);
    assert_eq!(Service::importing(go(0, 0.5)).calls("..essss..."), 6);
}

#[test]
fn javas_defaults_need_five_calls_in_a_second_all_slow() {
    assert_eq!(Service::importing(java(0, 100.0)).calls("sssss..."), 5);
    assert_eq!(Service::importing(java(0, 100.0)).calls("ssss.ss."), 8);
    let service = Service::importing(java(2, 0.0));
    assert_eq!((service.calls("xxxx"), service.after(1000).calls("......")), (4, 6));
}

#[test]
fn a_ratio_of_zero_in_java_opens_on_the_first_error() {
    assert_eq!(Service::importing(java(1, 0.0)).calls("........x.."), 9);
}

#[test]
fn java_stays_open_for_seconds_and_go_for_milliseconds() {
    for (rule, open_ms) in [(java(1, 0.5), 7000), (go(1, 0.5), 7)] {
        let service = Service::importing(rule);
        assert_eq!(service.calls("xxxxx."), 5);
        assert_eq!([open_ms - 1, 1].map(|ms| service.after(ms).calls("...")), [0, 3]);
    }
}

#[test]
fn a_breaker_that_never_or_always_opens_is_named() {
    assert_left_out(java(1, 1.0), Cause::NoEffect, "never opens");
    assert_left_out(java(1, 50.0), Cause::Invalid, "ratio");
    assert_left_out(go(2, 0.5), Cause::Unsupported, "every call is good");
    assert_left_out(json!({"resource": "r", "count": 1, "minRequestAmount": 3}), Cause::Invalid, "timeWindow");
}
