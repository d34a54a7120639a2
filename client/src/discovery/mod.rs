//! Registering, and finding services.

/// What a client keeps for this, made on first use.
#[derive(Default)]
pub(crate) struct State {}
