//! The generators of a store, and this server's issuer for each one that it has been asked for.

use std::collections::BTreeMap;
use std::sync::Arc;

use floodwall_model::{Name, NodeName, Problem, ProblemKind, clock};
use floodwall_store::{Guard, Health, Mirror, Op, Txn, View};
use parking_lot::RwLock;
use prometheus_client::registry::Registry;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::claims::Claims;
use super::health::Metrics;
use super::records::Place;
use super::{ClockReport, Generator, Machines};
use crate::time::date;
use crate::{DEFAULT_GENERATOR, Issuer, IssuerKind, Layout, LayoutSpec, Preset, Reservations};

const MOST_GENERATORS: usize = 1000;

/// IDs on one server. It checks no permissions, and leaves what an operator writes to be audited.
pub struct Generators {
    mirror: Mirror,
    pub(super) node: NodeName,
    pub(super) claims: Arc<Claims>,
    pub(super) issuers: RwLock<BTreeMap<Name, Arc<Issuer>>>,
    keepers: TaskTracker,
    stop_keepers: CancellationToken,
}

impl Generators {
    /// Knows no generator until its [`Self::view`] is loaded.
    pub fn new(mirror: Mirror, node: NodeName, metrics: &mut Registry) -> Arc<Self> {
        let claims = Arc::new(Claims {
            ledger: Arc::default(),
            store: Box::new(mirror.clone()),
            clock: clock::server().clone(),
        });
        let (issuers, keepers, stop_keepers) = Default::default();
        let generators = Arc::new(Self { mirror, node, claims, issuers, keepers, stop_keepers });
        metrics.register_collector(Box::new(Metrics(generators.clone())));
        generators
    }

    /// What the mirror keeps up to date.
    pub fn view(&self) -> Arc<dyn View> {
        self.claims.ledger.clone()
    }

    /// Makes the default generator on a new store, and claims a machine ID of it. Fails if the store has
    /// another layout than `wanted`; a claim that is refused only refuses IDs.
    ///
    /// It anchors the server's clock, unless the store shows that clock to be wrong.
    pub async fn start(&self, wanted: Option<&LayoutSpec>) -> Result<(), Problem> {
        let name = Name::new(DEFAULT_GENERATOR)?;
        if self.known_layout(&name).is_err() {
            let layout =
                wanted.map_or(Ok(Preset::Default.layout()), |spec| spec.resolve(self.claims.clock.millis()))?;
            self.claims.store.write(creation(&name, &layout)).await?;
        }
        if let Some(spec) = wanted {
            self.confirm(&name, spec).await?;
        }
        if !self.mirror.store().is_shared() {
            // They are this server's before a crash. Each start renews every lease, so a crash loop would keep them.
            let ops = self.claims.ledger.books.read().end_server_leases();
            for ops in ops.chunks(Txn::MAX_PARTS) {
                if let Err(cause) = self.claims.store.write(Txn::new([], ops)).await {
                    tracing::debug!(%cause, "cannot end the last run's claims; they will lapse");
                }
            }
        }
        let (layout, now) = (self.layout(&name).await?, self.claims.clock.millis());
        if self.claims.ledger.books.read().check_clock(&name, &layout, &self.node, now).is_ok() {
            self.claims.clock.anchor();
        }
        drop(self.issuer(&name).await?.reserved().await);
        Ok(())
    }

    /// Waits for `stop`, then gives back this server's machine IDs.
    pub async fn run(self: Arc<Self>, stop: CancellationToken) {
        // A keeper ends early only by a panic, and then cancels its own token.
        self.stop_keepers.run_until_cancelled(stop.cancelled()).await;
        self.stop_keepers.cancel();
        self.keepers.close();
        self.keepers.wait().await;
    }

    /// This server's issuer for `generator`. The first call starts its claim.
    pub async fn issuer(&self, generator: &str) -> Result<Arc<Issuer>, Problem> {
        if let Some(issuer) = self.issuers.read().get(generator) {
            return Ok(issuer.clone());
        }
        let (name, layout) = (Name::in_field("generator", generator)?, Box::pin(self.layout(generator)).await?);
        let start = |name: &Name| {
            let issuer = Issuer::new(name.clone(), layout, self.claims.clock.clone());
            let (kept, claims, node) = (issuer.clone(), self.claims.clone(), self.node.clone());
            let stop = self.stop_keepers.clone();
            self.keepers.spawn(async move {
                let _stop_all_on_panic = stop.clone().drop_guard();
                kept.keep_reserved(&*claims, IssuerKind::Server, node, stop).await;
            });
            issuer
        };
        Ok(self.issuers.write().entry(name).or_insert_with_key(start).clone())
    }

