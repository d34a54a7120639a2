//! The writes since redb's last commit, in a file of their own. Syncing one stretch of it takes under half the
//! time of a commit, whose pages are scattered, so callers wait for this and redb commits many batches at once.
//!
//! Each sync adds a record: the revision that it follows, its length, its checksum, and its writes. So neither a
//! torn record nor one from before the last commit is ever replayed.
//!
//! Damage is told from a torn last write in two ways. The file has a fixed length and ends in the data file's salt.
//! And a record that is on disk is sealed, before any reply, by an empty one after it.

use std::fs::File;
use std::io::{self, Read, Write as _};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::Duration;

use bytes::Bytes;
use floodwall_model::Revision;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::files::JOURNAL;
use crate::{Event, Key, LeaseId, Op, folder};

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
    salt: u64,
    /// Where the next record goes.
    end: usize,
    /// The newest revision that is on disk, here or in redb.
    synced: Revision,
    /// The next record, with space for its head. It is allocated once, since growing it would leave garbage.
    record: Vec<u8>,
    /// Whether a write has been left out of it.
    is_full: bool,
}

/// Makes an empty journal, in place of any other. Its blocks are written now, which makes each sync cheaper.
pub(super) fn create(folder: &Path, salt: u64) -> io::Result<File> {
    let (mut draft, path) = (folder::draft(folder)?, folder.join(JOURNAL));
    // First, since the volume may lack the space for both.
    drop(std::fs::remove_file(&path));
    io::copy(&mut io::repeat(0).take(MOST_BYTES as u64), &mut draft)?;
    draft.write_all(&salt.to_le_bytes())?;
    folder::publish(draft, &path)
}

pub(super) fn read(file: &File) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.take(2 * MOST_BYTES as u64).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Whether `bytes` are all of the journal that has `salt`. Format 1 has no salt, and no fixed length.
pub(super) fn is_whole(bytes: &[u8], salt: u64) -> bool {
    salt == 0 || bytes.get(MOST_BYTES..) == Some(&salt.to_le_bytes())
}

