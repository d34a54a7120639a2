//! The servers and their subjects, as the store has them.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use async_trait::async_trait;
use floodwall_model::Revision;
use floodwall_store::{Entry, Error, Event, Key, LeaseId, Snapshot, View};

use super::owners::{Claim, Subject};
use super::{Record, SERVERS, Servers};

/// A server that has joined.
pub(crate) struct Member {
    pub(super) joined: Revision,
    pub(super) lease: Option<LeaseId>,
    pub(crate) record: Record,
}

#[derive(Default)]
pub(super) struct Roster {
    pub(super) members: BTreeMap<Key, Arc<Member>>,
    pub(super) claims: HashMap<Subject, Claim>,
    pub(super) version: u64,
}

impl Roster {
    fn put(&mut self, entry: &Entry) {
        if let Some(subject) = Subject::of(&entry.key) {
            self.claims.insert(subject, entry.into());
        } else if entry.key.below::<1>(SERVERS).is_some() {
            self.version += 1;
            match entry.json() {
                Ok(record) => {
                    let member = Member { joined: entry.modified, lease: entry.lease, record };
                    self.members.insert(entry.key.clone(), Arc::new(member));
                }
                Err(cause) => tracing::error!(%cause, "ignoring a server"),
            }
        }
    }

    fn delete(&mut self, key: &Key) {
        self.version += 1;
        match Subject::of(key) {
            Some(subject) => drop(self.claims.remove(&subject)),
            None => drop(self.members.remove(key)),
        }
    }
}

#[async_trait]
impl View for Servers {
    fn root(&self) -> &'static str {
        "fleet"
    }

    async fn load(&self, snapshot: &Snapshot) -> Result<(), Error> {
        let mut roster = Roster { version: self.roster_version() + 1, ..Roster::default() };
        snapshot.each(Key::new(self.root()), |entry| roster.put(&entry)).await?;
        *self.roster.write() = roster;
        self.publish();
        Ok(())
    }

    fn apply(&self, _: Revision, events: &[Event]) {
        let mut roster = self.roster.write();
        for event in events {
            match event {
                Event::Put(entry) => roster.put(entry),
                Event::Delete(key) => roster.delete(key),
            }
        }
    }

    fn publish(&self) {
        self.count.set(self.count() as i64);
        self.leading.set(self.leading_since().is_some().into());
    }
}
