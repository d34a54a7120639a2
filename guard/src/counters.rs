//! A limit's counters: one, or one for each key in bounded memory.
//!
//! Only an idle counter is ever dropped, since a fresh one would be just the same. When the table is
//! full of busy ones, new keys share one counter, so a flood of keys neither frees a limited key nor
//! escapes the limit.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use compact_str::{CompactString, format_compact};
use parking_lot::Mutex;
use xxhash_rust::xxh3::{xxh3_64_with_seed, xxh3_128};

use crate::clock::MILLISECOND;
use crate::fleet::{KeyAccount, KeyCharge};
use crate::rule::{Counting, MAX_NAME_BYTES};

const KEYS_PER_SHARD: usize = 2048;
const MAX_SHARDS: usize = 256;
/// Keeps a flood of new keys from turning each call into a scan.
const SWEEP_EVERY: u64 = 100 * MILLISECOND;

/// `key`, or its hash if it is too long to keep.
#[inline]
pub(crate) fn short_key(key: &str) -> CompactString {
    if key.len() > MAX_NAME_BYTES { format_compact!("{:032x}", xxh3_128(key.as_bytes())) } else { key.into() }
}

pub(crate) trait Counter {
    /// Whether it remembers nothing that a new one would not.
    fn is_idle(&self, now: u64) -> bool;
}

pub(crate) struct Counters<C> {
    /// Counts calls with no key, and those whose key found no room.
    pub shared: C,
    /// Keys with a limit of their own, which always have room.
    named: HashMap<String, C>,
    shards: Box<[Mutex<Shard<C>>]>,
    seed: u64,
    room: AtomicUsize,
    /// Present in a server, where all rules share the memory for keys.
    charge: Option<KeyCharge>,
}

struct Shard<C> {
    counters: HashMap<CompactString, C>,
    next_sweep: u64,
}

impl<C: Counter> Counters<C> {
    /// `make` builds a counter from its limit and the counter that it takes over from.
    pub fn new(
        counting: &Counting,
        limit: f64,
        old: Option<&Self>,
        now: u64,
        make: impl Fn(f64, Option<&C>) -> C,
    ) -> Self {
        let keyed = counting.is_per_key() || counting.is_per_caller();
        let shards = if keyed { counting.max_keys().div_ceil(KEYS_PER_SHARD).min(MAX_SHARDS) } else { 0 };
        let limits = counting.key_limits.iter().flatten();
        let mut new = Self {
            shared: make(limit, old.map(|old| &old.shared)),
            named: limits.map(|(key, limit)| (key.clone(), make(limit.0, None))).collect(),
            shards: (0..shards).map(|_| Mutex::new(Shard { counters: HashMap::new(), next_sweep: 0 })).collect(),
            seed: fastrand::u64(..),
            room: AtomicUsize::new(counting.max_keys()),
            charge: old.and_then(|old| old.charge.as_ref()).map(|old| KeyCharge::new(old.account.clone())),
        };
        if let Some(old) = old.filter(|_| keyed) {
            old.each_busy_key(now, |key, counter| {
                if let Some(own) = counting.key_limits.as_ref().and_then(|limits| limits.get(key)) {
                    new.named.insert(key.to_owned(), make(own.0, Some(counter)));
                } else if new.take_room(key) {
                    new.shard(key).lock().counters.insert(key.into(), make(limit, Some(counter)));
                }
            });
        }
        new
    }

    /// Makes new keys count against `account`. There must be none yet.
    pub fn charge_to(&mut self, account: Option<&Arc<KeyAccount>>) {
        self.charge = account.cloned().map(KeyCharge::new);
    }

    /// Gives `key` a counter even if the account is full, so that no key is freed by being restored.
    pub fn readmit(&self, key: &str, make: impl FnOnce() -> C) {
        if self.charge.is_some() && !self.shards.is_empty() && !self.named.contains_key(key) {
            let key = short_key(key);
            let counters = &mut self.shard(&key).lock().counters;
            if !counters.contains_key(&key) && self.take_room(&key) {
                counters.insert(key, make());
            }
        }
    }

    /// Frees the memory of idle keys, which otherwise waits for new keys of this rule.
    pub fn drop_idle_keys(&self, now: u64) {
        for shard in &self.shards {
            let mut shard = shard.lock();
            self.sweep(&mut shard, now);
            shard.counters.shrink_to_fit();
        }
    }

    /// Runs `act` on the counter for `key`, made by `make` if the key is new.
    #[inline]
    pub fn with<T>(&self, key: Option<&str>, now: u64, make: impl FnOnce() -> C, act: impl FnOnce(&C) -> T) -> T {
        match key {
            Some(key) if !self.shards.is_empty() => self.with_key(key, now, make, act),
            _ => act(&self.shared),
        }
    }

    /// Runs `act` on the counter for a [`short_key`], if it has one of its own.
    pub fn find<T>(&self, key: &str, act: impl FnOnce(&C) -> T) -> Option<T> {
        match self.named.get(key) {
            None if !self.shards.is_empty() => self.shard(key).lock().counters.get(key).map(act),
            named => named.map(act),
        }
    }

    pub fn each_busy_key(&self, now: u64, mut visit: impl FnMut(&str, &C)) {
        let mut visit_busy = |key: &str, counter: &C| {
            if !counter.is_idle(now) {
                visit(key, counter);
            }
        };
        self.named.iter().for_each(|(key, counter)| visit_busy(key, counter));
        for shard in &self.shards {
            shard.lock().counters.iter().for_each(|(key, counter)| visit_busy(key, counter));
        }
    }

    fn with_key<T>(&self, key: &str, now: u64, make: impl FnOnce() -> C, act: impl FnOnce(&C) -> T) -> T {
        if key.len() > MAX_NAME_BYTES {
            return self.with_key(&short_key(key), now, make, act);
        }
        if let Some(counter) = self.named.get(key) {
            return act(counter);
        }
        let mut shard = self.shard(key).lock();
        if let Some(counter) = shard.counters.get(key) {
            return act(counter);
        }
        // Sweeping before the map grows keeps memory in step with the busy keys, not with all keys ever seen.
        let crowded = shard.counters.len() == shard.counters.capacity() || self.room.load(Relaxed) == 0;
        if crowded && now >= shard.next_sweep {
            self.sweep(&mut shard, now);
        }
        let has_room = self.charge.as_ref().is_none_or(|charge| charge.has_room_for(key)) && self.take_room(key);
        act(if has_room { shard.counters.entry(key.into()).or_insert_with(make) } else { &self.shared })
    }

    fn sweep(&self, shard: &mut Shard<C>, now: u64) {
        let before = shard.counters.len();
        for (key, _) in shard.counters.extract_if(|_, counter| counter.is_idle(now)) {
            self.charge.iter().for_each(|charge| charge.remove(&key));
        }
        shard.next_sweep = now + SWEEP_EVERY;
        self.room.fetch_add(before - shard.counters.len(), Relaxed);
    }

    fn take_room(&self, key: &str) -> bool {
        let is_taken = self.room.fetch_update(Relaxed, Relaxed, |room| room.checked_sub(1)).is_ok();
        self.charge.iter().filter(|_| is_taken).for_each(|charge| charge.add(key));
        is_taken
    }

    fn shard(&self, key: &str) -> &Mutex<Shard<C>> {
        &self.shards[xxh3_64_with_seed(key.as_bytes(), self.seed) as usize % self.shards.len()]
    }
}
