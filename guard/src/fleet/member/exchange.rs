//! A member's exchanges with the pool. One is under way at a time, so calls that come meanwhile share the next.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::{Allowance, IN_TOUCH, Member};
use crate::clock::{MILLISECOND, SECOND};
use crate::fleet::{HEARTBEAT, LONE_HEARTBEAT, MAX_ASKS, Reply, Request};

const TICK: u64 = 100 * MILLISECOND;
/// A member that uses none of its rules still shows that it exists.
const IDLE_HEARTBEAT: u64 = 5 * SECOND;
/// With no answer for this long the member turns to its shares, even if no call is waiting.
const LATE: Duration = Duration::from_millis(250);
const LOST: Duration = Duration::from_millis(1500);
const RETRY_AFTER: Duration = Duration::from_millis(100);

#[derive(Default)]
struct Schedule {
    next_tick: u64,
    next_heartbeat: u64,
    reported_alone: u64,
}

/// A request, and the allowance behind each of its rules.
struct Round {
    request: Request,
    allowances: Vec<Arc<Allowance>>,
}

impl Member {
    /// Keeps the member in touch for as long as it runs. `exchange` takes a request to the pool, and must not send
    /// it twice.
    pub async fn keep_up<F: Future<Output = Option<Reply>>>(&self, exchange: impl Fn(Request) -> F) -> Infallible {
        let mut schedule = Schedule::default();
        loop {
            _ = timeout(Duration::from_nanos(self.pause()), self.0.wake.notified()).await;
            let Some(round) = self.next_round(&mut schedule) else { continue };
            let mut sending = pin!(exchange(round.request.clone()));
            let reply = match timeout(LATE, &mut sending).await {
                Ok(reply) => reply,
                Err(_) => {
                    // The first exchange may have to connect, or have an owner chosen.
                    if self.0.term.load(Relaxed) != 0 {
                        self.cut_off();
                    }
                    timeout(LOST, sending).await.ok().flatten()
                }
            };
            if let Some(reply) = reply.filter(|reply| reply.rules.len() == round.allowances.len()) {
                schedule.reported_alone += round.request.judged_alone;
                self.settle(&round, &reply);
            } else {
                self.cut_off();
                round.allowances.iter().zip(&round.request.rules).for_each(|(allowance, sent)| allowance.unsend(sent));
                self.allowances().iter().for_each(|allowance| allowance.release_waiters());
                sleep(RETRY_AFTER).await;
            }
        }
    }

    /// The last request of a member that is stopping: it gives back what it holds. None if it holds nothing.
    pub fn farewell(&self) -> Option<Request> {
        self.cut_off();
        let (now, mut room) = (self.0.clock.now(), MAX_ASKS);
        let rules: Vec<_> =
            self.allowances().iter().filter_map(|allowance| allowance.farewell(&mut room, now)).collect();
        (!rules.is_empty()).then(|| Request { rules, ..self.request() })
    }

    fn pause(&self) -> u64 {
        if self.0.is_active.load(Relaxed) || self.is_cut_off() {
            TICK
        } else if self.0.members.load(Relaxed) <= self.0.servers.load(Relaxed) {
            LONE_HEARTBEAT
        } else {
            IDLE_HEARTBEAT
        }
    }

    fn request(&self) -> Request {
        let (servers, term) = (self.0.servers.load(Relaxed), self.0.term.load(Relaxed));
        Request { member: self.0.id.clone(), servers, term, ..Request::default() }
    }

    fn allowances(&self) -> Vec<Arc<Allowance>> {
        let mut allowances = self.0.allowances.lock();
        allowances.retain(|_, allowance| allowance.strong_count() > 0);
        allowances.values().filter_map(std::sync::Weak::upgrade).collect()
    }

    fn next_round(&self, schedule: &mut Schedule) -> Option<Round> {
        let now = self.0.clock.now();
        // What is sent while the pool is silent may reach it much later, so only heartbeats are.
        let is_probe = self.is_cut_off();
        let mut is_heartbeat = false;
        if is_probe || now >= schedule.next_tick || now >= schedule.next_heartbeat {
            schedule.next_tick = now + TICK;
            is_heartbeat = is_probe || now >= schedule.next_heartbeat;
            // Cleared first, so that a rule that comes into use meanwhile is not missed.
            self.0.is_active.store(false, Relaxed);
            let all = self.allowances();
            let in_use = all.iter().filter(|allowance| allowance.tick(is_heartbeat, now)).count();
            self.0.is_active.fetch_or(in_use > 0, Relaxed);
            if all.is_empty() {
                self.0.cut_off_at.store(IN_TOUCH, Relaxed);
                self.0.term.store(0, Relaxed);
                is_heartbeat = false;
            } else if is_heartbeat {
                schedule.next_heartbeat = now + HEARTBEAT;
            }
        }

        let allowances = std::mem::take(&mut *self.0.due.lock());
        let mut room = if is_probe { 0 } else { MAX_ASKS };
        let rules: Vec<_> = allowances.iter().map(|allowance| allowance.request(&mut room, now)).collect();
        let judged_alone = self.0.judged_alone.load(Relaxed) - schedule.reported_alone;
        (is_heartbeat || !rules.is_empty()).then(|| Round {
            request: Request { rules, judged_alone, is_cut_off: is_probe, ..self.request() },
            allowances,
        })
    }

    fn settle(&self, round: &Round, reply: &Reply) {
        let now = self.0.clock.now();
        if reply.members > 0 {
            self.0.members.store(reply.members, Relaxed);
        }
        let is_successor = self.0.term.swap(reply.term, Relaxed) != reply.term && round.request.term != 0;
        for ((allowance, sent), answer) in round.allowances.iter().zip(&round.request.rules).zip(&reply.rules) {
            allowance.settle(sent, answer, now);
        }
        let room_was_left = is_successor || self.is_silent(now);
        if self.0.cut_off_at.swap(IN_TOUCH, Relaxed) != IN_TOUCH || is_successor {
            self.allowances().iter().for_each(|allowance| allowance.reconnect(room_was_left));
        }
    }
}
