//! When code last read each switch.
//!
//! Reports land in this server's memory. The store hears of a switch when it is first seen, and then once an
//! hour, which is enough to outlive a restart. A list merges the store's picture with every server's.

use std::collections::{BTreeMap, HashMap};
use std::ops::Bound;
use std::sync::Arc;

use chrono::{DateTime, SubsecRound, TimeDelta, Utc};
use floodwall_access::Caller;
use floodwall_fleet::{Peers, Question};
use floodwall_model::{DocumentName, Namespace, Problem};
use floodwall_store::{Durability, Op, Txn};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::shelves::start_of;
use crate::{Address, Described, Documents, Kind, Listing, Page, SwitchRead, keys};

pub(crate) const SAVED_EVERY: TimeDelta = TimeDelta::hours(1);
/// Bounds the names that clients can add, over all namespaces.
const MOST_SEEN: usize = 100_000;

/// How code uses a switch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[schema(as = SwitchUsage)]
pub struct Usage {
    /// When code last read it, to within half a minute.
    pub last_read: DateTime<Utc>,
    /// When code was last told to take the fallback.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_exercised: Option<DateTime<Utc>>,
}

impl Usage {
    fn merged(self, other: Option<&Self>) -> Self {
        let other = other.unwrap_or(&self);
        Self {
            last_read: self.last_read.max(other.last_read),
            last_exercised: self.last_exercised.max(other.last_exercised),
        }
    }

    fn is_ahead_of(&self, saved: &Self, by: TimeDelta) -> bool {
        self.last_read > saved.last_read + by || self.last_exercised > saved.last_exercised.map(|at| at + by)
    }
}

type Usages = BTreeMap<DocumentName, Usage>;

fn on_page<'a>(
    usages: &'a Usages,
    prefix: &'a str,
    after: &str,
    limit: usize,
) -> impl Iterator<Item = (DocumentName, Usage)> + use<'a> {
    let from = usages.range::<str, _>((start_of(prefix, after), Bound::Unbounded));
    from.take_while(move |(name, _)| name.starts_with(prefix)).take(limit).map(|(name, usage)| (name.clone(), *usage))
}

#[derive(Serialize, Deserialize)]
struct WhatIsRead {
    namespace: Namespace,
    prefix: String,
    after: String,
    limit: usize,
}

impl Question for WhatIsRead {
    const TOPIC: &'static str = "documents.usage";
    type Answer = Usages;
}

/// The reads that this server's clients have reported.
#[derive(Default)]
pub(crate) struct Sightings(Mutex<Seen>);

#[derive(Default)]
struct Seen {
    usages: HashMap<Namespace, Usages>,
    count: usize,
}

impl Sightings {
    pub(crate) fn answering(peers: &Peers) -> Arc<Self> {
        let sightings = Arc::<Self>::default();
        let asked = sightings.clone();
        peers.on(move |WhatIsRead { namespace, prefix, after, limit }| {
            asked
                .0
                .lock()
                .usages
                .get(&namespace)
                .map(|seen| on_page(seen, &prefix, &after, limit).collect())
                .unwrap_or_default()
        });
        sightings
    }

    pub(crate) fn add(&self, namespace: &Namespace, read: SwitchRead, now: DateTime<Utc>) {
        let now = now.trunc_subsecs(0);
        let usage = Usage { last_read: now, last_exercised: read.exercised.map(|_| now) };
        let Seen { usages, count } = &mut *self.0.lock();
        if let Some(known) = usages.get_mut(namespace).and_then(|seen| seen.get_mut(&read.name)) {
            *known = usage.merged(Some(known));
        } else if *count < MOST_SEEN {
            usages.entry(namespace.clone()).or_default().insert(read.name, usage);
            *count += 1;
        }
    }

    pub(crate) fn forget_before(&self, time: DateTime<Utc>) {
        let Seen { usages, count } = &mut *self.0.lock();
        usages.values_mut().for_each(|seen| seen.retain(|_, usage| usage.last_read >= time));
        usages.retain(|_, seen| !seen.is_empty());
        *count = usages.values().map(BTreeMap::len).sum();
    }
}

impl Documents {
    /// [`Self::list`] as people read it. Switches come with their usage, and with those that only code knows.
    pub async fn describe_all(
        &self,
        caller: &Caller,
        namespace: &Namespace,
        kind: Kind,
        page: Page<'_>,
    ) -> Result<Listing<Described>, Problem> {
        let (Listing { items, more, revision }, limit, _charge) =
            self.list_to_describe(caller, namespace, kind, page)?;
        let mut all: BTreeMap<_, _> =
            items.iter().map(|document| (document.address.name.clone(), document.describe())).collect();
        let usages = if kind == Kind::Switch { self.usages(namespace, page, limit + 1).await } else { Vec::new() };
        for (name, usage) in usages {
            let described = all.entry(name).or_insert_with_key(|name| {
                let described = self.current(&Address::new(namespace, kind, name)).describe();
                let fields = [("degraded".into(), false.into())].into_iter().collect();
                if described.deleted {
                    Described { fields, deleted: false, discovered: true, ..described }
                } else {
                    described
                }
            });
            described.usage = Some(usage.merged(described.usage.as_ref()));
        }
        Ok(Listing { more: more || all.len() > limit, items: all.into_values().take(limit).collect(), revision })
    }

    async fn usages(
        &self,
        namespace: &Namespace,
        Page { prefix, after, .. }: Page<'_>,
        limit: usize,
    ) -> Vec<(DocumentName, Usage)> {
        let question = WhatIsRead { namespace: namespace.clone(), prefix: prefix.into(), after: after.into(), limit };
        let mut usages: Vec<_> =
            self.peers.gather(&question).await.answers.into_iter().flat_map(|(_, seen)| seen).collect();
        usages.extend(on_page(&self.shelves.state.read().shelf(namespace).usage, prefix, after, limit));
        usages
    }

    /// Stores the usages that the store lacks, or that are `ahead_by` more than it has.
    pub(crate) async fn save_usage(&self, ahead_by: TimeDelta) -> Result<(), Problem> {
        let mut puts = Vec::new();
        {
            let state = self.shelves.state.read();
            let mut room = MOST_SEEN.saturating_sub(state.shelves.values().map(|shelf| shelf.usage.len()).sum());
            for (namespace, seen) in &self.sightings.0.lock().usages {
                let stored = &state.shelf(namespace).usage;
                for (name, usage) in seen {
                    let saved = stored.get(name);
                    if saved.map_or(room > 0, |saved| usage.is_ahead_of(saved, ahead_by)) {
                        room -= usize::from(saved.is_none());
                        puts.push(Op::put_json(keys::usage(namespace, name), &usage.merged(saved), None));
                    }
                }
            }
        }
        self.commit_loosely(&puts).await
    }

    /// Commits writes that need neither a guard nor each other.
    pub(crate) async fn commit_loosely(&self, ops: &[Op]) -> Result<(), Problem> {
        for ops in ops.chunks(Txn::MAX_PARTS) {
            self.mirror.commit(Txn { durability: Durability::Soon, ..Txn::new([], ops) }).await?;
        }
        Ok(())
    }
}
