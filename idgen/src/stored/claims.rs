//! Carries out claims, extensions and releases: plan on the books, write under guard, plan again if refused.
//!
//! After an unknown outcome the issuer calls again. Either the books then show its write, which it knows
//! by its holder's secret, or the guard fails and they are brought up to date.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use floodwall_model::{Problem, ProblemKind};
use floodwall_store::{Error, LeaseId, Mirror, Outcome, Txn};

use super::ledger::Ledger;
use super::rules::{Plan, reach};
use crate::time::millis;
use crate::{Clock, Grant, LONGEST_WINDOW, Request, Reservations};

/// The lease shows who lives, and keeps an issuer with a fast clock from taking a machine ID in use.
const LEASE: Duration = Duration::from_secs(10);
const MOST_TRIES: usize = 16;

/// What claims need of the store. The simulation stands in for it.
#[async_trait]
pub(crate) trait Writer: Send + Sync {
    /// Returns whether the guards held. Either way, the books then show what they were checked against.
    async fn write(&self, txn: Txn) -> Result<bool, Error>;
    async fn catch_up(&self) -> Result<(), Error>;
    async fn lease(&self, ttl: Duration) -> Result<LeaseId, Error>;
    async fn renew(&self, lease: LeaseId) -> Result<(), Error>;
}

#[async_trait]
impl Writer for Mirror {
    async fn write(&self, txn: Txn) -> Result<bool, Error> {
        match self.commit(txn).await? {
            Outcome::Refused(_) => self.catch_up().await.map(|()| false),
            Outcome::Written(_) | Outcome::Unchanged => Ok(true),
        }
    }

    async fn catch_up(&self) -> Result<(), Error> {
        Mirror::catch_up(self).await
    }

    async fn lease(&self, ttl: Duration) -> Result<LeaseId, Error> {
        Ok(self.store().grant(ttl).await?.id)
    }

    async fn renew(&self, lease: LeaseId) -> Result<(), Error> {
        self.store().renew(lease).await
    }
}

pub(crate) struct Claims {
    pub(crate) ledger: Arc<Ledger>,
    pub(crate) store: Box<dyn Writer>,
    /// The server's.
    pub(crate) clock: Arc<Clock>,
}

fn contended() -> Problem {
    Problem::new(ProblemKind::Unavailable, "other issuers keep taking the same machine IDs; try again")
}

impl Claims {
    /// The claim, unless it is lost. It may have been made through another server a moment ago.
    async fn held(&self, machine: u32, request: &Request) -> Result<Option<Plan>, Error> {
        let look = || self.ledger.books.read().held(machine, request);
        if let Some(plan) = look() {
            return Ok(Some(plan));
        }
        self.store.catch_up().await?;
        Ok(look())
    }

    /// Whether `lease` lives, and now has its whole time again.
    async fn renewed(&self, lease: Option<LeaseId>) -> Result<bool, Error> {
        let Some(lease) = lease else { return Ok(false) };
        match self.store.renew(lease).await {
            Err(Error::LeaseGone) => Ok(false),
            renewed => renewed.map(|()| true),
        }
    }
}

#[async_trait]
impl Reservations for Claims {
    async fn claim(&self, request: &Request) -> Result<Grant, Problem> {
        let (reach, mut lease) = (reach(request, self.clock.millis())?, None);
        for _ in 0..MOST_TRIES {
            let mut plan = self.ledger.books.read().claim(request, reach)?;
            if lease.is_none() {
                lease = Some(self.store.lease(LEASE).await?);
            }
            plan.lease = lease;
            let mut txn = plan.txn(request, request.now);
            txn.ops.extend(self.ledger.books.read().surplus_report(request));
            if self.store.write(txn).await? {
                return Ok(plan.grant());
            }
        }
        Err(contended())
    }

    async fn extend(&self, machine: u32, request: &Request) -> Result<Option<Grant>, Problem> {
        let reach = reach(request, self.clock.millis())?;
        for _ in 0..MOST_TRIES {
            let Some(mut plan) = self.held(machine, request).await? else { return Ok(None) };
            let has_moved = self.ledger.books.read().lengthen(&mut plan, request, reach);
            if !self.renewed(plan.lease).await? {
                plan.lease = Some(self.store.lease(LEASE).await?);
            } else if !has_moved {
                return Ok(Some(plan.grant()));
            }
            if self.store.write(plan.txn(request, request.now)).await? {
                return Ok(Some(plan.grant()));
            }
        }
        Err(contended())
    }

    async fn release(&self, machine: u32, request: &Request) -> Result<(), Problem> {
        for _ in 0..MOST_TRIES {
            let Some(mut plan) = self.held(machine, request).await? else { return Ok(()) };
            let reservation = &mut plan.reservation;
            reservation.until = request.until.min(reservation.until).max(reservation.after);
            // A burst may have run ahead of the clock, and the node's next start is to be above that too.
            let reported = request.now.max(reservation.until).min(self.clock.millis() + millis(LONGEST_WINDOW));
            (reservation.holder, plan.lease) = (None, None);
            if self.store.write(plan.txn(request, reported)).await? {
                return Ok(());
            }
        }
        Err(contended())
    }
}
