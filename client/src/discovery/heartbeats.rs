//! Keeps all of a client's instances registered, with as few calls as their TTLs allow.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use floodwall_proto::v1::registry_client::RegistryClient;
use floodwall_proto::v1::{HeartbeatRequest, InstanceBeat};
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore};
use tokio::time::{Instant, timeout_at};

use super::enrolment::{Enrolment, Standing};
use crate::link::{Link, Repeat};

/// With the longest names, this many still fit in one message.
const BEATS_A_CALL: usize = 2000;
const WRITES_AT_ONCE: usize = 64;
/// A heartbeat gets until the next is due, or this long, so that a silent server costs no instance its TTL.
const LEAST_PATIENCE: Duration = Duration::from_secs(1);
const IDLE: Duration = Duration::from_secs(3600);

pub(super) struct Heartbeats {
    link: Link,
    enrolled: Mutex<HashMap<u64, Arc<Enrolment>>>,
    /// Those whose handle was dropped, which may have been outside a runtime.
    abandoned: Mutex<Vec<Arc<Enrolment>>>,
    next_key: AtomicU64,
    /// When the task will wake by itself.
    alarm: Mutex<Instant>,
    wake: Notify,
    writes: Semaphore,
}

impl Heartbeats {
    pub(super) fn start(link: &Link) -> Arc<Self> {
        let (enrolled, abandoned, next_key, wake) = Default::default();
        let (alarm, writes) = (Mutex::new(Instant::now()), Semaphore::new(WRITES_AT_ONCE));
        let heartbeats = Arc::new(Self { link: link.clone(), enrolled, abandoned, next_key, alarm, wake, writes });
        link.spawn_to_the_end(heartbeats.clone().run());
        heartbeats
    }

    /// Takes charge of `enrolment`, under the key returned.
    pub(super) fn add(&self, enrolment: &Arc<Enrolment>) -> u64 {
        let key = self.next_key.fetch_add(1, Ordering::Relaxed);
        self.enrolled.lock().insert(key, enrolment.clone());
        self.reschedule(enrolment);
        key
    }

    /// Wakes the task only if need be: it looks at every instance, and thousands may be added in a row.
    pub(super) fn reschedule(&self, enrolment: &Enrolment) {
        let due = enrolment.book.lock().due;
        if due < *self.alarm.lock() {
            self.wake.notify_one();
        }
    }

    pub(super) fn remove(&self, key: u64) -> Option<Arc<Enrolment>> {
        self.enrolled.lock().remove(&key)
    }

    /// Deregisters in the background.
    pub(super) fn abandon(&self, key: u64) {
        if let Some(enrolment) = self.remove(key) {
            self.abandoned.lock().push(enrolment);
            self.wake.notify_one();
        }
    }

    async fn run(self: Arc<Self>) {
        while !self.link.closing().is_cancelled() {
            self.withdraw(std::mem::take(&mut self.abandoned.lock()));
            let alarm = self.serve_those_due();
            self.link.closing().run_until_cancelled(timeout_at(alarm, self.wake.notified())).await;
        }
        let mut left: Vec<_> = self.enrolled.lock().drain().map(|(_, enrolment)| enrolment).collect();
        left.append(&mut self.abandoned.lock());
        self.withdraw(left);
    }

    fn withdraw(self: &Arc<Self>, enrolments: Vec<Arc<Enrolment>>) {
        for enrolment in enrolments {
            let this = self.clone();
            self.link.spawn_to_the_end(async move {
                // Only after any write of its own, which may itself be waiting for a permit.
                drop(enrolment.turn().await);
                let _permit = this.writes.acquire().await;
                if let Err(cause) = enrolment.withdraw(&this.link).await {
                    tracing::warn!(%cause, "cannot deregister; the instance will expire instead");
                }
            });
        }
    }

    /// Starts the calls that are due, and returns when the next will be.
    fn serve_those_due(self: &Arc<Self>) -> Instant {
        let now = Instant::now();
        let (mut beats, mut patience) = (Vec::new(), self.link.settings().timeout);
        let mut alarm = self.alarm.lock();
        *alarm = now + IDLE;
        let enrolled = self.enrolled.lock();
        let any_due = enrolled.values().any(|enrolment| enrolment.book.lock().due <= now);
        for enrolment in enrolled.values() {
            let mut book = enrolment.book.lock();
            // Those nearly due come along, so that instances with one TTL soon share a call.
            if any_due && book.due <= now + book.period() / 2 {
                book.due = now + book.period();
                patience = patience.min(book.period().max(LEAST_PATIENCE));
                beats.extend(book.beat().map(|beat| (beat, enrolment.clone())));
                if matches!(book.standing, Standing::Pending(_)) {
                    book.retry_soon();
                    self.restore(enrolment.clone());
                }
            }
            *alarm = book.due.min(*alarm);
        }
        if !beats.is_empty() {
            let this = self.clone();
            self.link.spawn(async move {
                join_all(beats.chunks(BEATS_A_CALL).map(|batch| this.beat(batch, patience))).await;
            });
        }
        *alarm
    }

    fn restore(self: &Arc<Self>, enrolment: Arc<Enrolment>) {
        let (this, Some(turn)) = (self.clone(), enrolment.free_turn()) else { return };
        // Once sent it is not cancelled, or closing could not deregister it.
        self.link.spawn_to_the_end(async move {
            let Some(_permit) = this.link.closing().run_until_cancelled(this.writes.acquire()).await else { return };
            enrolment.restore(&this.link, turn).await;
            this.reschedule(&enrolment);
        });
    }

    async fn beat(&self, batch: &[(InstanceBeat, Arc<Enrolment>)], patience: Duration) {
        let instances = batch.iter().map(|(beat, _)| beat.clone()).collect();
        let request = &HeartbeatRequest { namespace: self.link.settings().namespace.to_string(), instances };
        let heartbeat = async |connection| RegistryClient::new(connection).heartbeat(request.clone()).await;
        let books = batch.iter().map(|(_, enrolment)| enrolment.book.lock());
        match self.link.call_within(patience, Repeat::Freely, heartbeat).await {
            Ok(reply) => books.zip(reply.outcomes()).for_each(|(mut book, outcome)| book.hear(outcome)),
            Err(cause) => {
                tracing::debug!(%cause, "a heartbeat failed");
                books.for_each(|mut book| book.retry_soon());
            }
        }
        self.wake.notify_one();
    }
}
