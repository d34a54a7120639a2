use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, advance};

use super::{FakeTime, NOW};
use crate::Clock;

const HOUR: i64 = 3_600_000;

fn anchored() -> (FakeTime, Arc<Clock>) {
    let time = FakeTime::new(Instant::now());
    let clock = Clock::new(time.clone());
    clock.anchor();
    (time, clock)
}

#[tokio::test(start_paused = true)]
async fn a_step_back_costs_nothing() {
    let (time, clock) = anchored();
    time.step(-HOUR);
    advance(Duration::from_millis(7)).await;
    assert_eq!((clock.observe().back, clock.now()), (1, NOW + 7));
    time.step(HOUR);
    assert_eq!((clock.observe().unfollowed, clock.now()), (None, NOW + 7));
}

#[tokio::test(start_paused = true)]
async fn a_step_forward_is_followed_up_to_five_minutes() {
    let (time, clock) = anchored();
    time.step(300_000);
    assert_eq!((clock.observe().unfollowed, clock.now()), (None, NOW + 300_000));
    time.step(300_001);
    assert_eq!((clock.observe().unfollowed, clock.now()), (Some(Duration::from_millis(300_001)), NOW + 300_000));
    time.step(-300_001);
    assert_eq!((clock.observe().unfollowed, clock.observe().forward), (None, 2));
}

#[tokio::test(start_paused = true)]
async fn a_clock_that_is_mended_before_the_first_claim_is_followed() {
    let time = FakeTime::new(Instant::now());
    let clock = Clock::new(time.clone());
    for step in [HOUR, -2 * HOUR, HOUR] {
        let before = clock.now();
        time.step(step);
        assert_eq!((clock.observe().unfollowed, clock.now()), (None, before + step));
    }
}
