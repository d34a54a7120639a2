//! The store as of one revision.

use floodwall_model::Revision;

use crate::contract::Reader;
use crate::{Entry, Error, Key, Page, Range};

/// Reads that all see the same revision. If the store forgets it meanwhile, they give [`Error::Compacted`].
pub struct Snapshot {
    pub(crate) revision: Revision,
    pub(crate) reader: Box<dyn Reader>,
}

impl Snapshot {
    const PAGE: usize = 2000;

    /// The revision that is read.
    pub fn revision(&self) -> Revision {
        self.revision
    }

    /// Reads one key.
    pub async fn get(&self, key: &Key) -> Result<Option<Entry>, Error> {
        self.reader.get(key).await
    }

    /// Reads one page of keys.
    pub async fn range(&self, range: &Range) -> Result<Page, Error> {
        self.reader.range(range).await
    }

    /// Visits every entry below `under` in key order, a page at a time. Pages count keys, not bytes,
    /// so fetch large values with [`Self::get`].
    pub async fn each(&self, under: Key, mut visit: impl FnMut(Entry) + Send) -> Result<(), Error> {
        let mut range = Range::new(under, Self::PAGE);
        loop {
            let page = self.range(&range).await?;
            range.after = page.entries.last().map(|entry| entry.key.clone());
            page.entries.into_iter().for_each(&mut visit);
            if !page.more {
                return Ok(());
            }
        }
    }
}
