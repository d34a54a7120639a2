//! Makes the data folder and the files in it. These calls block.
//!
//! They hold every config, so only their owner can read them. When root runs a command on the folder of a
//! service's user, what it makes there belongs to that user.

use std::fs::{DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, fchown};
use std::path::Path;

use tempfile::NamedTempFile;

/// Makes `folder` and its parents, unless they exist.
pub fn create(folder: &Path) -> io::Result<()> {
    let folder = std::path::absolute(folder)?;
    let Some(parent) = folder.parent().filter(|_| !folder.is_dir()) else { return Ok(()) };
    create(parent)?;
    // `recursive` accepts a folder that another server has made meanwhile.
    DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
    let flags = rustix::fs::OFlags::DIRECTORY | rustix::fs::OFlags::NOFOLLOW;
    take_owner_of(parent, &rustix::fs::open(&folder, flags, rustix::fs::Mode::empty())?.into())?;
    sync(parent)
}

/// A new file in `folder`, which is deleted unless it is given its name.
pub fn draft(folder: &Path) -> io::Result<NamedTempFile> {
    let file = tempfile::Builder::new().prefix(".draft-").tempfile_in(folder)?;
    take_owner_of(folder, file.as_file())?;
    Ok(file)
}

/// Syncs `draft`, and puts it in the place of `path`.
pub fn publish(draft: NamedTempFile, path: &Path) -> io::Result<File> {
    draft.as_file().sync_all()?;
    let file = draft.persist(path)?;
    sync(std::path::absolute(path)?.parent().unwrap_or(path))?;
    Ok(file)
}

/// A synced file is still lost in a power cut if its name is not.
pub(crate) fn sync(folder: &Path) -> io::Result<()> {
    File::open(folder)?.sync_all()
}

fn take_owner_of(folder: &Path, file: &File) -> io::Result<()> {
    let owner = folder.metadata()?;
    if rustix::process::geteuid().is_root() && owner.uid() != 0 {
        fchown(file, Some(owner.uid()), Some(owner.gid()))?;
    }
    Ok(())
}
