//! The handle that picks instances.

use std::sync::Arc;

use arc_swap::ArcSwap;
use floodwall_model::InstanceId;
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::plan::Plan;
use super::pool::Pool;
use super::upkeep::Upkeep;
use super::{Canary, Options, Pick};
use crate::discovery::Service;
use crate::{Client, Error, ErrorKind};

/// Picks an instance of one service for each call. Make one and keep it: clones share what it has learnt.
#[derive(Clone)]
pub struct Balancer(Arc<Shared>);

struct Shared {
    plan: Arc<ArcSwap<Plan>>,
    canary: watch::Sender<Option<Arc<Canary>>>,
    service: Service,
    _end_upkeep: DropGuard,
}

impl Client {
    /// Balances over a service with the default [`Options`].
    pub async fn balancer(&self, service: &str) -> Result<Balancer, Error> {
        self.service(service).await?.balance(Options::default()).await
    }
}

impl Service {
    /// Balances over these instances, by a [`Strategy`](super::Strategy) or by [`Options`].
    pub async fn balance(&self, options: impl Into<Options>) -> Result<Balancer, Error> {
        let (mut options, link) = (options.into(), &self.client.0.link);
        options.check()?;
        let zone = link.settings().zone();
        if options.own_zone_first && zone.is_none() {
            return Err(Error::invalid("zone", "own zone first needs the client's zone: set FLOODWALL_ZONE"));
        }
        // Follow first and read after, so that no update is confirmed which this balancer has not seen.
        let (settled, mut updates) = (self.follow(), self.updates.clone());
        let (canary, canaries) = watch::channel(options.canary.take().map(Arc::new));
        let (plan, pool) = (Arc::<ArcSwap<_>>::default(), Pool::new(options, zone, updates.latest(), Instant::now()));
        let mut upkeep = Upkeep { pool, updates, canary: canaries, plan: plan.clone(), settled };
        upkeep.publish().await;

        let (ended, span) = (CancellationToken::new(), tracing::warn_span!("balancer", service = self.name()));
        let running = ended.clone().run_until_cancelled_owned(tracing::Instrument::instrument(upkeep.run(), span));
        link.spawn(async move { running.await.unwrap_or_default() });
        Ok(Balancer(Arc::new(Shared { plan, canary, service: self.clone(), _end_upkeep: ended.drop_guard() })))
    }
}

impl Balancer {
    /// The service that it balances over.
    pub fn service(&self) -> &Service {
        &self.0.service
    }

    /// Picks for a call with no key, which the two hashes place at random. It fails only if the service has
    /// no instance with a weight.
    pub fn pick(&self) -> Result<Pick, Error> {
        self.first_pick(None)
    }

    /// Picks for a call with a key, which the two hashes and a canary go by.
    pub fn pick_for(&self, key: impl AsRef<[u8]>) -> Result<Pick, Error> {
        self.first_pick(Some(key.as_ref()))
    }

    /// Starts, changes or ends a canary. It applies within moments.
    pub fn set_canary(&self, canary: Option<Canary>) -> Result<(), Error> {
        canary.as_ref().map_or(Ok(()), Canary::check)?;
        self.0.canary.send_replace(canary.map(Arc::new));
        Ok(())
    }

    pub(super) fn first_pick(&self, key: Option<&[u8]>) -> Result<Pick, Error> {
        self.0.plan.load().pick(key).ok_or_else(|| {
            Error::new(
                ErrorKind::Unavailable,
                format!("the service {:?} has no instance to call", self.service().name()),
            )
        })
    }

    pub(super) fn pick_another(&self, key: Option<&[u8]>, tried: &[InstanceId]) -> Option<Pick> {
        self.0.plan.load().pick_another(key, tried)
    }
}

impl std::fmt::Debug for Balancer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Balancer").field(self.service()).finish()
    }
}
