//! Times calls that never leave the process, on one thread or several.

use std::hint::black_box;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::report::{Role, Row};
use crate::side::Side;
use crate::stage::Stage;

const BATCH: u64 = 10_000;

/// The ends of the titles of a row on one thread and of the same on two.
pub(crate) const ONE_AND_TWO: [(&str, usize); 2] = [("", 1), (", two threads", 2)];

/// Its figure is nanoseconds a call on each of `threads`. Each call is given its number, and must return true.
pub(crate) fn side<'a>(name: &str, role: Role, threads: usize, call: impl Fn(u64) -> bool + Sync + 'a) -> Side<'a> {
    Side::new(name, role, async move |turn: Duration| {
        let time = || {
            let (mut calls, started) = (0, Instant::now());
            while started.elapsed() < turn / 10 {
                ensure!((calls..calls + BATCH).all(|number| black_box(call(number))), "a call went wrong");
                calls += BATCH;
            }
            Ok(started.elapsed().as_nanos() as f64 / calls as f64)
        };
        std::thread::scope(|scope| {
            let timing: Vec<_> = (0..threads).map(|_| scope.spawn(time)).collect();
            let shares =
                timing.into_iter().map(|thread| Ok(thread.join().expect("it does not panic")? / threads as f64));
            shares.sum::<Result<f64>>()
        })
    })
}

pub(crate) async fn compare(stage: &Stage, sides: Vec<Side<'_>>) -> Result<Row> {
    stage.take_turns("ns", 1, sides).await
}
