//! Keeps an issuer's reservation ahead of its clock: claim, extend, claim again if lost, release.

use std::time::Duration;

use floodwall_model::{Name, NodeName, Problem, ProblemKind, random_hex};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::reservation::{SHORTEST_WINDOW, is_ample};
use crate::time::{Millis, millis};
use crate::{Grant, Issuer, IssuerKind, LONGEST_WINDOW, Request, Reservations};

/// Well inside both the shortest window and the lease. Most of these calls cost the store no write.
const EXTEND_EVERY: Duration = Duration::from_secs(2);
const RETRY_AFTER_MS: std::ops::Range<u64> = 200..600;

struct Keeper<'a> {
    issuer: &'a Issuer,
    reservations: &'a dyn Reservations,
    kind: IssuerKind,
    node: NodeName,
    holder: Name,
    grant: Option<Grant>,
}

fn new_holder() -> Name {
    Name::new(&random_hex::<16>()).expect("hexadecimal digits make a name")
}

impl Issuer {
    /// Keeps IDs reserved until `stop`, then gives the machine ID back. Run it once.
    pub async fn keep_reserved(
        &self,
        reservations: &dyn Reservations,
        kind: IssuerKind,
        node: NodeName,
        stop: CancellationToken,
    ) {
        let mut keeper = Keeper { issuer: self, reservations, kind, node, holder: new_holder(), grant: None };
        while stop.run_until_cancelled(keeper.reserve_then_rest()).await.is_some() {}
        if let Err(cause) = keeper.release().await {
            tracing::warn!(generator = %self.generator, %cause, "cannot give the machine ID back; it will lapse");
        }
    }
}

impl Keeper<'_> {
    async fn reserve_then_rest(&mut self) {
        let trouble = self.reserve().await.err();
        let before = self.issuer.trouble.send_replace(trouble.clone());
        if let (None, Some(cause)) = (before, &trouble) {
            tracing::warn!(generator = %self.issuer.generator, %cause, "cannot reserve IDs");
        }
        let rest = trouble.map_or(EXTEND_EVERY, |_| Duration::from_millis(fastrand::u64(RETRY_AFTER_MS)));
        drop(timeout(rest, self.issuer.reserve_now.notified()).await);
    }

    async fn reserve(&mut self) -> Result<(), Problem> {
        let generator = &self.issuer.generator;
        if let Some(Grant { machine, .. }) = self.grant {
            if let Some(extended) = self.reservations.extend(machine, &self.request_ahead()).await? {
                self.accept(extended);
                return Ok(());
            }
            // What was granted stays good, so issuing goes on meanwhile.
            tracing::warn!(%generator, machine, "the machine ID is lost; claiming another");
            (self.grant, self.holder) = (None, new_holder());
        }
        let grant = self.reservations.claim(&self.request_ahead()).await?;
        tracing::debug!(%generator, machine = grant.machine, "claimed a machine ID");
        self.accept(grant);
        Ok(())
    }

    fn accept(&mut self, grant: Grant) {
        self.issuer.clock.anchor();
        self.issuer.sequencer.grant(grant);
        self.grant = Some(grant);
    }

    async fn release(&self) -> Result<(), Problem> {
        let last_used = self.issuer.sequencer.seal();
        self.issuer.trouble.send_replace(Some(Problem::new(ProblemKind::Unavailable, "the issuer has been closed")));
        let Some(grant) = self.grant else { return Ok(()) };
        let request = self.request(self.issuer.clock.millis(), last_used.unwrap_or(grant.after));
        self.reservations.release(grant.machine, &request).await
    }

    /// Asks for as long as the process has lived, once a fifth of that is used, and until then only for what is held.
    fn request_ahead(&self) -> Request {
        let clock = &self.issuer.clock;
        let (now, window) = (clock.millis(), clock.uptime().clamp(SHORTEST_WINDOW, LONGEST_WINDOW));
        let ample = self.grant.map(|grant| grant.until).filter(|until| is_ample(*until, now, window));
        self.request(now, ample.unwrap_or(now + millis(window)))
    }

    fn request(&self, now: Millis, until: Millis) -> Request {
        let (generator, layout) = (self.issuer.generator.clone(), *self.issuer.layout());
        Request { generator, layout, kind: self.kind, node: self.node.clone(), holder: self.holder.clone(), now, until }
    }
}
