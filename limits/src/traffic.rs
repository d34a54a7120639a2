//! Call statistics, behind their permissions.

use std::sync::Arc;
use std::time::Duration;

use floodwall_access::{Caller, Role};
use floodwall_fleet::{Overview, Statistics, Timeline};
use floodwall_guard::stats::Second;
use floodwall_model::{Name, Namespace, Problem, ProblemKind, clock};

const MOST_SECONDS_IN_A_REPORT: usize = 2_000;

/// What one client has counted.
pub struct Report {
    /// Unix time by its clock, as it sent this.
    pub sent_at: Duration,
    /// Its seconds, by the same clock.
    pub seconds: Vec<Second>,
}

/// Takes and serves the fleet's call statistics. Clones share them.
#[derive(Clone)]
pub struct Traffic(Arc<Statistics>);

impl Traffic {
    /// Serves `statistics`.
    pub fn new(statistics: Arc<Statistics>) -> Self {
        Self(statistics)
    }

    /// Adds a client's counts, moved to this server's time.
    pub fn report(&self, caller: &Caller, namespace: &Namespace, mut report: Report) -> Result<(), Problem> {
        caller.require(Role::Service, namespace)?;
        if report.seconds.len() > MOST_SECONDS_IN_A_REPORT {
            let detail = format!("a report holds at most {MOST_SECONDS_IN_A_REPORT} seconds");
            return Err(Problem::new(ProblemKind::TooLarge, detail).in_field("seconds"));
        }
        let behind = (clock::unix_time().as_secs_f64() - report.sent_at.as_secs_f64()).round() as i64;
        for second in &mut report.seconds {
            second.time = second.time.saturating_add_signed(behind);
        }
        self.0.record(namespace, report.seconds);
        Ok(())
    }

    /// Each resource's figures over the last `window`.
    pub async fn overview(
        &self,
        caller: &Caller,
        namespace: &Namespace,
        window: Duration,
    ) -> Result<Overview, Problem> {
        caller.require(Role::Viewer, namespace)?;
        self.0.overview(namespace, window).await
    }

    /// One resource's figures for each `step` of the last `window`.
    pub async fn timeline(
        &self,
        caller: &Caller,
        namespace: &Namespace,
        resource: &Name,
        window: Duration,
        step: Duration,
    ) -> Result<Timeline, Problem> {
        caller.require(Role::Viewer, namespace)?;
        self.0.timeline(namespace, resource, window, step).await
    }
}
