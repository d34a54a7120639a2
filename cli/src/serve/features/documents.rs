//! Wires switches, configs and rules.

use std::sync::Arc;

use floodwall_switches::Documents;

use crate::serve::Assembly;

pub(crate) fn add(_server: &mut Assembly) -> Arc<Documents> {
    Arc::new(Documents {})
}
