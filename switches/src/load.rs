//! Reads all documents from the store. Of the history it keeps only the sizes.

use std::collections::HashMap;

use floodwall_model::Revision;
use floodwall_store::{Entry, Error, Key, Snapshot};

use crate::document::{Head, Kept};
use crate::keys::{self, Meaning};
use crate::shelves::{State, unless_damaged};
use crate::{Document, Version};

/// What has been read of one document.
struct Found {
    /// If it is damaged, the newest version is live.
    head: Option<Head>,
    changed: Revision,
    kept: Vec<Kept>,
    /// The versions that the head points to.
    current: Vec<Version>,
}

pub(crate) async fn state(snapshot: &Snapshot) -> Result<State, Error> {
    let (mut state, mut documents) = (State::default(), HashMap::new());
    // Heads come first in key order, and versions oldest first.
    let visit = |entry: Entry| match keys::meaning(&entry.key) {
        Some(Meaning::Head(address)) => {
            let (head, changed) = (unless_damaged(entry.json()), entry.modified);
            documents.insert(address, Found { head, changed, kept: Vec::new(), current: Vec::new() });
        }
        Some(Meaning::Usage(address)) => {
            unless_damaged(entry.json()).into_iter().for_each(|usage| state.set_usage(address.clone(), usage));
        }
        Some(Meaning::Version(address, id)) => {
            let Some(Found { head, kept, current, .. }) = documents.get_mut(&address) else { return };
            kept.push(Kept { id, revision: entry.modified, bytes: entry.value.len() as u32 });
            match head {
                Some(head) if id != head.version && id != head.live() => return,
                Some(_) => {}
                None => current.clear(),
            }
            let unpacked = unless_damaged(Version::unpack(address.kind, &address.name, id, &entry));
            current.extend(unpacked.map(|(version, _)| version));
        }
        None => {}
    };
    snapshot.each(Key::new(keys::ROOT), visit).await?;
    for (address, Found { head, changed, mut kept, current }) in documents {
        let newest = || Head { version: kept.last().map(|kept| kept.id).unwrap_or_default(), ..Head::default() };
        let document = Document::unwritten(address).after(changed, head.unwrap_or_else(newest), current, &[]);
        kept.shrink_to_fit();
        state.insert(Document { kept, ..document });
    }
    Ok(state)
}
