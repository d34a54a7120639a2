//! Lease timers. Which keys a lease holds is on disk; when it runs out is only here.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::{Error, Lease, LeaseId};

#[derive(Default)]
pub(super) struct Leases {
    timers: Mutex<Timers>,
    /// Tells the writer that the earliest deadline has moved closer.
    pub(super) sooner: Notify,
}

struct Timers {
    live: HashMap<LeaseId, Timer>,
    /// When to look at each lease next. A renewal leaves this alone, so it costs one map write.
    checks: BinaryHeap<Reverse<(Millis, LeaseId)>>,
    last_id: i64,
    origin: Instant,
}

/// Milliseconds since `origin`: half the size of an `Instant`, of which there would be two per instance.
type Millis = u64;

struct Timer {
    ttl: Millis,
    deadline: Millis,
}

impl Default for Timers {
    fn default() -> Self {
        // Rising IDs make the lease table append-only; a random start keeps them apart from earlier runs'.
        let last_id = fastrand::i64(1..1 << 62);
        Self { live: HashMap::new(), checks: BinaryHeap::new(), last_id, origin: Instant::now() }
    }
}

impl Timers {
    fn millis(&self, now: Instant) -> Millis {
        now.duration_since(self.origin).as_millis() as Millis
    }

    /// Returns whether this is now the earliest deadline.
    fn start(&mut self, lease: Lease, now: Instant) -> bool {
        let ttl = lease.ttl.as_millis() as Millis;
        // `millis` rounds down, and a lease must never end early.
        let deadline = self.millis(now) + 1 + ttl;
        let earliest = self.checks.peek().is_none_or(|Reverse((next, _))| deadline < *next);
        self.live.insert(lease.id, Timer { ttl, deadline });
        self.checks.push(Reverse((deadline, lease.id)));
        earliest
    }
}

impl Leases {
    pub(super) fn grant(&self, ttl: Duration, now: Instant) -> Lease {
        let mut timers = self.timers.lock();
        timers.last_id += 1;
        let lease = Lease { id: LeaseId(timers.last_id), ttl };
        if timers.start(lease, now) {
            self.sooner.notify_one();
        }
        lease
    }

    /// Gives each of the leases found on disk a fresh TTL.
    pub(super) fn resume(&self, leases: Vec<Lease>, now: Instant) {
        let mut timers = self.timers.lock();
        for lease in leases {
            timers.start(lease, now);
        }
    }

    pub(super) fn renew(&self, lease: LeaseId, now: Instant) -> Result<(), Error> {
        let mut timers = self.timers.lock();
        let now = timers.millis(now);
        let timer = timers.live.get_mut(&lease).ok_or(Error::LeaseGone)?;
        timer.deadline = now + 1 + timer.ttl;
        Ok(())
    }

    pub(super) fn ttl(&self, lease: LeaseId) -> Option<Duration> {
        self.timers.lock().live.get(&lease).map(|timer| Duration::from_millis(timer.ttl))
    }

    pub(super) fn forget(&self, lease: LeaseId) {
        let timers = &mut *self.timers.lock();
        timers.live.remove(&lease);
        // Otherwise long leases that are revoked early would pile up here until their deadlines.
        if timers.checks.len() > 2 * timers.live.len() + 1024 {
            timers.checks.retain(|Reverse((_, lease))| timers.live.contains_key(lease));
        }
    }

    pub(super) fn next_check(&self) -> Option<Instant> {
        let timers = self.timers.lock();
        timers.checks.peek().map(|Reverse((at, _))| timers.origin + Duration::from_millis(*at))
    }

    /// Ends up to `most` leases that have run out, and returns them.
    pub(super) fn expire(&self, now: Instant, most: usize) -> Vec<LeaseId> {
        let mut timers = self.timers.lock();
        let now = timers.millis(now);
        let mut ended = Vec::new();
        while let Some(&Reverse((at, lease))) = timers.checks.peek()
            && at <= now
            && ended.len() < most
        {
            timers.checks.pop();
            match timers.live.get(&lease).map(|timer| timer.deadline) {
                Some(deadline) if deadline > now => timers.checks.push(Reverse((deadline, lease))),
                Some(_) => {
                    timers.live.remove(&lease);
                    ended.push(lease);
                }
                None => {}
            }
        }
        ended
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lease_ends_one_ttl_after_its_last_renewal() {
        let (leases, start) = (Leases::default(), Instant::now());
        let at = |millis| start + Duration::from_millis(millis);
        let lease = leases.grant(Duration::from_secs(10), start).id;
        leases.renew(lease, at(9_000)).unwrap();
        assert_eq!(leases.expire(at(18_999), 10), []);
        assert_eq!(leases.expire(at(19_002), 10), [lease]);
        assert_eq!(leases.renew(lease, at(19_003)), Err(Error::LeaseGone));
    }
}
