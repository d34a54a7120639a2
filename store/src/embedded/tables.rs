//! The layout of the redb file, and how the contract's reads and writes map onto it.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use floodwall_model::Revision;
use redb::{ReadOnlyTable, ReadableTable, Table, TableDefinition, WriteTransaction};

use super::off_thread;
use crate::contract::Reader;
use crate::{Entry, Error, Event, Guard, Key, Lease, LeaseId, Op, Page, Range};

/// The revision that last wrote a key, its lease or 0, and its value.
type Row = (u64, i64, &'static [u8]);
type Path = &'static [u8];

pub(super) const KEYS: TableDefinition<Path, Row> = TableDefinition::new("keys");
/// Each lease's keys, with its TTL in milliseconds.
const LEASED: TableDefinition<(i64, Path), u64> = TableDefinition::new("leased");
/// The newest revision, and whether the store was closed in order.
pub(super) const STATE: TableDefinition<(), (u64, bool)> = TableDefinition::new("state");

fn key(path: &[u8]) -> Key {
    Key::from_stored(String::from_utf8_lossy(path).into_owned())
}

fn entry(key: Key, (modified, lease, value): (u64, i64, &[u8])) -> Entry {
    Entry {
        key,
        value: Bytes::copy_from_slice(value),
        modified: Revision(modified),
        lease: LeaseId::unless_zero(lease),
    }
}

fn get(table: &impl ReadableTable<Path, Row>, key: &Key) -> redb::Result<Option<Entry>> {
    Ok(table.get(key.as_str().as_bytes())?.map(|row| entry(key.clone(), row.value())))
}

/// The tables of an open write transaction.
pub(super) struct Tables<'a> {
    keys: Table<'a, Path, Row>,
    leased: Table<'a, (i64, Path), u64>,
}

impl<'a> Tables<'a> {
    pub(super) fn open(write: &'a WriteTransaction) -> Result<Self, redb::TableError> {
        Ok(Self { keys: write.open_table(KEYS)?, leased: write.open_table(LEASED)? })
    }

    pub(super) fn get(&self, key: &Key) -> redb::Result<Option<Entry>> {
        get(&self.keys, key)
    }

    pub(super) fn hold(&self, guards: &[Guard]) -> redb::Result<bool> {
        for guard in guards {
            let modified = self.keys.get(guard.key().as_str().as_bytes())?.map(|row| Revision(row.value().0));
            let holds = match guard {
                Guard::Present(_) => modified.is_some(),
                Guard::Modified(_, expected) => modified.unwrap_or_default() == *expected,
            };
            if !holds {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Applies `op` as part of `revision`, and says what that changed. `ttl` is that of its lease, if it has one.
    pub(super) fn write(&mut self, op: Op, revision: Revision, ttl: Duration) -> redb::Result<Option<Event>> {
        let path = op.key().as_str().as_bytes();
        let old_lease = match &op {
            Op::Put { value, lease, .. } => {
                self.keys.insert(path, (revision.0, lease.map_or(0, |id| id.0), &value[..]))?
            }
            Op::Delete(_) => self.keys.remove(path)?,
        }
        .map(|old| old.value().1);
        if let Some(lease) = old_lease.and_then(LeaseId::unless_zero) {
            self.leased.remove((lease.0, path))?;
        }
        if let Op::Put { lease: Some(lease), .. } = op {
            self.leased.insert((lease.0, path), ttl.as_millis() as u64)?;
        }
        Ok(match op {
            Op::Put { key, value, lease } => Some(Event::Put(Entry { key, value, modified: revision, lease })),
            Op::Delete(key) => old_lease.map(|_| Event::Delete(key)),
        })
    }

    pub(super) fn keys_of(&self, lease: LeaseId) -> redb::Result<Vec<Key>> {
        let rows = self.leased.range((lease.0, &[][..])..(lease.0 + 1, &[][..]))?;
        rows.map(|row| Ok(key(row?.0.value().1))).collect()
    }

    pub(super) fn leases(&self) -> redb::Result<Vec<Lease>> {
        let rows = self.leased.iter()?.map(|row| {
            row.map(|(held, ttl)| Lease { id: LeaseId(held.value().0), ttl: Duration::from_millis(ttl.value()) })
        });
        let mut leases = rows.collect::<redb::Result<Vec<_>>>()?;
        leases.dedup();
        Ok(leases)
    }
}

/// The keys as of one commit.
pub(super) struct Committed(pub(super) Arc<ReadOnlyTable<Path, Row>>);

fn page(table: &ReadOnlyTable<Path, Row>, range: &Range) -> redb::Result<Page> {
    let (low, high) = range.bounds();
    let mut rows = table.range(low.as_bytes()..high.as_bytes())?;
    let mut entries = Vec::new();
    while let Some((path, row)) = if range.descending { rows.next_back() } else { rows.next() }.transpose()? {
        if entries.len() == range.limit {
            return Ok(Page { entries, more: true });
        }
        let (modified, lease, value) = row.value();
        entries.push(entry(key(path.value()), (modified, lease, if range.keys_only { &[] } else { value })));
    }
    Ok(Page { entries, more: false })
}

#[async_trait]
impl Reader for Committed {
    async fn get_all(&self, keys: Vec<Key>) -> Result<Vec<Option<Entry>>, Error> {
        let table = self.0.clone();
        off_thread(move || keys.iter().map(|key| get(&*table, key).map_err(Error::unavailable)).collect()).await
    }

    async fn range(&self, range: &Range) -> Result<Page, Error> {
        let (table, range) = (self.0.clone(), range.clone());
        off_thread(move || page(&table, &range).map_err(Error::unavailable)).await
    }
}
