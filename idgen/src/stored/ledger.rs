//! Keeps the books up to date with the store.

use async_trait::async_trait;
use floodwall_model::Revision;
use floodwall_store::{Error, Event, Key, Snapshot, View};
use parking_lot::RwLock;

use super::books::Books;
use super::records::ROOT;
use crate::{Layout, Machines, Millis};

#[derive(Default)]
pub(crate) struct Ledger {
    pub(super) books: RwLock<Books>,
}

impl Ledger {
    pub(crate) fn survey(&self, generator: &str, layout: &Layout, now: Millis) -> Machines {
        self.books.read().survey(generator, layout, now)
    }
}

#[async_trait]
impl View for Ledger {
    fn root(&self) -> &'static str {
        ROOT
    }

    async fn load(&self, snapshot: &Snapshot) -> Result<(), Error> {
        let mut loaded = Books::default();
        snapshot.each(Key::new(ROOT), |entry| loaded.put(&entry)).await?;
        *self.books.write() = loaded;
        Ok(())
    }

    fn apply(&self, _: Revision, events: &[Event]) {
        let mut books = self.books.write();
        for event in events {
            match event {
                Event::Put(entry) => books.put(entry),
                Event::Delete(key) => books.delete(key),
            }
        }
    }
}
