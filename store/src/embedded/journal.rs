//! The writes since redb's last commit, in a file of their own. Syncing one stretch of it takes under half the
//! time of a commit, whose pages are scattered, so callers wait for this and redb commits many batches at once.
//!
//! Each sync adds a record: the revision that it follows, its length, its checksum, and its writes. So neither a
//! torn record nor one from before the last commit is ever replayed.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::time::Duration;

use bytes::Bytes;
use floodwall_model::Revision;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::{Event, Key, LeaseId, Op};

pub(super) const FILE: &str = "store.journal";
/// This bounds the memory for writes that wait, the length of a commit, and the work after a crash.
const MOST_BYTES: usize = 2 << 20;
const HEAD: usize = 24;
/// More than a write takes beside its key and value, with the empty head after it.
const MOST_OVERHEAD: usize = 128;

#[derive(Serialize, Deserialize)]
struct Write<'a> {
    revision: u64,
    key: &'a str,
    /// The value, and its lease or 0. A delete has none.
    put: Option<(Bytes, i64)>,
    ttl_ms: u64,
}

pub(super) struct Journal {
    file: File,
    /// Where the next record goes.
    end: usize,
    /// The newest revision that is on disk, here or in redb.
    synced: Revision,
    /// The next record, with room for its head. It is allocated once, since growing it would leave garbage.
    record: Vec<u8>,
    /// Whether a write has been left out of it.
    is_full: bool,
}

/// Passes on each write in `file` after `revision`, with its own revision and its lease's TTL. Returns the last revision.
pub(super) fn replay<E: From<io::Error>>(
    file: &File,
    mut revision: Revision,
    mut redo: impl FnMut(Op, Revision, Duration) -> Result<(), E>,
) -> Result<Revision, E> {
    let mut bytes = Vec::new();
    file.take(MOST_BYTES as u64).read_to_end(&mut bytes)?;
    let mut rest = &bytes[..];
    while let Some(mut writes) = record(rest, |follows| follows == revision) {
        rest = &rest[HEAD + writes.len()..];
        while !writes.is_empty() {
            let write: Write;
            (write, writes) = postcard::take_from_bytes(writes).map_err(io::Error::other)?;
            let key = Key::from_stored(write.key.into());
            let op = match write.put {
                Some((value, lease)) => Op::Put { key, value, lease: LeaseId::unless_zero(lease) },
                None => Op::Delete(key),
            };
            revision = Revision(write.revision);
            redo(op, revision, Duration::from_millis(write.ttl_ms))?;
        }
    }
    // Only the last record can be torn. One that was written after it shows that it had been acknowledged.
    if (0..rest.len()).any(|at| record(&rest[at..], |follows| follows > revision).is_some()) {
        let advice = "move the data folder aside, and restore a backup";
        return Err(io::Error::other(format!("{FILE} is damaged, and has lost acknowledged writes; {advice}")).into());
    }
    Ok(revision)
}

/// The writes of the record at the start of `bytes`, if it is whole and follows a revision that `is_wanted`.
fn record(mut bytes: &[u8], is_wanted: impl Fn(Revision) -> bool) -> Option<&[u8]> {
    let mut number = || Some(u64::from_le_bytes(*bytes.split_off(..8)?.as_array()?));
    let (follows, length, checksum) = (number()?, number()?, number()?);
    let writes = bytes.get(..usize::try_from(length).ok()?)?;
    (length > 0 && is_wanted(Revision(follows)) && xxh3_64_with_seed(writes, follows) == checksum).then_some(writes)
}

impl Journal {
    /// An empty journal in `file`, for a redb that has committed `revision`.
    pub(super) fn start(file: File, revision: Revision) -> io::Result<Self> {
        file.set_len(0)?;
        let mut record = Vec::with_capacity(MOST_BYTES);
        record.resize(HEAD, 0);
        Ok(Self { file, end: 0, synced: revision, record, is_full: false })
    }

    pub(super) fn synced(&self) -> Revision {
        self.synced
    }

    /// Notes a write for the next [`Self::sync`].
    pub(super) fn add(&mut self, event: &Event, revision: Revision, ttl: Duration) {
        let put = match event {
            Event::Put(entry) => Some((entry.value.clone(), entry.lease.map_or(0, |lease| lease.0))),
            Event::Delete(_) => None,
        };
        let write = Write { revision: revision.0, key: event.key().as_str(), put, ttl_ms: ttl.as_millis() as u64 };
        let bytes = write.key.len() + write.put.as_ref().map_or(0, |(value, _)| value.len()) + MOST_OVERHEAD;
        self.is_full |= self.end + self.record.len() + bytes > MOST_BYTES;
        if !self.is_full {
            let record = std::mem::take(&mut self.record);
            self.record = postcard::to_extend(&write, record).expect("writing to memory cannot fail");
        }
    }

