//! IDs, through every door.
