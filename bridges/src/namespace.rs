//! Which namespace a bridged call is for.

use floodwall_access::Caller;
use floodwall_model::{Namespace, Problem};

/// The one that the call names. Most clients cannot name one, so otherwise it is the token's own, or `default`.
pub(crate) fn namespace(caller: &Caller, named: Option<&str>) -> Result<Namespace, Problem> {
    match named.filter(|name| !name.is_empty()) {
        Some(name) => Namespace::new(name),
        None => Ok(caller.namespace().cloned().unwrap_or_default()),
    }
}
