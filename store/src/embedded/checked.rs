//! The redb file, with a checksum in memory for each block.
//!
//! redb verifies its own checksums only when it opens. These find damage that is done while the server runs.

use std::fs::File;
use std::io;
use std::ops::Bound;

use parking_lot::Mutex;
use redb::backends::FileBackend;
use redb::{BackendError, StorageBackend};
use xxhash_rust::xxh3::xxh3_64;

use super::files::DATA;

/// redb's page size. All that it reads and writes is whole pages, but for its header.
const BLOCK: usize = 4096;

#[derive(Debug)]
pub(super) struct CheckedFile {
    file: FileBackend,
    /// By block. 0 stands for one that is not known yet: redb's own check covers its first read.
    checksums: Mutex<Vec<u32>>,
}

impl CheckedFile {
    pub(super) fn new(file: File) -> Self {
        Self { file: FileBackend::new(file), checksums: Mutex::default() }
    }

    /// Notes the checksums of `data`, and returns whether any differs from the one before.
    fn note(&self, offset: u64, data: &[u8], is_write: bool) -> bool {
        let (first, mut differs) = (offset as usize / BLOCK, false);
        let sums: Vec<_> = data.as_chunks::<BLOCK>().0.iter().map(|block| (xxh3_64(block) as u32).max(1)).collect();
        let mut checksums = self.checksums.lock();
        let length = checksums.len().max(first + sums.len());
        checksums.resize(length, 0);
        // The header is also written in part, and redb checks it at each opening, which is when it is read.
        for (known, sum) in checksums[first..].iter_mut().zip(sums).skip(usize::from(first == 0)) {
            if is_write || *known == 0 {
                *known = sum;
            }
            differs |= *known != sum;
        }
        differs
    }
}

macro_rules! forward_locks {
    ($($method:ident -> $answer:ty),*) => {$(
        fn $method(&self, start: Bound<u64>, end: Bound<u64>) -> Result<$answer, BackendError> {
            self.file.$method(start, end)
        }
    )*};
}

impl StorageBackend for CheckedFile {
    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        self.file.read(offset, out)?;
        if self.note(offset, out, false) {
            return Err(io::Error::other(format!("{DATA} is damaged: it has changed near byte {offset}")).into());
        }
        Ok(())
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        self.note(offset, data, true);
        self.file.write(offset, data)
    }

    fn set_len(&self, len: u64) -> Result<(), BackendError> {
        self.checksums.lock().truncate(len as usize / BLOCK);
        self.file.set_len(len)
    }

    fn len(&self) -> Result<u64, BackendError> {
        self.file.len()
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        self.file.sync_data()
    }

    fn close(&self) -> Result<(), BackendError> {
        self.file.close()
    }

    forward_locks!(
        try_lock_range -> bool,
        try_lock_shared_range -> bool,
        lock_range -> (),
        lock_shared_range -> (),
        unlock_range -> (),
        query_lock_range -> bool
    );
}
