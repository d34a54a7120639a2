//! Guarding calls with pushed rules.

/// What a client keeps for this, made on first use.
#[derive(Default)]
pub(crate) struct State {}
