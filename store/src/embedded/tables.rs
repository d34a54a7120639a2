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

/// The revision that last wrote a key less the header's `shift`, its lease or 0, and its value.
type Row = (u64, i64, &'static [u8]);
type Path = &'static [u8];

pub(super) const KEYS: TableDefinition<Path, Row> = TableDefinition::new("keys");
/// Each lease's keys, with its TTL in milliseconds.
const LEASED: TableDefinition<(i64, Path), u64> = TableDefinition::new("leased");
/// A page ends once it holds this much.
const PAGE_BYTES: usize = 8 << 20;

fn key(path: &[u8]) -> Key {
    Key::from_stored(String::from_utf8_lossy(path).into_owned())
}

fn entry(key: Key, (modified, lease, value): (u64, i64, &[u8]), shift: u64) -> Entry {
    Entry {
        key,
        value: Bytes::copy_from_slice(value),
        modified: Revision(modified + shift),
        lease: LeaseId::unless_zero(lease),
    }
}

fn get(table: &impl ReadableTable<Path, Row>, key: &Key, shift: u64) -> redb::Result<Option<Entry>> {
    Ok(table.get(key.as_str().as_bytes())?.map(|row| entry(key.clone(), row.value(), shift)))
}

/// The tables of an open write transaction.
pub(super) struct Tables<'a> {
    keys: Table<'a, Path, Row>,
    leased: Table<'a, (i64, Path), u64>,
    shift: u64,
    /// The bytes of the keys and values that were deleted through this.
    pub(super) deleted_bytes: u64,
}

impl<'a> Tables<'a> {
    pub(super) fn open(write: &'a WriteTransaction, shift: u64) -> Result<Self, redb::TableError> {
        Ok(Self { keys: write.open_table(KEYS)?, leased: write.open_table(LEASED)?, shift, deleted_bytes: 0 })
    }

    pub(super) fn get(&self, key: &Key) -> redb::Result<Option<Entry>> {
        get(&self.keys, key, self.shift)
    }

    pub(super) fn hold(&self, guards: &[Guard]) -> redb::Result<bool> {
        for guard in guards {
            let modified =
                self.keys.get(guard.key().as_str().as_bytes())?.map(|row| Revision(row.value().0 + self.shift));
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
                self.keys.insert(path, (revision.0 - self.shift, lease.map_or(0, |id| id.0), &value[..]))?
            }
            Op::Delete(_) => {
                self.keys.remove(path)?.inspect(|old| self.deleted_bytes += (path.len() + old.value().2.len()) as u64)
            }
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

    pub(super) fn oldest_revision(&self) -> redb::Result<Option<Revision>> {
        let older = |oldest: Option<u64>, row: redb::Result<(_, redb::AccessGuard<'_, Row>)>| {
            row.map(|(_, row)| Some(row.value().0.min(oldest.unwrap_or(u64::MAX))))
        };
        Ok(self.keys.iter()?.try_fold(None, older)?.map(|oldest| Revision(oldest + self.shift)))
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
#[derive(Clone)]
pub(super) struct Committed {
    pub(super) table: Arc<ReadOnlyTable<Path, Row>>,
    pub(super) shift: u64,
}

fn page(Committed { table, shift }: &Committed, range: &Range) -> redb::Result<Page> {
    let (low, high) = range.bounds();
    let mut rows = table.range(low.as_bytes()..high.as_bytes())?;
    let (mut entries, mut bytes) = (Vec::new(), 0);
    while let Some((path, row)) = if range.descending { rows.next_back() } else { rows.next() }.transpose()? {
        if entries.len() == range.limit || bytes >= PAGE_BYTES {
            return Ok(Page { entries, more: true });
        }
        let (modified, lease, value) = row.value();
        let value = if range.keys_only { &[] } else { value };
        bytes += value.len();
        entries.push(entry(key(path.value()), (modified, lease, value), *shift));
    }
    Ok(Page { entries, more: false })
}

#[async_trait]
impl Reader for Committed {
    async fn get_all(&self, keys: Vec<Key>) -> Result<Vec<Option<Entry>>, Error> {
        let Self { table, shift } = self.clone();
        off_thread(move || keys.iter().map(|key| get(&*table, key, shift).map_err(Error::unavailable)).collect()).await
    }

    async fn range(&self, range: &Range) -> Result<Page, Error> {
        let (committed, range) = (self.clone(), range.clone());
        off_thread(move || page(&committed, &range).map_err(Error::unavailable)).await
    }
}
