//! The embedded store's files, and what shows that they are an earlier copy. These calls block.
//!
//! A copy of the data file has another birth time, which the file records of itself. Copying over the file keeps
//! that, but leaves the marker behind: an empty file whose name holds the newest revision.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use floodwall_model::Revision;

use crate::folder;

pub(super) const DATA: &str = "store.redb";
pub(super) const JOURNAL: &str = "store.journal";
pub(super) const RESERVE: &str = "store.reserve";
const MARKER: &str = "store.at-";

/// Tells a file from its copies. A `chown`, a rename or a new mount changes neither number.
#[derive(Clone, Copy, Debug)]
pub(super) struct FileId {
    pub(super) inode: u64,
    /// Nanoseconds since 1970, or 0 if the file system does not say.
    pub(super) born: u64,
}

impl FileId {
    pub(super) fn of(file: &File) -> io::Result<Self> {
        Ok(Self { inode: file.metadata()?.ino(), born: birth_time(file).unwrap_or(0) })
    }

    /// Birth times decide, since inode numbers are used again, and some file systems make them up at each mount.
    pub(super) fn is(self, other: Self) -> bool {
        if self.born != 0 && other.born != 0 { self.born == other.born } else { self.inode == other.inode }
    }
}

#[cfg(target_os = "linux")]
fn birth_time(file: &File) -> Option<u64> {
    use rustix::fs::{AtFlags, StatxFlags, statx};

    let found = statx(file, "", AtFlags::EMPTY_PATH, StatxFlags::BTIME).ok()?;
    let (seconds, nanoseconds) = (u64::try_from(found.stx_btime.tv_sec).ok()?, found.stx_btime.tv_nsec);
    (found.stx_mask & StatxFlags::BTIME.bits() != 0).then(|| seconds * 1_000_000_000 + u64::from(nanoseconds))
}

/// Elsewhere a copy may keep it.
#[cfg(not(target_os = "linux"))]
fn birth_time(_: &File) -> Option<u64> {
    None
}

/// The file at `path`, to read and write, if there is one.
pub(super) fn open(path: &Path) -> io::Result<Option<File>> {
    match File::options().read(true).write(true).open(path) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
        opened => {
            opened.map(Some).map_err(|cause| io::Error::new(cause.kind(), format!("{}: {cause}", path.display())))
        }
    }
}

fn marker_path(folder: &Path, revision: Revision) -> PathBuf {
    folder.join(format!("{MARKER}{revision}"))
}

/// The revisions of the markers in `folder`. There is one, unless files were copied over it.
pub(super) fn markers(folder: &Path) -> io::Result<Vec<Revision>> {
    let revision = |entry: fs::DirEntry| entry.file_name().to_str()?.strip_prefix(MARKER)?.parse().ok().map(Revision);
    fs::read_dir(folder)?.filter_map(|entry| entry.map(revision).transpose()).collect()
}

/// Leaves one marker, for `revision`, which must be on disk.
pub(super) fn set_marker(folder: &Path, revision: Revision) -> io::Result<()> {
    let (path, mut earlier) = (marker_path(folder, revision), markers(folder)?);
    earlier.retain(|other| *other != revision);
    match earlier.pop() {
        Some(other) => fs::rename(marker_path(folder, other), path)?,
        None => drop(folder::draft(folder)?.persist(path)?),
    }
    earlier.into_iter().try_for_each(|other| fs::remove_file(marker_path(folder, other)))
}
