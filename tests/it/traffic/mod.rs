//! Guarded calls, limit checks and statistics, through every door.
