//! The limits: their defaults, and those that an admin has set, at `quotas/total` and `quotas/namespaces/NAME`.

use std::collections::HashMap;

use async_trait::async_trait;
use floodwall_access::{Act, Caller, Reason, Role};
use floodwall_model::{Namespace, Problem, Revision, Size};
use floodwall_store::{Entry, Error, Event, Key, Op, Snapshot, Txn, View};
use parking_lot::RwLock;

use crate::Quotas;

const ROOT: &str = "quotas";
const TOTAL: &str = "quotas/total";
const NAMESPACES: &str = "quotas/namespaces";
const DEFAULT_TOTAL: u64 = 1 << 30;
const DEFAULT_FOR_A_NAMESPACE: u64 = 256 << 20;

/// By namespace. The total has none.
#[derive(Default)]
pub(crate) struct Limits(pub(crate) RwLock<HashMap<Option<Namespace>, u64>>);

fn set(limits: &mut HashMap<Option<Namespace>, u64>, key: &Key, entry: Option<&Entry>) {
    let namespace = key.below(NAMESPACES).and_then(|[name]| Namespace::new(&name).ok());
    if namespace.is_some() || key.as_str() == TOTAL {
        limits.remove(&namespace);
        let read = |entry: &Entry| entry.json().inspect_err(|cause| tracing::error!(%cause, "ignoring a quota")).ok();
        limits.extend(entry.and_then(read).map(|bytes| (namespace, bytes)));
    }
}

#[async_trait]
impl View for Limits {
    fn root(&self) -> &'static str {
        ROOT
    }

    async fn load(&self, snapshot: &Snapshot) -> Result<(), Error> {
        let mut limits = HashMap::new();
        snapshot.each(Key::new(ROOT), |entry| set(&mut limits, &entry.key, Some(&entry))).await?;
        *self.0.write() = limits;
        Ok(())
    }

    fn apply(&self, _: Revision, events: &[Event]) {
        events.iter().for_each(|event| set(&mut self.0.write(), event.key(), event.entry()));
    }
}

impl Quotas {
    /// The other half of a store is for what it keeps beside our bytes: its indexes, free pages and uncompacted history.
    fn most_in_all(&self) -> u64 {
        self.mirror.store().space().capacity.map_or(u64::MAX, |capacity| capacity / 2)
    }

    pub(crate) fn total_limit(&self) -> u64 {
        let set = self.limits.0.read().get(&None).copied();
        // All but history is held in memory, and a reload holds it twice.
        set.unwrap_or(DEFAULT_TOTAL.min(self.memory / 3)).min(self.most_in_all())
    }

    pub(crate) fn default_limit(total_limit: u64) -> u64 {
        DEFAULT_FOR_A_NAMESPACE.min(total_limit / 2)
    }

    pub(crate) fn limit_of(&self, namespace: &Namespace, total_limit: u64) -> u64 {
        let set = self.limits.0.read().get(&Some(namespace.clone())).copied();
        set.unwrap_or(Self::default_limit(total_limit))
    }

    /// Sets the quota of `namespace`, or else the total. Without a `limit` it goes back to the default.
    pub async fn set(
        &self,
        caller: &Caller,
        namespace: Option<&Namespace>,
        limit: Option<Size>,
        reason: Option<Reason>,
    ) -> Result<(), Problem> {
        // A namespace's own admin must not take from the others.
        caller.require_everywhere(Role::Admin)?;
        let (key, most, way_out) = match namespace {
            Some(name) => (Key::new(NAMESPACES).join(name), self.total_limit(), "the total; raise that first"),
            None => (Key::new(TOTAL), self.most_in_all(), "half of the store's size; give the store more first"),
        };
        let op = match limit {
            Some(limit) if limit.0 > most => {
                return Err(Problem::invalid(
                    "limit",
                    format!("is {limit}, and may be at most {}, {way_out}", Size(most)),
                ));
            }
            Some(Size(bytes)) => Op::put_json(key, &bytes, None),
            None => Op::Delete(key),
        };
        let act = Act::new("quota.set", None, namespace.map_or("all namespaces", |name| name));
        let act = act.with_detail(limit.map_or("the default".into(), |limit| limit.to_string())).with_reason(reason);
        self.audit.commit(caller, [act], Txn::new([], [op])).await?;
        Ok(())
    }
}
