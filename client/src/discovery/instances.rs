//! A service's instances at one revision, and how an update leads to the next.

use std::collections::BTreeMap;
use std::sync::Arc;

use floodwall_model::{Instance, Revision};
use floodwall_proto::v1::ServiceUpdate;
use serde::{Deserialize, Serialize};

/// A service's instances at one revision, in ID order. Cloning it copies nothing.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Instances {
    revision: Revision,
    pub(crate) list: Arc<[Arc<Instance>]>,
}

impl Instances {
    /// The revision that this is true of.
    pub fn revision(&self) -> Revision {
        self.revision
    }

    /// How many there are.
    pub fn len(&self) -> usize {
        self.list.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    /// Each of them.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Instance> {
        self.list.iter().map(Arc::as_ref)
    }

    /// The one with this ID.
    pub fn get(&self, id: &str) -> Option<&Instance> {
        Some(&self.list[self.list.binary_search_by(|instance| instance.id.as_str().cmp(id)).ok()?])
    }

    /// The state after `update`, unless that would be a step back. If nothing changes, the list is shared.
    pub(crate) fn after(&self, update: ServiceUpdate) -> Option<Self> {
        let revision = Some(Revision(update.revision)).filter(|revision| *revision >= self.revision)?;
        let mut changes: BTreeMap<_, _> = update.removed.into_iter().map(|id| (id, None)).collect();
        for wire in update.instances {
            let id = wire.id.clone();
            let read = Instance::try_from(wire).inspect_err(|cause| tracing::warn!(id, %cause, "skipping an instance"));
            changes.insert(id, read.ok().map(Arc::new));
        }
        let mut kept = if update.snapshot { &[] } else { &*self.list };
        let mut list = Vec::with_capacity(kept.len() + changes.len());
        for (id, changed) in changes {
            let (before, rest) = kept.split_at(kept.partition_point(|instance| instance.id.as_str() < id.as_str()));
            list.extend(before.iter().cloned().chain(changed));
            kept = &rest[usize::from(rest.first().is_some_and(|instance| instance.id.as_str() == id))..];
        }
        list.extend_from_slice(kept);
        Some(Self { revision, list: if *list == *self.list { self.list.clone() } else { list.into() } })
    }
}

#[cfg(test)]
mod tests {
    use floodwall_proto::v1;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn wire(id: &str, weight: u32) -> v1::Instance {
        v1::Instance { id: id.into(), address: "127.0.0.1:1".into(), weight, ..Default::default() }
    }

    #[test]
    fn an_older_update_is_refused_even_as_a_snapshot() {
        let at = |revision| ServiceUpdate { revision, snapshot: true, ..Default::default() };
        let held = Instances::default().after(ServiceUpdate { instances: vec![wire("a", 1)], ..at(7) }).unwrap();
        assert!(held.after(at(6)).is_none());
        assert!(held.after(at(8)).unwrap().is_empty());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..Default::default() })]

        #[test]
        fn updates_add_up_as_they_would_in_a_map(
            steps in prop::collection::vec(
                (prop::bool::weighted(0.1), prop::collection::btree_map("[a-h]", prop::option::of(0..3_u32), 0..5)),
                1..20,
            ),
        ) {
            let (mut held, mut expected) = (Instances::default(), BTreeMap::new());
            for (snapshot, changes) in steps {
                let mut update = ServiceUpdate { revision: held.revision.next().0, snapshot, ..Default::default() };
                expected.retain(|id, _| !snapshot && !changes.contains_key(id));
                for (id, weight) in changes {
                    match weight {
                        Some(weight) => {
                            update.instances.insert(0, wire(&id, weight));
                            expected.insert(id, weight);
                        }
                        None => update.removed.push(id),
                    }
                }
                held = held.after(update).unwrap();
                prop_assert!(held.iter().map(|one| (one.id.to_string(), one.weight)).eq(expected.clone()));
            }
        }
    }
}
