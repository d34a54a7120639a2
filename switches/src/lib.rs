//! Switches, config files and rules as versioned documents.

/// The documents of every namespace.
pub struct Documents {}
