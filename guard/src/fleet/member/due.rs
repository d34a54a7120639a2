//! Where a pocket stands in the member's exchanges.

/// Whether a pocket has something to ask.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Due {
    #[default]
    No,
    Newly,
    Listed,
    /// The answer to its last ask is still to come.
    Asking,
}

impl Due {
    pub fn raise(&mut self) {
        if *self == Self::No {
            *self = Self::Newly;
        }
    }

    /// Whether it has yet to be listed, which the caller then does.
    pub fn list(&mut self) -> bool {
        let is_new = *self == Self::Newly;
        if is_new {
            *self = Self::Listed;
        }
        is_new
    }
}
