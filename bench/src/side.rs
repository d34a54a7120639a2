//! One side of a comparison: a name, a role, and a way to take a turn.

use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::Result;
use floodwall_harness::Process;
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;

use crate::load::Workload;
use crate::report::{Role, Sample};

pub(crate) struct Side<'a> {
    pub(crate) name: String,
    pub(crate) role: Role,
    turn: Box<dyn Fn(Duration) -> LocalBoxFuture<'a, Result<Sample>> + 'a>,
}

impl<'a> Side<'a> {
    /// `turn` is told how long it should last.
    pub(crate) fn new<S: Into<Sample>>(name: &str, role: Role, turn: impl AsyncFn(Duration) -> Result<S> + 'a) -> Self {
        let turn = Rc::new(turn);
        let turn = move |length| {
            let turn = turn.clone();
            async move { turn(length).await.map(Into::into) }.boxed_local()
        };
        Self { name: name.into(), role, turn: Box::new(turn) }
    }

    /// Its figure is the CPU per call of `processes`, the one that is called first.
    pub(crate) fn loaded(name: &str, role: Role, processes: Vec<&'a Process>, workload: Rc<Workload>) -> Self {
        Self::new(name, role, async move |length| workload.measure(&processes, length).await)
    }

    /// Its figure is the milliseconds that one `step` takes.
    pub(crate) fn timed(name: &str, role: Role, step: impl AsyncFn() -> Result<()> + 'a) -> Self {
        Self::new(name, role, async move |_| milliseconds(step()).await)
    }

    pub(crate) async fn take_turn(&self, length: Duration) -> Result<Sample> {
        (self.turn)(length).await
    }
}

pub(crate) async fn milliseconds(step: impl Future<Output = Result<()>>) -> Result<f64> {
    let started = Instant::now();
    step.await?;
    Ok(started.elapsed().as_secs_f64() * 1e3)
}
