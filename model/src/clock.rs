//! A process's own time: the wall clock at its start, moved on by the monotonic clock.
//!
//! Once anchored it never steps. It closes a small gap to the wall clock by slewing, that is by running slightly
//! fast or slow, and ignores a large one. Until then it follows the wall clock anywhere, so that a process that
//! is refused for its clock recovers when the clock is mended.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use chrono::{DateTime, TimeDelta, Utc};
use parking_lot::{Mutex, MutexGuard};

/// Slewing gains or loses one part in this many.
const SLEW: i32 = 20;
/// A larger gap is more likely a fault than a correction.
const LARGEST_GAP_CLOSED: TimeDelta = TimeDelta::minutes(5);
/// Clocks that differ by no more than this agree.
pub const TOLERANCE: TimeDelta = TimeDelta::seconds(2);
/// Smaller differences between two readings are noise.
const SMALLEST_STEP: TimeDelta = TimeDelta::milliseconds(20);
const OBSERVE_EVERY: TimeDelta = TimeDelta::milliseconds(100);

static SERVER: LazyLock<Arc<Clock>> = LazyLock::new(Clock::system);

/// The clock that a server sets and meets every deadline by.
pub fn server() -> &'static Arc<Clock> {
    &SERVER
}

/// The time on the [`server`] clock. Server code calls this in place of `Utc::now`.
pub fn now() -> DateTime<Utc> {
    SERVER.now()
}

/// [`now`], as the time since 1970.
pub fn unix_time() -> Duration {
    (now() - DateTime::UNIX_EPOCH).to_std().unwrap_or_default()
}

/// The two clocks that a [`Clock`] is made from.
pub trait Source: Send + Sync {
    /// The date and time, which may step.
    fn wall(&self) -> DateTime<Utc>;
    /// The time since any fixed instant.
    fn monotonic(&self) -> TimeDelta;
}

struct System;

impl Source for System {
    fn wall(&self) -> DateTime<Utc> {
        Utc::now()
    }

    /// Unlike `Instant`, this goes on through a suspend, which would otherwise look like a step.
    #[cfg(target_os = "linux")]
    fn monotonic(&self) -> TimeDelta {
        let time = rustix::time::clock_gettime(rustix::time::ClockId::Boottime);
        TimeDelta::seconds(time.tv_sec) + TimeDelta::nanoseconds(time.tv_nsec)
    }

    #[cfg(not(target_os = "linux"))]
    fn monotonic(&self) -> TimeDelta {
        static START: LazyLock<std::time::Instant> = LazyLock::new(std::time::Instant::now);
        TimeDelta::from_std(START.elapsed()).unwrap_or(TimeDelta::MAX)
    }
}

/// What the wall clock has been seen to do.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct ClockSteps {
    /// Steps back.
    pub back: u64,
    /// Steps forward.
    pub forward: u64,
    /// How far the wall clock is ahead, while that is too far to follow.
    pub unfollowed: Option<Duration>,
    /// How far the wall clock is ahead of the process's time. It is negative if it is behind.
    pub gap: TimeDelta,
    /// How long the wall clock has gone without a step. `None` if it has never stepped.
    pub since_step: Option<Duration>,
}

/// A steady clock.
pub struct Clock {
    source: Box<dyn Source>,
    started: TimeDelta,
    state: Mutex<State>,
}

/// An origin is the date at which the monotonic clock showed zero.
struct State {
    /// The monotonic time of the last observation, which the two origins are as of.
    observed: TimeDelta,
    origin: DateTime<Utc>,
    wall_origin: DateTime<Utc>,
    /// The largest gap to close. `None` until anchored.
    follows: Option<TimeDelta>,
    stepped: Option<TimeDelta>,
    steps: ClockSteps,
}

impl State {
    fn gap(&self) -> TimeDelta {
        self.wall_origin - self.origin
    }

    fn is_following(&self) -> bool {
        self.follows.is_none_or(|largest| self.gap().abs() <= largest)
    }

    fn origin_at(&self, monotonic: TimeDelta) -> DateTime<Utc> {
        let most = if self.is_following() { (monotonic - self.observed).abs() / SLEW } else { TimeDelta::zero() };
        self.origin + self.gap().clamp(-most, most)
    }
}

impl Clock {
    /// A clock on the operating system's.
    pub fn system() -> Arc<Self> {
        Self::new(System)
    }

    /// A clock that is not anchored yet.
    pub fn new(source: impl Source + 'static) -> Arc<Self> {
        let started = source.monotonic();
        let (origin, steps) = (source.wall() - started, ClockSteps::default());
        let state = State { observed: started, origin, wall_origin: origin, follows: None, stepped: None, steps };
        Arc::new(Self { source: Box::new(source), started, state: state.into() })
    }

    /// The time.
    pub fn now(&self) -> DateTime<Utc> {
        let (state, monotonic) = self.read(OBSERVE_EVERY);
        state.origin_at(monotonic) + monotonic
    }

    /// The time, in milliseconds since 1970.
    pub fn millis(&self) -> i64 {
        self.now().timestamp_millis()
    }

    /// The time since the clock was made.
    pub fn uptime(&self) -> Duration {
        (self.source.monotonic() - self.started).to_std().unwrap_or_default()
    }

    /// From now on the time never steps.
    pub fn anchor(&self) {
        self.state.lock().follows.get_or_insert(LARGEST_GAP_CLOSED);
    }

    /// Anchors the clock `ahead` of the wall clock, which it then ignores until the two agree. An anchored
    /// clock is left as it is.
    pub fn anchor_ahead(&self, ahead: TimeDelta) {
        let (mut state, _) = self.read(TimeDelta::zero());
        if state.follows.is_none() {
            state.origin += ahead;
            state.follows = Some(TOLERANCE);
        }
    }

