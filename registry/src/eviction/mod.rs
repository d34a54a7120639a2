//! Evicting instances that have gone silent, unless so many have that the fault is more likely ours.
//!
//! [`guard`] decides, with time passed in. [`keeper`] runs it on the leader. [`holds`] is the operator's side.

mod census;
mod guard;
mod holds;
mod keeper;
#[cfg(test)]
mod tests;

pub(crate) use guard::too_many;
pub(crate) use keeper::keep;
