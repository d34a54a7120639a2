//! Wires IDs.

use crate::serve::Assembly;

pub(crate) fn add(_server: &mut Assembly) {}
