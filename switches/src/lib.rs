//! Switches, config files and rules as versioned documents.
