//! Wires limit checks and call statistics.

use std::sync::Arc;

use floodwall_switches::Documents;

use crate::serve::Assembly;

pub(crate) fn add(_server: &mut Assembly, _documents: &Arc<Documents>) {}
