//! The registry, through every door.
