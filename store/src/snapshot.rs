//! The store as of one revision.

use floodwall_model::Revision;

use crate::contract::Reader;
use crate::{Entry, Error, Key, Page, Range};

/// A scan's first page, whose values may be 1 MiB each.
const FIRST_PAGE: usize = 16;
/// etcd walks the rest of a range for each page, so a scan stays cheap only if its pages are few.
const PAGE_BYTES: usize = 4 << 20;

/// Reads that all see the same revision. If the store forgets it meanwhile, they give [`Error::Compacted`].
pub struct Snapshot {
    pub(crate) revision: Revision,
    pub(crate) reader: Box<dyn Reader>,
}

impl Snapshot {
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

    /// Visits every entry below `under` in key order, a few MiB at a time.
    pub async fn each(&self, under: Key, mut visit: impl FnMut(Entry) + Send) -> Result<(), Error> {
        let mut scan = Scan::new(under);
        while let Some(entries) = scan.next(&*self.reader).await? {
            entries.into_iter().for_each(&mut visit);
        }
        Ok(())
    }
}

/// A position among the keys below a path. etcd's pages count keys, so their length is guessed from the page before.
/// That holds only for keys of one kind, so each kind starts with a short page.
pub(crate) struct Scan {
    under: Key,
    next: Option<Range>,
}

impl Scan {
    pub(crate) fn new(under: Key) -> Self {
        Self { next: Some(Range::new(under.clone(), FIRST_PAGE)), under }
    }

    pub(crate) async fn next(&mut self, reader: &dyn Reader) -> Result<Option<Vec<Entry>>, Error> {
        let Some(range) = self.next.take() else { return Ok(None) };
        let Page { entries, more } = reader.range(&range).await?;
        let after = entries.last().map(|entry| entry.key.clone()).or(range.after);
        if more && let Some(last) = &after {
            let kind = Some(last.kind()).filter(|kind| kind.as_str().len() > self.under.as_str().len());
            let bytes: usize = entries.iter().map(|entry| entry.key.as_str().len() + entry.value.len()).sum();
            let limit = (PAGE_BYTES * entries.len() / bytes.max(1)).clamp(1, 8 * entries.len().max(1));
            self.next = Some(Range { after, ..Range::new(kind.unwrap_or_else(|| self.under.clone()), limit) });
        } else if range.under != self.under {
            self.next = Some(Range { after, ..Range::new(self.under.clone(), FIRST_PAGE) });
        }
        Ok(Some(entries))
    }
}
