//! Balanced calls, through every door.
