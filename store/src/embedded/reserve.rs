//! A file that only takes up space, and gives way when the volume fills. Deletes, backups and restarts then still
//! have the little that they need. These calls block.

use std::fs::File;
use std::io;
use std::path::Path;

use rustix::fs::{FallocateFlags, fallocate, fstatvfs};

use super::files::RESERVE;
use crate::{Space, folder};

const LARGEST: u64 = 32 << 20;
const LOW_BELOW: u64 = 1 << 30;
const ADVICE: &str = "Free some space on the data folder's volume, or delete configs with their history.";

pub(super) struct Reserve {
    file: File,
    length: u64,
}

impl Reserve {
    /// It is empty until it is adjusted.
    pub(super) fn open(folder: &Path) -> io::Result<Self> {
        let path = folder.join(RESERVE);
        // Not truncated in place: root would follow a link that the folder's owner has put there.
        drop(std::fs::remove_file(&path));
        Ok(Self { file: folder::draft(folder)?.persist(path)?, length: 0 })
    }

    pub(super) fn release(&mut self) -> io::Result<()> {
        self.length = 0;
        self.file.set_len(0)
    }

    /// Grows or shrinks, so that the next commit finds space beside it.
    pub(super) fn adjust(&mut self) -> io::Result<Space> {
        let volume = fstatvfs(&self.file)?;
        let capacity = volume.f_blocks * volume.f_frsize;
        if capacity == 0 {
            return Ok(Space::UNKNOWN);
        }
        let whole = LARGEST.min(capacity / 8);
        let spare = (volume.f_bavail * volume.f_frsize + self.length).saturating_sub(whole / 4);
        let wanted = spare.min(whole);
        if wanted < self.length {
            self.file.set_len(wanted)?;
            self.length = wanted;
        } else if wanted > self.length && fallocate(&self.file, FallocateFlags::empty(), 0, wanted).is_ok() {
            // Where it fails, the space is still kept from Floodwall's own growth.
            self.length = wanted;
        }
        let free = spare - wanted;
        Ok(Space {
            capacity: Some(capacity),
            free,
            reserve: wanted.saturating_sub(whole / 2),
            is_low: free < LOW_BELOW.min(capacity / 10),
            advice: ADVICE,
        })
    }
}
