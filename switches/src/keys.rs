//! Where documents lie in the store.
//!
//! ```text
//! documents/heads/KIND/NAMESPACE/NAME         a `Head`
//! documents/versions/ID/KIND/NAMESPACE/NAME   a `Note` and a body
//! documents/usage/NAMESPACE/NAME              the `Usage` of a switch
//! ```

use floodwall_model::{DocumentName, Namespace};
use floodwall_store::Key;

use crate::version::VersionId;
use crate::{Address, Kind};

pub(crate) const ROOT: &str = "documents";
pub(crate) const HEADS: &str = "documents/heads";
pub(crate) const VERSIONS: &str = "documents/versions";
pub(crate) const USAGE: &str = "documents/usage";

fn addressed(parent: Key, address: &Address) -> Key {
    parent.join(address.kind.as_str()).join(&address.namespace).join(&address.name)
}

pub(crate) fn head(address: &Address) -> Key {
    addressed(Key::new(HEADS), address)
}

pub(crate) fn version(address: &Address, id: VersionId) -> Key {
    addressed(Key::new(VERSIONS).join_number(id.0), address)
}

pub(crate) fn usage(namespace: &Namespace, name: &DocumentName) -> Key {
    Key::new(USAGE).join(namespace).join(name)
}

/// What a key stands for.
pub(crate) enum Meaning {
    Head(Address),
    Version(Address, VersionId),
    Usage(Address),
}

/// Gives nothing for the keys of a later release.
pub(crate) fn meaning(key: &Key) -> Option<Meaning> {
    let address = |kind, namespace: &str, name: &str| {
        Some(Address { namespace: namespace.parse().ok()?, kind, name: name.parse().ok()? })
    };
    if let Some([kind, namespace, name]) = key.below(HEADS) {
        address(kind.parse().ok()?, &namespace, &name).map(Meaning::Head)
    } else if let Some([id, kind, namespace, name]) = key.below(VERSIONS) {
        Some(Meaning::Version(address(kind.parse().ok()?, &namespace, &name)?, VersionId(id.parse().ok()?)))
    } else {
        let [namespace, name] = key.below(USAGE)?;
        address(Kind::Switch, &namespace, &name).map(Meaning::Usage)
    }
}
