//! How slow an instance is, by tower's peak EWMA.
//!
//! tower's `Balance` itself does not fit: it picks before it sees the request, so it cannot honour a key, and
//! it knows no weights.

use std::convert::Infallible;
use std::future::{Ready, ready};
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::Mutex;
use tower::load::peak_ewma::{Cost, Handle};
use tower::load::{Load, PeakEwma, TrackCompletion};
use tower::util::ServiceFn;
use tower::{Service, service_fn};

/// Taken for an instance that has not answered yet: low, so that it is tried.
const FIRST_GUESS: Duration = Duration::from_millis(1);
const FORGET_OVER: Duration = Duration::from_secs(10);

/// tower measures a service. This one does nothing, and hands the running stopwatch back.
type Idle = ServiceFn<fn(()) -> Ready<Result<(), Infallible>>>;

#[derive(Clone)]
struct KeepRunning;

impl TrackCompletion<Handle, ()> for KeepRunning {
    type Output = Handle;

    fn track_completion(&self, stopwatch: Handle, (): ()) -> Handle {
        stopwatch
    }
}

pub(super) struct Latency(Mutex<PeakEwma<Idle, KeepRunning>>);

impl Default for Latency {
    fn default() -> Self {
        let idle: Idle = service_fn(|()| ready(Ok(())));
        Self(Mutex::new(PeakEwma::new(idle, FIRST_GUESS, FORGET_OVER.as_nanos() as f64, KeepRunning)))
    }
}

impl Latency {
    /// Recent latency, times one more than the calls awaiting an answer.
    pub(super) fn cost(&self) -> Cost {
        self.0.lock().load()
    }

    /// Times a call until the result is dropped.
    pub(super) fn start(&self) -> Handle {
        let Ok(stopwatch) = self.0.lock().call(()).now_or_never().expect("the idle service answers at once");
        stopwatch
    }
}