    /// Whether the time can no longer step.
    pub fn is_anchored(&self) -> bool {
        self.state.lock().follows.is_some()
    }

    /// Looks at the wall clock now.
    pub fn observe(&self) -> ClockSteps {
        let (state, monotonic) = self.read(TimeDelta::zero());
        let unfollowed = state.gap().to_std().ok().filter(|_| !state.is_following());
        let since_step = state.stepped.and_then(|stepped| (monotonic - stepped).to_std().ok());
        ClockSteps { unfollowed, gap: state.gap(), since_step, ..state.steps }
    }

    /// The state and the monotonic time. The wall clock is observed first if it has not been for `max_age`.
    fn read(&self, max_age: TimeDelta) -> (MutexGuard<'_, State>, TimeDelta) {
        let mut state = self.state.lock();
        // Read under the lock, so that it is never before the last observation.
        let before = self.source.monotonic();
        if before - state.observed < max_age {
            return (state, before);
        }
        let (wall, after) = (self.source.wall(), self.source.monotonic());
        // A thread that is held up between the readings would see a step.
        if after - before > TimeDelta::milliseconds(1) {
            return (state, after);
        }
        let wall_origin = wall - after;
        let step = wall_origin - state.wall_origin;
        if step.abs() >= SMALLEST_STEP {
            *if step < TimeDelta::zero() { &mut state.steps.back } else { &mut state.steps.forward } += 1;
            state.stepped = Some(after);
            tracing::warn!(step_ms = step.num_milliseconds(), "the system clock has stepped");
        }
        state.origin = if state.follows.is_some() { state.origin_at(after) } else { wall_origin };
        (state.observed, state.wall_origin) = (after, wall_origin);
        if state.follows.is_some() && state.gap().abs() <= TOLERANCE {
            state.follows = Some(LARGEST_GAP_CLOSED);
        }
        (state, after)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: DateTime<Utc> = DateTime::from_timestamp_nanos(1_767_225_600_000_000_000);

    /// The monotonic time, and the wall clock's error.
    #[derive(Clone, Default)]
    struct Machine(Arc<Mutex<(TimeDelta, TimeDelta)>>);

    impl Source for Machine {
        fn wall(&self) -> DateTime<Utc> {
            let (elapsed, error) = *self.0.lock();
            START + elapsed + error
        }

        fn monotonic(&self) -> TimeDelta {
            self.0.lock().0
        }
    }

    impl Machine {
        fn anchored() -> (Self, Arc<Clock>) {
            let machine = Self::default();
            let clock = Clock::new(machine.clone());
            clock.anchor();
            (machine, clock)
        }

        /// Runs with the wall clock `wrong_by` seconds, and returns by how many milliseconds `clock` then is.
        fn run(&self, clock: &Clock, wrong_by: i64, seconds: i64) -> i64 {
            self.0.lock().1 = TimeDelta::seconds(wrong_by);
            clock.observe();
            let mut last = clock.now();
            for _ in 0..seconds * 20 {
                self.0.lock().0 += TimeDelta::milliseconds(50);
                let passed = clock.now() - std::mem::replace(&mut last, clock.now());
                assert!((47_500..=52_500).contains(&passed.num_microseconds().unwrap()), "{passed}");
            }
            (last - START - self.monotonic()).num_milliseconds()
        }
    }

    #[test]
    fn a_step_of_over_five_minutes_is_never_followed() {
        let (machine, clock) = Machine::anchored();
        assert_eq!(machine.run(&clock, 301, 3600), 0);
        assert_eq!(clock.observe().unfollowed, Some(Duration::from_secs(301)));
        assert_eq!(machine.run(&clock, -172_800, 3600), 0);
        let ClockSteps { back, forward, unfollowed, gap, since_step } = clock.observe();
        assert_eq!((back, forward, unfollowed, gap), (1, 1, None, TimeDelta::days(-2)));
        assert_eq!(since_step, Some(Duration::from_secs(3600)));
    }

    #[test]
    fn a_brief_step_moves_the_time_by_a_twentieth_of_its_length_and_is_undone() {
        for sign in [1, -1] {
            let (machine, clock) = Machine::anchored();
            assert_eq!(machine.run(&clock, sign * 240, 3), sign * 150);
            assert_eq!(machine.run(&clock, 0, 3), 0);
        }
    }

    #[test]
    fn a_lasting_step_of_up_to_five_minutes_is_reached_by_slewing() {
        for sign in [1, -1] {
            let (machine, clock) = Machine::anchored();
            assert_eq!(machine.run(&clock, sign * 300, 3000), sign * 150_000);
            assert_eq!(machine.run(&clock, sign * 300, 4000), sign * 300_000);
        }
    }

    #[test]
    fn a_clock_that_is_mended_before_the_anchoring_is_followed_at_once() {
        let machine = Machine::default();
        let clock = Clock::new(machine.clone());
        assert_eq!([3600, -3600, 0].map(|error| machine.run(&clock, error, 1)), [3_600_000, -3_600_000, 0]);
    }

    #[test]
    fn a_time_taken_from_elsewhere_is_kept_until_the_wall_clock_agrees() {
        let machine = Machine::default();
        let clock = Clock::new(machine.clone());
        machine.run(&clock, 60, 1);
        clock.anchor_ahead(TimeDelta::seconds(-60));
        clock.anchor_ahead(TimeDelta::days(1));
        assert_eq!([60, 0, 60].map(|error| machine.run(&clock, error, 3600)), [0, 0, 60_000]);
    }
}