    /// Where issuers in applications get their machine IDs.
    pub fn reservations(&self) -> &dyn Reservations {
        &*self.claims
    }

    /// The layout of `generator`, even if it was made too recently for the mirror to show it.
    pub async fn layout(&self, generator: &str) -> Result<Layout, Problem> {
        let (known, store) = (self.known_layout(generator), self.mirror.store());
        if known.is_err()
            && self.mirror.health() != Health::Stale
            && let Some(entry) = store.get(&Place::Layout(Name::in_field("generator", generator)?).key()).await?
        {
            self.mirror.reach(entry.modified).await?;
            return self.known_layout(generator);
        }
        known
    }

    fn known_layout(&self, generator: &str) -> Result<Layout, Problem> {
        self.claims.ledger.books.read().layout(generator)
    }

    /// The write that makes a generator, or `None` if it exists. Follow it with [`Self::confirm`].
    pub fn plan_creation(&self, name: &Name, spec: &LayoutSpec) -> Result<Option<(Layout, Txn)>, Problem> {
        let books = self.claims.ledger.books.read();
        if books.layouts.contains_key(name) {
            return Ok(None);
        }
        if books.layouts.len() >= MOST_GENERATORS {
            return Err(Problem::new(ProblemKind::Exhausted, format!("there may be {MOST_GENERATORS} generators")));
        }
        let layout = spec.resolve(self.claims.clock.millis())?;
        Ok(Some((layout, creation(name, &layout))))
    }

    /// Fails unless the generator has the layout that `spec` asks for.
    pub async fn confirm(&self, name: &Name, spec: &LayoutSpec) -> Result<(), Problem> {
        let stored = self.layout(name).await?;
        if spec.describes(&stored)? {
            return Ok(());
        }
        let detail = format!("generator \"{name}\" has another layout, which can never change: {stored}");
        Err(Problem::new(ProblemKind::Conflict, detail))
    }

    /// Every generator, by name.
    pub fn list(&self) -> Vec<Generator> {
        let (books, now) = (self.claims.ledger.books.read(), self.claims.clock.millis());
        books.layouts.iter().map(|(name, layout)| books.generator(name, layout, now)).collect()
    }

    /// One generator.
    pub async fn describe(&self, name: &Name) -> Result<Generator, Problem> {
        let layout = self.layout(name).await?;
        Ok(self.claims.ledger.books.read().generator(name, &layout, self.claims.clock.millis()))
    }

    /// Who holds which machine ID of a generator.
    pub async fn machines(&self, name: &Name) -> Result<Machines, Problem> {
        let layout = self.layout(name).await?;
        Ok(self.claims.ledger.survey(name, &layout, self.claims.clock.millis()))
    }

    /// Every node's report, the latest time first.
    pub fn reports(&self) -> Vec<ClockReport> {
        let books = self.claims.ledger.books.read();
        let reports =
            books.reports.iter().map(|(node, report)| ClockReport { node: node.clone(), time: date(report.time) });
        let mut reports: Vec<_> = reports.collect();
        reports.sort_by_key(|report| std::cmp::Reverse(report.time));
        reports
    }

    /// The write that clears a node's report. It is refused if there is none. Follow it with [`Self::retry_claims`].
    pub fn plan_clearing(&self, node: &NodeName) -> Txn {
        let key = Place::Report(node.clone()).key();
        Txn::new([Guard::Present(key.clone())], [Op::Delete(key)])
    }

    /// Makes this server's refused issuers try again before they answer another call.
    pub async fn retry_claims(&self) {
        let issuers: Vec<_> = self.issuers.read().values().filter(|issuer| !issuer.is_reserved()).cloned().collect();
        for issuer in issuers {
            issuer.trouble.send_replace(None);
            drop(issuer.reserved().await);
        }
    }
}

fn creation(name: &Name, layout: &Layout) -> Txn {
    let place = Place::Layout(name.clone());
    Txn::new([Guard::absent(place.key())], [place.put(layout)])
}
