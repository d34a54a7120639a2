//! Fixed and sliding windows, as one log of permits and when they lapse.
//!
//! In a fixed window they all lapse at its end. In a sliding one each lapses a period after it was
//! taken, and neighbours share the later time, which bounds the log and never passes too many.

use std::collections::VecDeque;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};

use super::{Demand, Denied, Grant, Size};
use crate::clock::nanos;
use crate::rule::{Algorithm, Rate};
use crate::{Clock, Priority};

const SLICES: u64 = 64;

pub(crate) struct Window {
    log: Mutex<Log>,
    per: u64,
    /// For a fixed window, the offset that puts its edges on multiples of `per` in Unix time.
    phase: Option<u64>,
    /// The permits that each priority may have in use.
    room: [u64; 3],
}

#[derive(Default)]
struct Log {
    entries: VecDeque<Entry>,
    used: u64,
}

#[derive(Clone, Copy)]
struct Entry {
    lapses: u64,
    permits: u64,
}

impl Window {
    pub fn new(rate: &Rate, limit: f64, clock: &Clock) -> Self {
        let per = nanos(rate.per()).max(SLICES);
        let phase = (rate.algorithm() == Algorithm::FixedWindow).then(|| clock.unix_origin() % per);
        // The nudge keeps 100 * 0.29 from rounding down to 28.
        let room = rate.counting.shares().map(|share| (limit * share + 1e-9) as u64);
        Self { log: Mutex::default(), per, phase, room }
    }

    pub fn take(&self, demand: &Demand, now: u64) -> Result<Grant, Denied> {
        let mut log = self.log_at(now);
        self.judge(&log, demand, now)?;
        Ok(Grant { wait: 0, receipt: self.append(&mut log, self.lapse_of(now), demand.cost) })
    }

    pub fn peek(&self, demand: &Demand, now: u64) -> Result<(), Denied> {
        self.judge(&self.log_at(now), demand, now)
    }

    pub fn give_back(&self, cost: u64, lapses: u64) {
        let Log { entries, used } = &mut *self.log.lock();
        if let Some(entry) = entries.iter_mut().rev().find(|entry| self.slice(entry.lapses) == self.slice(lapses)) {
            let returned = cost.min(entry.permits);
            entry.permits -= returned;
            *used -= returned;
        }
    }

    pub fn charge(&self, permits: u64, now: u64) {
        self.append(&mut self.log_at(now), self.lapse_of(now), permits);
    }

    pub fn used(&self, now: u64) -> u64 {
        self.log_at(now).used
    }

    pub fn inherit(&self, old: &Self, now: u64) {
        let (mut log, latest) = (self.log.lock(), self.lapse_of(now));
        for entry in &old.log_at(now).entries {
            let lapses = if self.phase.is_some() { latest } else { (entry.lapses + self.per).saturating_sub(old.per) };
            self.append(&mut log, lapses.min(latest), entry.permits);
        }
    }

    fn log_at(&self, now: u64) -> MutexGuard<'_, Log> {
        let mut log = self.log.lock();
        while let Some(lapsed) = log.entries.pop_front_if(|entry| entry.lapses <= now) {
            log.used -= lapsed.permits;
        }
        log
    }

    /// With nothing in use, any cost that ever fits may pass, whatever its priority.
    fn judge(&self, log: &Log, demand: &Demand, now: u64) -> Result<(), Denied> {
        let retry_at = |at: u64| Err(Denied::RetryAfter(Duration::from_nanos(at - now)));
        match self.room[2] {
            0 => return retry_at(self.lapse_of(now)),
            limit if demand.cost > limit => return Err(Denied::NeverFits),
            _ => {}
        }
        let tolerated = self.room[demand.priority as usize].saturating_sub(demand.cost);
        if log.used <= tolerated {
            return Ok(());
        }
        let mut left = log.used;
        let enough = log.entries.iter().find(|entry| {
            left -= entry.permits;
            left <= tolerated
        });
        retry_at(enough.map_or(now, |entry| entry.lapses))
    }

    /// Returns when the permits lapse.
    fn append(&self, log: &mut Log, lapses: u64, permits: u64) -> u64 {
        let permits = permits.min(u64::MAX - log.used);
        log.used += permits;
        match log.entries.back_mut() {
            // An earlier slice comes from a thread that read the clock before the last one did.
            Some(last) if lapses <= last.lapses || self.slice(lapses) == self.slice(last.lapses) => {
                *last = Entry { lapses: last.lapses.max(lapses), permits: last.permits + permits };
                last.lapses
            }
            _ => {
                log.entries.push_back(Entry { lapses, permits });
                lapses
            }
        }
    }

    pub fn lapse_of(&self, now: u64) -> u64 {
        now + self.per - self.phase.map_or(0, |phase| (now + phase) % self.per)
    }

    fn slice(&self, instant: u64) -> u64 {
        instant / (self.per / SLICES)
    }
}

/// Counting in batches, for a fleet.
impl Window {
    pub fn size(&self, now: u64) -> Size {
        let (largest, ends) = (self.room[2], self.phase.map(|_| self.lapse_of(now)));
        Size { capacity: largest as f64, largest, interval: self.per as f64 / largest as f64, spacing: 0, ends }
    }

    pub fn available(&self, priority: Priority, now: u64) -> u64 {
        self.room[priority as usize].saturating_sub(self.used(now))
    }

    pub fn spend(&self, permits: u64, now: u64) -> Grant {
        Grant { wait: 0, receipt: self.append(&mut self.log_at(now), self.lapse_of(now), permits) }
    }

    /// Adds new permits or forgets old ones.
    pub fn set_used(&self, permits: u64, now: u64) {
        let log = &mut *self.log_at(now);
        for entry in &mut log.entries {
            let forgotten = log.used.saturating_sub(permits).min(entry.permits);
            entry.permits -= forgotten;
            log.used -= forgotten;
        }
        if permits > log.used {
            self.append(log, self.lapse_of(now), permits - log.used);
        }
    }

    /// When permits lapse, and how many.
    pub fn lapses(&self, now: u64) -> Vec<(u64, u64)> {
        self.log_at(now).entries.iter().map(|entry| (entry.lapses, entry.permits)).collect()
    }

    pub fn set_lapses(&self, lapses: impl IntoIterator<Item = (u64, u64)>, now: u64) {
        let (log, latest) = (&mut *self.log.lock(), self.lapse_of(now));
        *log = Log::default();
        for (lapses, permits) in lapses.into_iter().filter(|(lapses, _)| *lapses > now) {
            self.append(log, if self.phase.is_some() { latest } else { lapses.min(latest) }, permits);
        }
    }

    /// As if calls had come evenly at the limit until `instant`, so that room comes back evenly too.
    pub fn empty_at(&self, instant: u64) {
        const PARTS: u64 = 16;
        let (limit, end) = (self.room[2], self.lapse_of(instant));
        if self.phase.is_some() {
            let gone = 1.0 - (end - instant) as f64 / self.per as f64;
            self.set_lapses([(end, (limit as f64 * gone) as u64)], instant);
        } else {
            let part = |n| (instant + self.per / PARTS * n, limit * n / PARTS - limit * (n - 1) / PARTS);
            self.set_lapses((1..=PARTS).map(part), instant);
        }
    }
}
