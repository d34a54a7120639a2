//! What a door works out from all documents of one kind, kept until one of them changes.

use std::collections::HashMap;
use std::sync::Arc;

use floodwall_access::{Caller, Role};
use floodwall_model::{Namespace, Problem, Revision};
use parking_lot::Mutex;

use crate::{Documents, Kind, Version};

/// A `T` for each namespace that has documents and has been asked about.
pub struct Derived<T> {
    kind: Kind,
    derive: fn(&[Arc<Version>]) -> T,
    kept: Mutex<HashMap<Namespace, (Stamp, Arc<T>)>>,
}

/// How often all was read anew, and the last change since.
type Stamp = (u64, Revision);

impl<T> Derived<T> {
    /// `derive` gets the live versions of the documents of `kind` that exist, in the order of their names.
    pub fn new(kind: Kind, derive: fn(&[Arc<Version>]) -> T) -> Self {
        Self { kind, derive, kept: Mutex::default() }
    }

    /// The value for the documents as they stand, and the revision of the last change to them.
    pub fn get(
        &self,
        documents: &Documents,
        caller: &Caller,
        namespace: &Namespace,
    ) -> Result<(Revision, Arc<T>), Problem> {
        caller.require(Role::Viewer, namespace)?;
        let state = documents.shelves.state.read();
        let row = state.shelf(namespace).row(self.kind);
        let stamp = (state.loads, row.revision);
        let mut kept = self.kept.lock();
        if let Some((_, value)) = kept.get(namespace).filter(|(made_at, _)| *made_at == stamp) {
            return Ok((row.revision, value.clone()));
        }
        kept.retain(|other, _| other != namespace && state.shelves.contains_key(other));
        drop(kept);
        let existing = row.documents.values().filter(|document| document.exists());
        let versions: Vec<_> = existing.map(|document| document.live.clone()).collect();
        // Deriving may take long, and must not hold up writes.
        drop(state);
        let value = Arc::new((self.derive)(&versions));
        // Anyone may name any namespace, so an empty one must take no room.
        if !versions.is_empty() {
            self.kept.lock().insert(namespace.clone(), (stamp, value.clone()));
        }
        Ok((stamp.1, value))
    }
}
