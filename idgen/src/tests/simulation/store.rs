//! A store in memory: guarded transactions, leases, and a log for each server to follow at its own pace.

use std::collections::BTreeMap;

use floodwall_model::Revision;
use floodwall_store::{Entry, Error, Event, Guard, Key, LeaseId, Op, Txn};
use tokio::time::Instant;

#[derive(Default)]
pub(super) struct Store {
    pub(super) ignores_guards: bool,
    /// The events of each revision, from 1.
    pub(super) log: Vec<Vec<Event>>,
    entries: BTreeMap<Key, Entry>,
    leases: BTreeMap<LeaseId, (std::time::Duration, Instant)>,
    last_lease: i64,
}

impl Store {
    pub(super) fn txn(&mut self, Txn { guards, ops, .. }: Txn) -> Result<bool, Error> {
        self.expire_leases();
        let holds = |guard: &Guard| match guard {
            Guard::Present(key) => self.entries.contains_key(key),
            Guard::Modified(key, at) => self.entries.get(key).map_or(Revision::ZERO, |entry| entry.modified) == *at,
        };
        if !self.ignores_guards && !guards.iter().all(holds) {
            return Ok(false);
        }
        if ops.iter().any(|op| matches!(op, Op::Put { lease: Some(lease), .. } if !self.leases.contains_key(lease))) {
            return Err(Error::LeaseGone);
        }
        self.write(ops);
        Ok(true)
    }

    pub(super) fn write(&mut self, ops: Vec<Op>) {
        let modified = Revision(self.log.len() as u64 + 1);
        let events = ops.into_iter().filter_map(|op| match op {
            Op::Put { key, value, lease } => {
                let entry = Entry { key: key.clone(), value, modified, lease };
                self.entries.insert(key, entry.clone());
                Some(Event::Put(entry))
            }
            Op::Delete(key) => self.entries.remove(&key).map(|_| Event::Delete(key)),
        });
        self.log.push(events.collect());
    }

    pub(super) fn lease(&mut self, ttl: std::time::Duration) -> LeaseId {
        self.last_lease += 1;
        self.leases.insert(LeaseId(self.last_lease), (ttl, Instant::now()));
        LeaseId(self.last_lease)
    }

    pub(super) fn renew(&mut self, lease: LeaseId) -> Result<(), Error> {
        self.expire_leases();
        self.leases.get_mut(&lease).map(|(_, renewed)| *renewed = Instant::now()).ok_or(Error::LeaseGone)
    }

    pub(super) fn revoke_all_leases(&mut self) {
        self.leases.clear();
        self.expire_leases();
    }

    pub(super) fn expire_leases(&mut self) {
        self.leases.retain(|_, (ttl, renewed)| renewed.elapsed() < *ttl);
        let dead = self.entries.values().filter(|entry| entry.lease.is_some_and(|it| !self.leases.contains_key(&it)));
        let deletes: Vec<_> = dead.map(|entry| Op::Delete(entry.key.clone())).collect();
        if !deletes.is_empty() {
            self.write(deletes);
        }
    }

    /// Every key that has no lease.
    pub(super) fn backup(&self) -> Vec<Op> {
        let kept = self.entries.values().filter(|entry| entry.lease.is_none()).cloned();
        kept.map(|Entry { key, value, .. }| Op::Put { key, value, lease: None }).collect()
    }
}
