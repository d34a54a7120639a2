//! A consistent-hash ring. It depends on IDs and weights alone, so all callers build the same one.
//!
//! Keys fall into a fixed number of arcs, whose owners are worked out ahead. Searching the virtual nodes for
//! each key would miss the processor's cache once there are thousands of instances.

use floodwall_model::InstanceId;
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// The heaviest owner's virtual nodes. This many keep each owner within about a tenth of its share.
const MOST_NODES: u64 = 160;
/// Changing this would move keys between callers of different releases.
const ARC_BITS: u32 = 18;

pub(super) struct Ring {
    owners: Vec<(InstanceId, u64)>,
    /// For each arc, the owner of the first virtual node from its start on.
    arcs: Vec<u32>,
}

fn arc_of(hash: u64) -> usize {
    (hash >> (u64::BITS - ARC_BITS)) as usize
}

impl Ring {
    /// There must be an owner, and no weight may be zero.
    pub(super) fn new(owners: Vec<(InstanceId, u64)>) -> Self {
        const EMPTY: (u32, u32) = (u32::MAX, u32::MAX);
        let heaviest = owners.iter().map(|(_, weight)| *weight).max().unwrap_or(1);
        // Each arc's first node: its place within the arc, and its owner.
        let mut firsts = vec![EMPTY; 1 << ARC_BITS];
        for (owner, (id, weight)) in (0..).zip(&owners) {
            for node in 0..(MOST_NODES * weight).div_ceil(heaviest) {
                let hash = xxh3_64_with_seed(id.as_bytes(), node);
                let first = &mut firsts[arc_of(hash)];
                *first = (hash as u32, owner).min(*first);
            }
        }
        let mut next = *firsts.iter().find(|first| **first != EMPTY).expect("there is an owner");
        for first in firsts.iter_mut().rev() {
            if *first == EMPTY { *first = next } else { next = *first }
        }
        Self { owners, arcs: firsts.iter().map(|(_, owner)| *owner).collect() }
    }

    pub(super) fn is_for(&self, owners: &[(InstanceId, u64)]) -> bool {
        self.owners == owners
    }

    pub(super) fn at(&self, hash: u64) -> usize {
        self.arcs[arc_of(hash)] as usize
    }
}
