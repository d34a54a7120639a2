//! Sharing a limit out, so that nobody can take all of it.

/// How much of `most` one holder may have, if it has `own` of `all`: four fifths of what the others leave.
pub fn share_of(most: usize, own: usize, all: usize) -> usize {
    let left = most.saturating_sub(all.saturating_sub(own));
    left - left.div_ceil(5)
}

#[test]
fn a_namespace_that_takes_all_it_may_leaves_some_for_the_next() {
    assert_eq!([share_of(100, 80, 80), share_of(100, 0, 80), share_of(100, 0, 200)], [80, 16, 0]);
}
