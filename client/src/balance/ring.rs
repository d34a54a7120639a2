//! A consistent-hash ring. It depends on IDs and weights alone, so all callers build the same one.

use floodwall_model::InstanceId;
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// The heaviest owner's virtual nodes. This many keep each owner within about a tenth of its share.
const MOST_POINTS: u64 = 160;

pub(super) struct Ring {
    owners: Vec<(InstanceId, u64)>,
    /// Sorted. The high half is the place on the ring, and the low half its owner.
    points: Vec<u64>,
    /// For each of as many equal arcs as there are points, the first point at or after its start.
    guide: Vec<u32>,
}

fn arc_of(point: u64, arcs: usize) -> usize {
    (((point >> 32) * arcs as u64) >> 32) as usize
}

impl Ring {
    /// There must be an owner, and no weight may be zero.
    pub(super) fn new(owners: Vec<(InstanceId, u64)>) -> Self {
        let heaviest = owners.iter().map(|(_, weight)| *weight).max().unwrap_or(1);
        let mut points = Vec::new();
        for (owner, (id, weight)) in (0..).zip(&owners) {
            let nodes = 0..(MOST_POINTS * weight).div_ceil(heaviest);
            points.extend(nodes.map(|node| xxh3_64_with_seed(id.as_bytes(), node) << 32 | owner));
        }
        points.sort_unstable();
        let mut guide = Vec::with_capacity(points.len());
        for (index, point) in (0..).zip(&points) {
            guide.resize(arc_of(*point, points.len()) + 1, index);
        }
        guide.resize(points.len(), points.len() as u32);
        Self { owners, points, guide }
    }

    pub(super) fn is_for(&self, owners: &[(InstanceId, u64)]) -> bool {
        self.owners == owners
    }

    /// The owner of the first point at or after `hash`, going round.
    pub(super) fn at(&self, hash: u64) -> usize {
        let onward = &self.points[self.guide[arc_of(hash, self.guide.len())] as usize..];
        *onward.iter().find(|point| **point >> 32 >= hash >> 32).unwrap_or(&self.points[0]) as u32 as usize
    }
}
