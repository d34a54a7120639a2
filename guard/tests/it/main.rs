//! The guard, driven as an application drives it.

mod rules;
