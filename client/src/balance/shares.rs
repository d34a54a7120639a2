//! Weights laid end to end, so that a number picks an owner in constant time.

/// The golden ratio less one. Steps of this share of a circle cover it more evenly than any other.
const GOLDEN: f64 = 0.618_033_988_749_895;

/// Each owner has as many of the slots `0..total` as its weight, in lowest terms.
pub(super) struct Shares {
    /// One past each owner's last slot.
    ends: Vec<u64>,
    /// For each stretch of `1 << shift` slots, the owner of its first.
    guide: Vec<u32>,
    shift: u32,
    total: u64,
    /// Shares no factor with `total`, so that `total` steps visit every slot once.
    stride: u64,
}

fn gcd(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { gcd(b, a % b) }
}

/// Steps of a fraction bunch up as much as the terms of its continued fraction are large.
fn roughness(total: u64, stride: u64) -> u64 {
    total.checked_div(stride).map_or(0, |term| term + roughness(stride, total % stride))
}

fn smoothest_stride(total: u64) -> u64 {
    let near_golden = ((total as f64 * GOLDEN) as u64).saturating_sub(32).max(1)..total;
    let strides = near_golden.filter(|stride| gcd(total, *stride) == 1).take(64);
    strides.min_by_key(|stride| roughness(total, *stride)).unwrap_or(1)
}

impl Shares {
    /// There must be a weight, and none may be zero.
    pub(super) fn new(weights: &[u64]) -> Self {
        let divisor = weights.iter().copied().fold(0, gcd);
        let mut total = 0;
        let mut end_of = |weight: &u64| {
            total += weight / divisor;
            total
        };
        let ends: Vec<_> = weights.iter().map(&mut end_of).collect();
        let shift = (total / ends.len() as u64).ilog2();
        let owner_of = |stretch: u64| ends.partition_point(|end| *end <= stretch << shift) as u32;
        let guide = (0..=(total - 1) >> shift).map(owner_of).collect();
        let stride = if total == ends.len() as u64 { 1 } else { smoothest_stride(total) };
        Self { ends, guide, shift, total, stride }
    }

    /// The owner of the `turn`th call. Any `total` turns in a row give each exactly its share, interleaved.
    pub(super) fn in_turn(&self, turn: u64) -> usize {
        self.owner((u128::from(turn % self.total) * u128::from(self.stride) % u128::from(self.total)) as u64)
    }

    /// The owner for a number that is spread evenly over all 64 bits.
    pub(super) fn at(&self, hash: u64) -> usize {
        self.owner(((u128::from(hash) * u128::from(self.total)) >> 64) as u64)
    }

    fn owner(&self, slot: u64) -> usize {
        let mut owner = self.guide[(slot >> self.shift) as usize] as usize;
        while self.ends[owner] <= slot {
            owner += 1;
        }
        owner
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..Default::default() })]

        #[test]
        fn every_cycle_gives_each_owner_exactly_its_weight(
            weights in prop::collection::vec(1..200_u64, 1..40),
            first_turn in 0..u64::MAX / 2,
        ) {
            let (shares, mut counts) = (Shares::new(&weights), vec![0; weights.len()]);
            for turn in 0..weights.iter().sum() {
                counts[shares.in_turn(first_turn + turn)] += 1;
            }
            prop_assert_eq!(counts, weights);
        }
    }

    #[test]
    fn weights_with_no_common_factor_are_still_interleaved() {
        let (shares, mut lead) = (Shares::new(&[1000, 1001]), 0_i32);
        for turn in 0..5000 {
            lead += if shares.in_turn(turn) == 0 { 1 } else { -1 };
            assert!(lead.abs() <= 10, "one is {lead} ahead after {turn} turns");
        }
    }
}
