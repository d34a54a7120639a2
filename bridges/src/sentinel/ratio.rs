//! Java's breakers open above a ratio, and ours on reaching one. One billionth turns either into the other.

const STEPS: f64 = 1e9;
/// In steps. It keeps a product such as 0.29 * 1e9 from rounding to the wrong side.
const ROUNDING: f64 = 1e-3;

/// The ratio that is reached exactly when `ratio` is exceeded.
pub(super) fn just_above(ratio: f64) -> f64 {
    (((ratio * STEPS + ROUNDING).floor() + 1.0) / STEPS).min(1.0)
}

/// The ratio that is exceeded exactly when `ratio` is reached.
pub(super) fn just_below(ratio: f64) -> f64 {
    (((ratio * STEPS - ROUNDING).ceil() - 1.0) / STEPS).max(0.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_billionth_turns_exceeding_into_reaching_and_back() {
        for threshold in (0..100).map(|percent| f64::from(percent) / 100.0).chain([1.0 / 3.0]) {
            for (failed, calls) in (1..=200).flat_map(|calls| (0..=calls).map(move |failed| (failed, calls))) {
                let ratio = f64::from(failed) / f64::from(calls);
                assert_eq!(ratio > threshold, ratio >= just_above(threshold), "{failed}/{calls}, {threshold}");
                assert!(threshold == 0.0 || (ratio >= threshold) == (ratio > just_below(threshold)));
            }
        }
        assert_eq!((just_above(0.29), just_below(0.290_000_001)), (0.290_000_001, 0.29));
    }
}