    /// Puts the writes up to `revision` on disk. Returns false if they do not fit, and redb must commit instead.
    pub(super) fn sync(&mut self, revision: Revision) -> io::Result<bool> {
        if self.is_full {
            return Ok(false);
        }
        let record = &mut self.record;
        let (head, writes) = record.split_at_mut(HEAD);
        let numbers = [self.synced.0, writes.len() as u64, xxh3_64_with_seed(writes, self.synced.0)];
        head.copy_from_slice(numbers.map(u64::to_le_bytes).as_flattened());
        let length = record.len();
        // An empty head ends the journal, so that an old value which lies beyond is never read as a record.
        record.extend([0; HEAD]);
        self.file.write_all_at(record, self.end as u64)?;
        self.file.sync_data()?;
        record.truncate(HEAD);
        (self.end, self.synced) = (self.end + length, revision);
        Ok(true)
    }

    /// Starts over, since redb has committed `revision`. The file keeps its blocks, which makes syncs cheaper.
    pub(super) fn rewind(&mut self, revision: Revision) {
        (self.end, self.synced, self.is_full) = (0, revision, false);
        self.record.truncate(HEAD);
    }
}

#[cfg(test)]
mod tests {
    use std::io::Seek;

    use super::*;
    use crate::Entry;

    fn sync_put(journal: &mut Journal, revision: u64, bytes: usize) -> bool {
        let (revision, value) = (Revision(revision), vec![7; bytes].into());
        let entry = Entry { key: Key::new("a"), value, modified: revision, lease: None };
        journal.add(&Event::Put(entry), revision, Duration::ZERO);
        journal.sync(revision).unwrap()
    }

    fn replayed(mut file: &File, after: u64) -> Option<Vec<u64>> {
        let mut revisions = Vec::new();
        file.rewind().unwrap();
        let note = |_, Revision(revision), _| {
            revisions.push(revision);
            io::Result::Ok(())
        };
        replay(file, Revision(after), note).ok().map(|_| revisions)
    }

    fn flip(file: &File, at: usize) {
        let mut byte = [0];
        file.read_exact_at(&mut byte, at as u64).unwrap();
        file.write_all_at(&[!byte[0]], at as u64).unwrap();
    }

    fn with_three_records() -> Journal {
        let mut journal = Journal::start(tempfile::tempfile().unwrap(), Revision(10)).unwrap();
        assert!((11..=13).all(|revision| sync_put(&mut journal, revision, 20)));
        journal
    }

    #[test]
    fn a_record_that_is_torn_at_any_byte_leaves_those_before_it() {
        let Journal { file, end, .. } = with_three_records();
        assert_eq!(replayed(&file, 10).unwrap(), [11, 12, 13]);
        for at in (0..end).rev() {
            let whole = &[11, 12, 13][..at / (end / 3)];
            flip(&file, at);
            assert_eq!(replayed(&file, 10).unwrap(), whole, "changed at {at}");
            file.set_len(at as u64).unwrap();
            assert_eq!(replayed(&file, 10).unwrap(), whole, "cut at {at}");
        }
    }

    #[test]
    fn damage_before_a_whole_record_is_an_error() {
        let Journal { file, end, .. } = with_three_records();
        for at in 0..end / 3 * 2 {
            flip(&file, at);
            assert_eq!(replayed(&file, 10), None, "changed at {at}");
            flip(&file, at);
        }
    }

    #[test]
    fn records_from_before_a_commit_are_not_replayed() {
        let mut journal = with_three_records();
        journal.rewind(Revision(13));
        assert_eq!(replayed(&journal.file, 13).unwrap(), [0_u64; 0]);
        sync_put(&mut journal, 14, 20);
        assert_eq!(replayed(&journal.file, 13).unwrap(), [14]);
    }

    #[test]
    fn what_does_not_fit_is_left_to_redb() {
        let mut journal = with_three_records();
        assert!(!sync_put(&mut journal, 14, MOST_BYTES) && !sync_put(&mut journal, 15, 1));
        assert_eq!((journal.synced(), replayed(&journal.file, 10).unwrap()), (Revision(13), vec![11, 12, 13]));
    }
}
