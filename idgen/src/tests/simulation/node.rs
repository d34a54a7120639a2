//! A machine that runs one issuing process after another.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::ready;
use std::time::Duration;

use floodwall_model::NodeName;
use parking_lot::Mutex;
use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;

use super::network::Uplink;
use super::{World, chance, up_to};
use crate::tests::FakeTime;
use crate::{Clock, Issuer, IssuerKind, Tag};

pub(super) struct Node {
    pub(super) time: FakeTime,
    name: NodeName,
    paused_until: Arc<Mutex<Instant>>,
    cut_until: Arc<Mutex<Instant>>,
    stop: CancellationToken,
    process: AbortHandle,
}

impl Node {
    /// A new machine, whose clock is a little wrong.
    pub(super) fn start(world: &Arc<World>) -> Self {
        let time = FakeTime::new(world.origin);
        time.step(fastrand::i64(-5000..5000));
        Self::run(world, NodeName::new(&fastrand::u32(..).to_string()).unwrap(), time)
    }

    fn run(world: &Arc<World>, name: NodeName, time: FakeTime) -> Self {
        let [paused_until, cut_until] = [(); 2].map(|()| Arc::new(Mutex::new(Instant::now())));
        let stop = CancellationToken::new();
        let uplink = Uplink { world: world.clone(), cut_until: cut_until.clone() };
        let process = process(uplink, name.clone(), time.clone(), stop.clone());
        let process = tokio::spawn(pausable(process, paused_until.clone())).abort_handle();
        Self { time, name, paused_until, cut_until, stop, process }
    }

    pub(super) fn pause(&self, length: Duration) {
        *self.paused_until.lock() = Instant::now() + length;
    }

    pub(super) fn cut_off(&self, length: Duration) {
        *self.cut_until.lock() = Instant::now() + length;
    }

    pub(super) fn crash_and_restart(&mut self, world: &Arc<World>) {
        self.crash();
        self.stop_and_restart(world);
    }

    pub(super) fn crash(&self) {
        self.process.abort();
    }

    /// Starts another process on the same machine.
    pub(super) fn restart(&mut self, world: &Arc<World>) {
        *self = Self::run(world, self.name.clone(), self.time.clone());
    }

    /// The old process stops in its own time. Under a new name, no report guards the new one's clock.
    pub(super) fn stop_and_restart(&mut self, world: &Arc<World>) {
        self.stop.cancel();
        if chance(0.6) { *self = Self::start(world) } else { self.restart(world) }
    }
}

/// Like SIGSTOP: `process` stands still at whatever it was doing.
async fn pausable(process: impl Future<Output = ()>, until: Arc<Mutex<Instant>>) {
    let (mut process, mut pause) = (pin!(process), pin!(sleep_until(Instant::now())));
    poll_fn(|context| {
        let until = *until.lock();
        if Instant::now() < until {
            pause.as_mut().reset(until);
            ready!(pause.as_mut().poll(context));
        }
        process.as_mut().poll(context)
    })
    .await;
}

async fn process(uplink: Uplink, name: NodeName, time: FakeTime, stop: CancellationToken) {
    let world = &uplink.world;
    let issuer = Issuer::new(world.generator.clone(), world.layout, Clock::new(time));
    let kind = if chance(0.3) { IssuerKind::Server } else { IssuerKind::Sdk };
    let keep_then_linger = async {
        issuer.keep_reserved(&uplink, kind, name, stop).await;
        // Callers may go on asking after the release.
        sleep(up_to(2000)).await;
    };
    tokio::select! {
        biased;
        () = keep_then_linger => {}
        () = take_ids(&issuer, world) => {}
    }
}

async fn take_ids(issuer: &Issuer, world: &World) {
    let mut last = 0;
    loop {
        let ids = if chance(0.5) {
            issuer.batch(fastrand::u32(1..16), Tag::default()).await.unwrap_or_default()
        } else {
            let take = |_| issuer.sequencer.take_and_open(issuer.clock.millis(), 0, Tag::default()).ok();
            (0..fastrand::u8(1..8)).filter_map(take).collect()
        };
        for id in ids {
            let mut history = world.history.lock();
            history.falls += usize::from(id <= std::mem::replace(&mut last, id));
            history.repeats += usize::from(!history.ids.insert(id));
        }
        sleep(up_to(1000)).await;
    }
}