/// Passes on each write after `revision`, with its own revision and its lease's TTL. Returns false if some are lost.
pub(super) fn replay(
    mut rest: &[u8],
    salt: u64,
    mut revision: Revision,
    mut redo: impl FnMut(Op, Revision, Duration) -> io::Result<()>,
) -> io::Result<bool> {
    while let Some(mut writes) = record(rest, salt, |follows| follows == revision).filter(|writes| !writes.is_empty()) {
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
    // A seal ends the journal, which spares the search.
    if record(rest, salt, |follows| follows == revision).is_some() {
        return Ok(true);
    }
    // Only the last record can be torn. One that was written after it shows that it had been acknowledged.
    Ok(!(0..rest.len()).any(|at| record(&rest[at..], salt, |follows| follows > revision).is_some()))
}

/// The writes of the record at the start of `bytes`, if it is whole and follows a revision that `is_wanted`.
fn record(bytes: &[u8], salt: u64, is_wanted: impl Fn(Revision) -> bool) -> Option<&[u8]> {
    let (found, rest) = bytes.split_first_chunk::<HEAD>()?;
    let number = |place: usize| u64::from_le_bytes(found.as_chunks().0[place]);
    let (follows, length) = (Some(Revision(number(0))).filter(|follows| is_wanted(*follows))?, number(1));
    rest.get(..usize::try_from(length).ok()?).filter(|writes| head(follows, writes, salt) == *found)
}

fn head(follows: Revision, writes: &[u8], salt: u64) -> [u8; HEAD] {
    let numbers = [follows.0, writes.len() as u64, xxh3_64_with_seed(writes, follows.0 ^ salt)];
    *numbers.map(u64::to_le_bytes).as_flattened().as_array().expect("three numbers make a head")
}

impl Journal {
    /// An empty journal in `file`, for a redb that has committed `revision`.
    pub(super) fn start(file: File, salt: u64, revision: Revision) -> io::Result<Self> {
        let mut record = Vec::with_capacity(MOST_BYTES);
        record.resize(HEAD, 0);
        let mut journal = Self { file, salt, end: 0, synced: revision, record, is_full: false };
        journal.rewind(revision)?;
        Ok(journal)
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
        let (place, writes) = record.split_at_mut(HEAD);
        place.copy_from_slice(&head(self.synced, writes, self.salt));
        let length = record.len();
        record.extend([0; HEAD]);
        self.file.write_all_at(record, self.end as u64)?;
        self.file.sync_data()?;
        record.truncate(HEAD);
        (self.end, self.synced) = (self.end + length, revision);
        self.seal().map(|()| true)
    }

    /// Starts over, since redb has committed `revision`.
    pub(super) fn rewind(&mut self, revision: Revision) -> io::Result<()> {
        (self.end, self.synced, self.is_full) = (0, revision, false);
        self.record.truncate(HEAD);
        self.seal()
    }

    /// It needs no sync. A power cut that loses it costs only the check of the one record before it.
    fn seal(&self) -> io::Result<()> {
        self.file.write_all_at(&head(self.synced, &[], self.salt), self.end as u64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Entry;

    const SALT: u64 = 7;

    fn sync_put(journal: &mut Journal, revision: u64, bytes: usize) -> bool {
        let (revision, value) = (Revision(revision), vec![7; bytes].into());
        let entry = Entry { key: Key::new("a"), value, modified: revision, lease: None };
        journal.add(&Event::Put(entry), revision, Duration::ZERO);
        journal.sync(revision).unwrap()
    }

    /// As far as any test writes.
    fn bytes_of(journal: &Journal) -> Vec<u8> {
        let mut bytes = vec![0; 400];
        journal.file.read_exact_at(&mut bytes, 0).unwrap();
        bytes
    }

    fn replayed(bytes: &[u8], after: u64) -> Option<Vec<u64>> {
        let mut revisions = Vec::new();
        let note = |_, Revision(revision), _| {
            revisions.push(revision);
            Ok(())
        };
        replay(bytes, SALT, Revision(after), note).unwrap().then_some(revisions)
    }

    fn with_three_records() -> Journal {
        let file = create(tempfile::tempdir().unwrap().path(), SALT).unwrap();
        let mut journal = Journal::start(file, SALT, Revision(10)).unwrap();
        assert!((11..=13).all(|revision| sync_put(&mut journal, revision, 20)));
        journal
    }

    #[test]
    fn a_write_that_is_torn_at_any_byte_leaves_those_before_it() {
        let mut journal = with_three_records();
        let (before, start) = (bytes_of(&journal), journal.end);
        sync_put(&mut journal, 14, 20);
        let mut written = bytes_of(&journal);
        written[journal.end..].fill(0);
        assert_eq!(replayed(&written, 10).unwrap(), [11, 12, 13, 14]);
        for at in start + HEAD..journal.end - 2 {
            for (early, late) in [(&before, &written), (&written, &before)] {
                assert_eq!(replayed(&[&early[..at], &late[at..]].concat(), 10).unwrap(), [11, 12, 13], "at {at}");
            }
        }
    }

    #[test]
    fn damage_to_any_acknowledged_record_is_found() {
        let journal = with_three_records();
        for at in 0..journal.end {
            let mut bytes = bytes_of(&journal);
            bytes[at] ^= 1;
            assert_eq!(replayed(&bytes, 10), None, "changed at {at}");
        }
    }

    #[test]
    fn records_from_before_a_commit_are_not_replayed_and_the_loss_of_that_commit_is_found() {
        let mut journal = with_three_records();
        journal.rewind(Revision(13)).unwrap();
        assert_eq!(replayed(&bytes_of(&journal), 13).unwrap(), [0_u64; 0]);
        assert_eq!(replayed(&bytes_of(&journal), 10), None);
        sync_put(&mut journal, 14, 20);
        assert_eq!(replayed(&bytes_of(&journal), 13).unwrap(), [14]);
    }

    #[test]
    fn what_does_not_fit_is_left_to_redb() {
        let mut journal = with_three_records();
        assert!(!sync_put(&mut journal, 14, MOST_BYTES) && !sync_put(&mut journal, 15, 1));
        assert_eq!((journal.synced(), replayed(&bytes_of(&journal), 10).unwrap()), (Revision(13), vec![11, 12, 13]));
    }
}
