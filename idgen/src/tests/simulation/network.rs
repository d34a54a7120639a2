//! Servers whose books lag, and two unreliable hops: from issuer to server, and from server to store.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use async_trait::async_trait;
use floodwall_model::{Problem, Revision};
use floodwall_store::{Error, LeaseId, Op, Txn, View};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

use super::store::Store;
use super::{Without, World, chance, up_to};
use crate::stored::{Claims, Ledger, Writer};
use crate::tests::FakeTime;
use crate::{Clock, Grant, Machines, Request, Reservations};

const SERVERS: usize = 3;

fn no_answer() -> Error {
    Error::Unavailable("no answer".into())
}

/// Runs `call` at the far end of a hop. It or its reply may be lost, and it may run long after the caller gave up.
async fn hop<T: Send + 'static>(call: impl Future<Output = T> + Send + 'static) -> Result<T, Error> {
    if chance(0.03) {
        return Err(no_answer());
    }
    let delay = || if chance(0.02) { up_to(20_000) } else { up_to(30) };
    let delivery = tokio::spawn(async move {
        sleep(delay()).await;
        let reply = call.await;
        sleep(delay()).await;
        (!chance(0.03)).then_some(reply)
    });
    timeout(Duration::from_secs(5), delivery).await.ok().and_then(Result::unwrap).ok_or_else(no_answer)
}

pub(super) struct Cluster {
    pub(super) store: Arc<Mutex<Store>>,
    pub(super) stopped: Arc<AtomicBool>,
    servers: Vec<Arc<Claims>>,
}

impl Cluster {
    pub(super) fn start(origin: Instant, keys: Vec<Op>, without: Option<Without>) -> Arc<Self> {
        let (store, stopped) = (Arc::<Mutex<Store>>::default(), Arc::<AtomicBool>::default());
        store.lock().ignores_guards = without == Some(Without::RevisionGuard);
        store.lock().write(keys);
        let start_server = |_| {
            let (ledger, shown) = Default::default();
            let mirror = Mirror { store: store.clone(), stopped: stopped.clone(), ledger, shown };
            mirror.follow();
            let lagging = mirror.clone();
            tokio::spawn(async move {
                loop {
                    sleep(up_to(3000)).await;
                    lagging.follow();
                }
            });
            let clock = Clock::new(FakeTime::new(origin));
            Arc::new(Claims { ledger: mirror.ledger.clone(), store: Box::new(mirror), clock })
        };
        Arc::new(Self { servers: (0..SERVERS).map(start_server).collect(), store, stopped })
    }

    /// The machine IDs, as one server shows them.
    pub(super) fn machines(&self, world: &World) -> Machines {
        let server = &self.servers[0];
        server.ledger.survey(&world.generator, &world.layout, server.clock.millis())
    }
}

#[derive(Clone)]
struct Mirror {
    store: Arc<Mutex<Store>>,
    stopped: Arc<AtomicBool>,
    ledger: Arc<Ledger>,
    shown: Arc<Mutex<usize>>,
}

impl Mirror {
    fn follow(&self) {
        let (mut store, mut shown) = (self.store.lock(), self.shown.lock());
        store.expire_leases();
        for events in &store.log[*shown..] {
            *shown += 1;
            self.ledger.apply(Revision(*shown as u64), events);
        }
    }

    async fn call<T: Send + 'static>(&self, call: impl FnOnce(&mut Store) -> T + Send + 'static) -> Result<T, Error> {
        let Self { store, stopped, .. } = self.clone();
        hop(async move { if stopped.load(Relaxed) { Err(no_answer()) } else { Ok(call(&mut store.lock())) } }).await?
    }
}

#[async_trait]
impl Writer for Mirror {
    async fn write(&self, txn: Txn) -> Result<bool, Error> {
        self.call(|store| store.txn(txn)).await?.inspect(|_| self.follow())
    }

    async fn catch_up(&self) -> Result<(), Error> {
        self.call(|_| ()).await.inspect(|()| self.follow())
    }

    async fn lease(&self, ttl: Duration) -> Result<LeaseId, Error> {
        self.call(move |store| store.lease(ttl)).await
    }

    async fn renew(&self, lease: LeaseId) -> Result<(), Error> {
        self.call(move |store| store.renew(lease)).await?
    }
}

/// One node's way to the servers.
pub(super) struct Uplink {
    pub(super) world: Arc<World>,
    pub(super) cut_until: Arc<Mutex<Instant>>,
}

impl Uplink {
    /// Calls any server, and now and then a second one as well.
    async fn call<T: Send + 'static, F: Future<Output = Result<T, Problem>> + Send + 'static>(
        &self,
        request: &Request,
        call: impl Fn(Arc<Claims>, Request) -> F,
    ) -> Result<T, Problem> {
        if Instant::now() < *self.cut_until.lock() {
            return Err(no_answer().into());
        }
        let send = || hop(call(self.world.cluster.lock().servers[fastrand::usize(..SERVERS)].clone(), request.clone()));
        if chance(0.05) {
            tokio::spawn(send());
        }
        send().await?
    }

    fn as_understood(&self, grant: Grant) -> Grant {
        let overrun = if self.world.without == Some(Without::ReservationEnd) { 3_600_000 } else { 0 };
        Grant { until: grant.until + overrun, ..grant }
    }
}

#[async_trait]
impl Reservations for Uplink {
    async fn claim(&self, request: &Request) -> Result<Grant, Problem> {
        let grant = self.call(request, |server, request| async move { server.claim(&request).await }).await?;
        Ok(self.as_understood(grant))
    }

    async fn extend(&self, machine: u32, request: &Request) -> Result<Option<Grant>, Problem> {
        let grant = self.call(request, |server, request| async move { server.extend(machine, &request).await }).await?;
        Ok(grant.map(|grant| self.as_understood(grant)))
    }

    async fn release(&self, machine: u32, request: &Request) -> Result<(), Problem> {
        self.call(request, |server, request| async move { server.release(machine, &request).await }).await
    }
}
