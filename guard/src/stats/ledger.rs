//! Collects statistics: a ledger counts the current second, and hands finished ones to the backlog.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;

use parking_lot::Mutex;

use super::Stats;
use crate::clock::SECOND;

/// What nobody drains is dropped, oldest first, past either of these.
const KEPT_SECONDS: u64 = 60;
const KEPT_ENTRIES: usize = 50_000;

/// Finished seconds, by Unix time and resource.
pub(crate) struct Backlog {
    seconds: Mutex<BTreeMap<(u64, Arc<str>), Stats>>,
    unix_origin: u64,
}

impl Backlog {
    pub fn new(unix_origin: u64) -> Self {
        Self { seconds: Mutex::default(), unix_origin }
    }

    pub fn second_of(&self, now: u64) -> u64 {
        (self.unix_origin + now) / SECOND
    }

    /// Removes and returns all that is earlier than `second`.
    pub fn take_before(&self, second: u64) -> BTreeMap<(u64, Arc<str>), Stats> {
        let mut seconds = self.seconds.lock();
        let later = seconds.split_off(&(second, "".into()));
        mem::replace(&mut seconds, later)
    }

    fn file(&self, second: u64, resource: &Arc<str>, stats: &Stats) {
        let mut seconds = self.seconds.lock();
        seconds.entry((second, resource.clone())).or_default().merge(stats);
        while seconds.len() > KEPT_ENTRIES || seconds.keys().next().is_some_and(|(old, _)| old + KEPT_SECONDS <= second)
        {
            seconds.pop_first();
        }
    }
}

/// One resource's counts on one stripe. Aligned so that no two stripes write to one cache line.
#[repr(align(64))]
pub(crate) struct Ledger {
    page: Mutex<Page>,
    resource: Arc<str>,
    backlog: Arc<Backlog>,
}

struct Page {
    stats: Stats,
    second: u64,
    /// The instant at which `second` is over.
    ends: u64,
    written_at: u64,
}

impl Ledger {
    pub fn new(resource: &str, backlog: Arc<Backlog>, now: u64) -> Self {
        let page = Page { stats: Stats::default(), second: backlog.second_of(now), ends: 0, written_at: now };
        Self { page: Mutex::new(page), resource: resource.into(), backlog }
    }

    #[inline]
    pub fn is_for(&self, backlog: &Arc<Backlog>, resource: &str) -> bool {
        Arc::ptr_eq(&self.backlog, backlog) && *self.resource == *resource
    }

    #[inline]
    pub fn write(&self, now: u64, count: impl FnOnce(&mut Stats)) {
        let mut page = self.page.lock();
        if now >= page.ends {
            self.turn(&mut page, now);
        }
        page.written_at = now;
        count(&mut page.stats);
    }

    /// Files the seconds that are over, and returns how long nothing has been counted.
    pub fn flush(&self, now: u64) -> u64 {
        let mut page = self.page.lock();
        if now >= page.ends {
            self.turn(&mut page, now);
        }
        now.saturating_sub(page.written_at)
    }

    /// Files the current second too, but for its calls in flight, which only its end can tell.
    pub fn flush_unfinished(&self) {
        let page = &mut *self.page.lock();
        let in_flight = mem::take(&mut page.stats.in_flight);
        self.file(page);
        page.stats.in_flight = in_flight;
    }

    fn file(&self, page: &mut Page) {
        if page.stats != Stats::default() {
            self.backlog.file(page.second, &self.resource, &page.stats);
            let latency = mem::take(&mut page.stats.latency).cleared();
            page.stats = Stats { in_flight: page.stats.in_flight, latency, ..Stats::default() };
        }
    }

    #[cold]
    fn turn(&self, page: &mut Page, now: u64) {
        let current = self.backlog.second_of(now);
        self.file(page);
        // Calls that hang must show in the seconds in which nothing else happened.
        if page.stats.in_flight > 0 {
            let quiet = (page.second + 1).max(current.saturating_sub(KEPT_SECONDS))..current;
            quiet.for_each(|second| self.backlog.file(second, &self.resource, &page.stats));
        }
        page.second = current;
        page.ends = (current + 1) * SECOND - self.backlog.unix_origin;
    }
}

/// A call can slip into a lane just as it is swept away, and must still be counted.
impl Drop for Ledger {
    fn drop(&mut self) {
        self.flush_unfinished();
    }
}
