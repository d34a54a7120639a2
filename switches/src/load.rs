//! Reads all documents from the store. Of the history it reads only the keys.

use std::collections::HashMap;

use floodwall_model::Revision;
use floodwall_store::{Entry, Error, Key, Range, Snapshot};
use futures_util::{StreamExt, TryStreamExt, stream};

use crate::document::Head;
use crate::keys::{self, Meaning};
use crate::shelves::{State, unless_damaged};
use crate::version::VersionId;
use crate::{Address, Document, Version};

const KEYS_PER_PAGE: usize = 10_000;
const READS_AT_ONCE: usize = 32;

type Kept = Vec<(VersionId, Revision)>;

pub(crate) async fn state(snapshot: &Snapshot) -> Result<State, Error> {
    let (mut state, mut heads, mut kept) = (State::default(), Vec::new(), kept_versions(snapshot).await?);
    let visit = |entry: Entry| {
        if let Some(Meaning::Head(address)) = keys::meaning(&entry.key) {
            heads.push((kept.remove(&address).unwrap_or_default(), address, entry));
        }
    };
    snapshot.each(Key::new(keys::HEADS), visit).await?;
    let reads = stream::iter(heads).map(|(kept, address, head)| document(snapshot, address, head, kept));
    let mut documents = reads.buffer_unordered(READS_AT_ONCE);
    while let Some(document) = documents.try_next().await? {
        state.insert(document);
    }
    let visit = |entry: Entry| {
        if let (Some(Meaning::Usage(address)), Some(usage)) = (keys::meaning(&entry.key), unless_damaged(entry.json()))
        {
            state.set_usage(address, usage);
        }
    };
    snapshot.each(Key::new(keys::USAGE), visit).await?;
    Ok(state)
}

async fn kept_versions(snapshot: &Snapshot) -> Result<HashMap<Address, Kept>, Error> {
    let mut kept = HashMap::<_, Kept>::new();
    let mut range = Range { keys_only: true, ..Range::new(Key::new(keys::VERSIONS), KEYS_PER_PAGE) };
    loop {
        let mut page = snapshot.range(&range).await?;
        for entry in &page.entries {
            if let Some(Meaning::Version(address, id)) = keys::meaning(&entry.key) {
                kept.entry(address).or_default().push((id, entry.modified));
            }
        }
        range.after = page.entries.pop().map(|last| last.key);
        if !page.more {
            return Ok(kept);
        }
    }
}

async fn document(snapshot: &Snapshot, address: Address, stored: Entry, kept: Kept) -> Result<Document, Error> {
    let newest = || Head { version: kept.last().map(|(id, _)| *id).unwrap_or_default(), ..Head::default() };
    let head = unless_damaged(stored.json()).unwrap_or_else(newest);
    let mut ids = vec![head.live(), head.version];
    ids.dedup();
    let mut versions = Vec::new();
    for id in ids {
        if let Some(entry) = snapshot.get(&keys::version(&address, id)).await? {
            let unpacked = Version::unpack(address.kind, &address.name, id, &entry);
            versions.extend(unless_damaged(unpacked).map(|(version, _)| version));
        }
    }
    Ok(Document { kept, ..Document::unwritten(address).after(stored.modified, head, versions, &[]) })
}
