//! IDs: every operation with its permission and audit entry, and the handlers that lead to them.

mod grpc;
mod quoted;
mod rest;

use std::ops::RangeInclusive;
use std::sync::Arc;

use chrono::{DateTime, Utc};
use floodwall_access::{Act, Audit, Caller, Reason, Role};
use floodwall_idgen::{ClockReport, Decoded, Generator, Generators, Layout, LayoutSpec, Machines, Reservations};
use floodwall_model::{Name, NodeName, Problem, ProblemKind};
use floodwall_store::Outcome;

use crate::Doors;

/// Mounts the handlers.
pub fn mount(doors: &mut Doors, ids: Arc<Ids>) {
    rest::mount(doors, ids.clone());
    grpc::mount(doors, ids);
}

/// What every door calls for IDs. Generators lie in no namespace.
pub struct Ids {
    generators: Arc<Generators>,
    audit: Audit,
}

impl Ids {
    /// Puts permissions and the audit trail in front of `generators`.
    pub fn new(generators: Arc<Generators>, audit: Audit) -> Arc<Self> {
        Arc::new(Self { generators, audit })
    }

    /// Issues `count` IDs, in rising order.
    pub async fn next(&self, caller: &Caller, generator: &str, count: u32, tag: u32) -> Result<Vec<i64>, Problem> {
        caller.require_anywhere(Role::Service)?;
        let issuer = self.generators.issuer(generator).await?;
        issuer.batch(count, issuer.layout().tag(tag)?).await
    }

    /// Takes an ID apart.
    pub async fn decode(&self, caller: &Caller, generator: &str, id: i64) -> Result<Decoded, Problem> {
        self.layout(caller, generator).await?.decode(id)
    }

    /// The first and last possible ID from `from` to `to`.
    pub async fn range(
        &self,
        caller: &Caller,
        generator: &str,
        from: DateTime<Utc>,
        to: DateTime<Utc>,
    ) -> Result<RangeInclusive<i64>, Problem> {
        self.layout(caller, generator).await?.range(from, to)
    }

    async fn layout(&self, caller: &Caller, generator: &str) -> Result<Layout, Problem> {
        caller.require_anywhere(Role::Viewer)?;
        self.generators.layout(generator).await
    }

    fn reservations(&self, caller: &Caller) -> Result<&dyn Reservations, Problem> {
        caller.require_anywhere(Role::Service).map(|()| self.generators.reservations())
    }

    /// Makes a generator, and returns whether it is new. One that exists must have this very layout.
    pub async fn create_generator(
        &self,
        caller: &Caller,
        name: &Name,
        spec: &LayoutSpec,
        reason: Option<Reason>,
    ) -> Result<bool, Problem> {
        caller.require_everywhere(Role::Operator)?;
        if let Some((layout, txn)) = self.generators.plan_creation(name, spec)? {
            let act = Act::new("generator.create", None, name).with_detail(layout.to_string()).with_reason(reason);
            if let Outcome::Written(_) = self.audit.commit(caller, [act], txn).await? {
                return Ok(true);
            }
        }
        self.generators.confirm(name, spec).await.map(|()| false)
    }

    /// Every generator.
    pub fn generators(&self, caller: &Caller) -> Result<Vec<Generator>, Problem> {
        caller.require_anywhere(Role::Viewer).map(|()| self.generators.list())
    }

    /// One generator.
    pub async fn generator(&self, caller: &Caller, name: &Name) -> Result<Generator, Problem> {
        caller.require_anywhere(Role::Viewer)?;
        self.generators.describe(name).await
    }

    /// Who holds which machine ID. That names other namespaces' applications, so a bound token may not see it.
    pub async fn machines(&self, caller: &Caller, generator: &Name) -> Result<Machines, Problem> {
        caller.require_everywhere(Role::Viewer)?;
        self.generators.machines(generator).await
    }

    /// The time that each node last reported, the latest first.
    pub fn clock_reports(&self, caller: &Caller) -> Result<Vec<ClockReport>, Problem> {
        caller.require_everywhere(Role::Viewer).map(|()| self.generators.reports())
    }

    /// Clears a wrong report, so that its node may issue again. No ID can repeat by it.
    pub async fn clear_clock_report(
        &self,
        caller: &Caller,
        node: &NodeName,
        reason: Option<Reason>,
    ) -> Result<(), Problem> {
        caller.require_everywhere(Role::Operator)?;
        let act = Act::new("clock_report.clear", None, node).with_reason(reason);
        if let Outcome::Refused(_) = self.audit.commit(caller, [act], self.generators.plan_clearing(node)).await? {
            return Err(Problem::new(ProblemKind::NotFound, format!("there is no clock report from \"{node}\"")));
        }
        self.generators.retry_claims().await;
        Ok(())
    }
}
